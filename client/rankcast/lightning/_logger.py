"""`RankcastLogger`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from rankcast import _adapting
from rankcast._run import Run
from rankcast.lightning._bases import Logger
from rankcast.lightning._follower import Follower, TrainerRun, calling_trainer, logger_step


class RankcastLogger(Logger):
    """Logs `self.log`, hyperparameters and images. Metrics are the mean over ranks, with or without `sync_dist`.

        Trainer(logger=RankcastLogger("runs/unet", sinks=["tensorboard", "wandb"]))

    Ranks come from the trainer. `fit(ckpt_path=...)` supersedes what was logged after that checkpoint.

    Args:
        run_dir: The run's folder. Checkpoints go to `checkpoints` inside it, unless their callback says otherwise.
        init_options: Those of `rankcast.init`.
    """

    def __init__(self, run_dir: str | os.PathLike[str], **init_options: Any) -> None:
        super().__init__()
        self._run = TrainerRun(run_dir, init_options)
        self._follower = Follower(self._run)
        self._folder = os.path.abspath(os.path.expanduser(run_dir))
        self._steps = _adapting.Steps()

    @property
    def experiment(self) -> Run:
        """The run, on every rank: `self.logger.experiment.histogram("weights", self.head.weight, self.global_step)`."""
        if (trainer := calling_trainer()) is not None:
            self._attach(trainer)
        return self._run

    def _attach(self, trainer: Any) -> None:
        self._follower.attach(trainer)
        # Loggers have no hook between the loading of a checkpoint and the first step. Callbacks do.
        if self._follower not in trainer.callbacks:
            trainer.callbacks.insert(0, self._follower)

    @property
    def name(self) -> str:
        """Empty, like `version`, so that Lightning makes no folders between `save_dir` and `checkpoints`."""
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        """The run's folder, as are `log_dir` and `root_dir`."""
        return self._folder

    log_dir = root_dir = save_dir

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Logs nothing; use `experiment.graph(model, example_input)`."""
        trainer = getattr(model, "_trainer", None)
        if trainer is not None and trainer.state.status == "running" and self._follower.trainer is not trainer:
            self._attach(trainer)  # in case the trainer did not show itself to `experiment`

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Add hyperparameters from a mapping or a `Namespace`: `logger.log_hyperparams({"lr": 3e-4})`."""
        if params:
            self._run.update_config(params)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log numbers and text, by default at the trainer's step: `logger.log_metrics({"loss": loss}, step)`."""
        if step == 0 and "epoch" in metrics and self._follower.trained_until is not None:
            step, metrics = None, {key: value for key, value in metrics.items() if key != "epoch"}
        for at, group in self._steps.split(metrics, self._or_now(step)):
            _adapting.log_values(self._run, group, at)

    def log_image(self, key: str, images: Any, step: int | None = None, **options: Any) -> None:
        """Log rank 0's images as a grid: N,C,H,W, or a list of tensors, arrays, PIL images or file names.

            self.logger.log_image("samples", [a, b], caption=["cat", "dog"], value_range=(-1, 1))

        `options` are those of `Run.images`, and `caption` and `masks` in the form that `WandbLogger` takes.
        """
        step = self._steps.of(key, self._or_now(step))
        if not self._run._open()._takes_part(key, options.get("ranks", 0)):
            return
        if "caption" in options:
            options["captions"] = options.pop("caption")
        try:
            if isinstance(images, list | tuple):
                images = [_read(item) if isinstance(item, str | os.PathLike) else item for item in images]
            masks, names = _masks(options.pop("masks", None) or [])
        except Exception as error:
            self._run._reject(key, error)
            return
        if masks:
            _adapting.log_masks(self._run, key, images, step, masks, class_names=names, **options)
        else:
            self._run.images(key, images, step, **options)

    def _or_now(self, step: int | None) -> int | None:
        if step is not None or (trainer := self._follower.trainer) is None:
            return step
        return self._follower.trained_until or logger_step(trainer)

    def finalize(self, status: str) -> None:
        """After a success, wait until the records are in every sink. The run stays open for `test`, until exit."""
        self._follower.finish(succeeded=status == "success")


def _read(path: str | os.PathLike[str]) -> Any:
    from PIL import Image

    with Image.open(path) as image:
        return image.copy()


def _masks(per_image: Sequence[Mapping[str, Mapping[str, Any]]]) -> tuple[dict[str, list[Any]], dict[int, str] | None]:
    masks: dict[str, list[Any]] = {}
    names: dict[int, str] = {}
    for entry in per_image:
        for name, mask in entry.items():
            masks.setdefault(name, []).append(mask["mask_data"])
            names.update(mask.get("class_labels") or {})
    return masks, names or None
