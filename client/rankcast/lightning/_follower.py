"""Keeps a run in step with a `Trainer`: its ranks, its checkpoint, and its end."""

from __future__ import annotations

import os
import sys
import weakref
from typing import Any

from rankcast._channel import FAILING_TIMEOUT_SECONDS, TIMEOUT_SECONDS
from rankcast._late import LateRun
from rankcast.lightning._bases import Callback


class TrainerRun(LateRun):
    def _overrides(self) -> dict[str, Any]:
        """Lightning's `ddp` runs the script again in each process, which has no rank until the trainer starts."""
        is_copy = self._place is None and os.environ.get("LOCAL_RANK", "0") != "0"
        return {"enabled": False} if is_copy and self._ranks() == (0, 1) else {}


class Follower(Callback):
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
        self.run._settle(trainer.global_rank, trainer.world_size)
        if trainer.state.fn != "fit":
            self.run._only_add()
            # A new trainer, and the parent of spawned ones, count from 0. In TensorBoard that would erase the curve.
            self.trained_until = None if trainer.global_step else self.run._last_step()

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.ckpt_path is not None:
            self.run._only_add()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.ckpt_path is not None:
            self.resume_step = max(steps_done(trainer), logger_step(trainer)) or None
        self.run._begin(self.resume_step)

    def finish(self, *, succeeded: bool) -> None:
        """The run stays open for `test` or another `fit`, except in a worker, which may leave with no exit handlers."""
        launcher = getattr(getattr(self.trainer, "strategy", None), "launcher", None)
        is_worker = self._pid != os.getpid() and hasattr(launcher, "_start_method")
        if self.run._configs:
            self.run._open()
        if is_worker:
            self.run.close(TIMEOUT_SECONDS if succeeded else FAILING_TIMEOUT_SECONDS)
        elif succeeded:
            self.run.flush()


def logger_step(trainer: Any) -> int:
    """The step that Lightning gives its loggers. It moves on only after a batch's metrics and validation."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


def steps_done(trainer: Any) -> int:
    """`global_step`, on the loggers' axis: under manual optimisation it counts each optimiser, and they do not."""
    if trainer.lightning_module.automatic_optimization:
        return int(trainer.global_step)
    return int(trainer.fit_loop.epoch_loop.batch_progress.total.processed)


def calling_trainer() -> Any:
    """The trainer that is reading a logger's `experiment`, as it does before `setup`. It tells loggers no other way."""
    frame = sys._getframe(2)
    return frame.f_locals.get("trainer") if frame.f_code.co_name == "_call_setup_hook" else None
