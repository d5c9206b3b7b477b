"""A callback for the `Trainer` of Hugging Face Transformers."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rankcast._adapters import arguments
from rankcast._adapters.contained import contained
from rankcast._adapters.lazy_run import LazyRun, check_options
from rankcast._api.run import Run
from rankcast_core.runfolder import layout

try:
    from transformers import TrainerCallback
except ImportError as error:
    raise arguments.missing("transformers", error) from error

__all__ = ["RankcastCallback"]


class RankcastCallback(TrainerCallback):
    """Logs a `Trainer`'s metrics as `train/…`, `eval/…` and `test/…`, and its arguments and model's config.

        Trainer(model, args, train_dataset=data, callbacks=[RankcastCallback("runs/bert")])

    Resuming from a checkpoint supersedes what was logged after it.

    Args:
        run_dir: Default: `rankcast` in the trainer's `output_dir`. Each trial of a search gets a folder inside it.
        init_options: Those of `rankcast.init`.
    """

    def __init__(self, run_dir: str | os.PathLike[str] | None = None, **init_options: Any) -> None:
        check_options("rankcast" if run_dir is None else run_dir, init_options)
        self._run_dir, self._options = run_dir, init_options
        self._run = None if run_dir is None else LazyRun(run_dir, init_options)
        self._trials = 0

    @property
    def run(self) -> Run:
        """The run, on every rank: `callback.run.images("input", pixels, trainer.state.global_step)`."""
        if self._run is None:
            raise RuntimeError("the run's folder is not known yet; pass run_dir, or give the callback to a Trainer")
        return self._run

    def _folder(self, args: Any) -> Path:
        return Path(args.output_dir, "rankcast") if self._run_dir is None else Path(self._run_dir)

    def _attach(self, args: Any, model: Any, *, trains: bool) -> LazyRun:
        run = self._run = self._run or LazyRun(self._folder(args), self._options)
        if run.framework_ranks is None:
            run.set_ranks(args.process_index, args.world_size)
            if not trains:
                run.only_add()
            self._describe(args, model)
        return run

    @contained
    def _describe(self, args: Any, model: Any) -> None:
        self.run.update_config(args.to_dict())
        if (config := getattr(model, "config", None)) is not None and hasattr(config, "to_dict"):
            self.run.update_config({"model_config": config.to_dict()})

    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._run = self._run or LazyRun(self._folder(args), self._options)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.is_hyper_param_search:
            if self._run is not None:
                self._run.close()
            # Only rank 0 is sure to know a trial's name.
            name = state.trial_name if args.world_size == 1 else None
            name = layout.key_folder((name or f"trial-{self._trials}").replace("/", "_")).name
            self._run = LazyRun(self._folder(args) / name, self._options)
            self._trials += 1
        # A checkpoint is saved after its step's metrics are logged.
        run = self._attach(args, kwargs.get("model"), trains=True)
        run.begin(state.global_step + 1 if state.global_step else None)

    @contained
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        # Already reduced over the ranks, so rank 0 logs them. Every rank opens the run, or the daemon would wait.
        run = self._attach(args, kwargs.get("model"), trains=False)
        run.open()
        arguments.log_values(run, _grouped(logs or {}), state.global_step, ranks=0)

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any = None, **kwargs: Any) -> None:
        self.on_log(args, state, control, metrics, **kwargs)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """The run stays open for `evaluate` and `predict`, and closes at exit."""
        if self._run is not None:
            self._run.flush()


def _grouped(logs: Mapping[str, Any]) -> dict[str, Any]:
    """Under the names that the trainer's own TensorBoard and W&B callbacks use."""
    return {
        key.replace("_", "/", 1) if str(key).startswith(("eval_", "test_")) else f"train/{key}": value
        for key, value in logs.items()
    }
