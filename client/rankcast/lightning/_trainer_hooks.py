"""Keeps a run in step with a `Trainer`: its ranks, its checkpoint, and its end."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from typing import Any

from rankcast._adapters.lazy_run import LazyRun
from rankcast._process import ending
from rankcast.lightning._bases import Callback
from rankcast_core.runfolder.outcomes import INTERRUPTED
from rankcast_core.timeouts import TIMEOUTS


class TrainerRun(LazyRun):
    def _overrides(self) -> dict[str, Any]:
        """`ddp` reruns the script in each process. Until its trainer starts, a copy would pass for rank 0: mute it."""
        is_copy = self.framework_ranks is None and os.environ.get("LOCAL_RANK", "0") != "0"
        return {"enabled": False} if is_copy and self._next_ranks() == (0, 1) else {}

    def note_setback(self, facts: dict[str, Any] | None) -> None:
        if self._opened and self._opened.stream:
            self._opened.stream.setback = facts


class TrainerHooks(Callback):
    _watched: tuple[tuple[Any, dict[str, Any]], ...] = ()
    """Models with the options of `Run.watch`. It needs the run open, and so waits for the ranks and the checkpoint."""
    _is_watching = False

    def __init__(self, run: TrainerRun) -> None:
        self.run = run
        self.resume_step: int | None = None
        """Where this fit went on from a checkpoint."""
        self.trained_until: int | None = None
        """The folder's last step, while a trainer that has not trained is evaluating."""
        self._trainer: weakref.ref[Any] | None = None
        self._pid = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trainer": None}

    @property
    def trainer(self) -> Any:
        return self._trainer and self._trainer()

    def attach(self, trainer: Any) -> None:
        """At the start of each fit or evaluation, once the trainer's processes are up."""
        self._trainer, self.resume_step, self.trained_until = weakref.ref(trainer), None, None
        self._is_watching = False
        self.run.set_ranks(trainer.global_rank, trainer.world_size)
        if trainer.state.fn != "fit":
            self.run.only_add()
            # A trainer that has not trained in this process is at step 0. That step would erase TensorBoard's curve.
            self.trained_until = None if trainer.global_step else self.run.last_step()

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.ckpt_path is not None:
            self.run.only_add()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.ckpt_path is not None:
            self.resume_step = max(steps_done(trainer), logger_step(trainer)) or None
        self.run.begin(self.resume_step)
        self.run.note_setback(None)
        self.begin_watching()

    def watch(self, model: Any, **options: Any) -> None:
        self._watched = (*(it for it in self._watched if it[0] is not model), (model, options))
        if self._is_watching:
            self.run.watch(model, **options)

    def begin_watching(self) -> None:
        if not self._is_watching:
            self._is_watching = True
            for model, options in self._watched:
                self.run.watch(model, **options)

    def finish(self, *, succeeded: bool) -> None:
        """The run stays open for `test` or another `fit`, except in a worker, which may leave with no exit handlers."""
        launcher = getattr(getattr(self.trainer, "strategy", None), "launcher", None)
        is_worker = self._pid != os.getpid() and hasattr(launcher, "_start_method")
        self.run.send_config()
        if not succeeded:
            self._note_setback()
        if is_worker:
            self.run.close(TIMEOUTS.wait if succeeded else TIMEOUTS.failing_exit)
        elif succeeded:
            self.run.flush()

    def _note_setback(self) -> None:
        """A sweep may catch the error, and SIGTERM makes Lightning exit with 0. Neither run has finished."""
        with contextlib.suppress(Exception):  # an exception's own methods may raise
            facts = ending.describe(sys.exc_info()[1])
            if facts is None and self.trainer.received_sigterm:
                facts = {"outcome": INTERRUPTED, "error": "SIGTERM"}
            self.run.note_setback(facts)


def logger_step(trainer: Any) -> int:
    """The step that Lightning gives its loggers. It moves on only after a batch's metrics and validation."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


def steps_done(trainer: Any) -> int:
    """`global_step`, on the loggers' axis: under manual optimisation it counts each optimiser, and they do not."""
    if trainer.lightning_module.automatic_optimization:
        return int(trainer.global_step)
    return int(trainer.fit_loop.epoch_loop.batch_progress.total.processed)


def calling_trainer() -> Any:
    """Lightning never hands a logger its trainer, but reads `experiment` before `setup`. Find it in that frame."""
    frame = sys._getframe(2)
    return frame.f_locals.get("trainer") if frame.f_code.co_name == "_call_setup_hook" else None
