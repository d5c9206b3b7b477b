"""`RankcastLogger`: what a Lightning `Trainer` logs, as log calls."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rankcast._adapters import arguments, media_files, table_arguments
from rankcast._adapters.contained import contained
from rankcast._api.run import Run
from rankcast._api.types import Ranks
from rankcast.lightning._bases import Logger
from rankcast.lightning._trainer_hooks import TrainerHooks, TrainerRun, calling_trainer, logger_step
from rankcast_core import old_names
from rankcast_core.timeouts import TIMEOUTS


class RankcastLogger(Logger):
    """Logs `self.log`, hyperparameters, media and tables. Metrics are the mean over ranks, even without `sync_dist`.

        Trainer(logger=RankcastLogger("runs/unet", sinks=["tensorboard", "wandb"]))

    Ranks come from the trainer. `fit(ckpt_path=...)` supersedes what was logged after that checkpoint.

    Args:
        run_dir: The run's folder. Checkpoints go to `checkpoints` inside it, unless their callback says otherwise.
        init_options: Those of `rankcast.init`.
    """

    __setstate__ = old_names.set_state

    def __init__(self, run_dir: str | os.PathLike[str], **init_options: Any) -> None:
        super().__init__()
        self._run = TrainerRun(run_dir, init_options)
        self._hooks = TrainerHooks(self._run)
        self._folder = os.path.abspath(os.path.expanduser(run_dir))
        self._steps = arguments.Steps()

    @property
    def experiment(self) -> Run:
        """The run, on every rank: `self.logger.experiment.histogram("weights", self.head.weight, self.global_step)`."""
        if (trainer := calling_trainer()) is not None:
            self._attach(trainer)
        return self._run

    def _attach(self, trainer: Any) -> None:
        self._hooks.attach(trainer)
        # Loggers have no hook between the loading of a checkpoint and the first step. Callbacks do.
        if self._hooks not in trainer.callbacks:
            trainer.callbacks.insert(0, self._hooks)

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
        if trainer is not None and trainer.state.status == "running" and self._hooks.trainer is not trainer:
            self._attach(trainer)  # in case `calling_trainer` did not find it

    @contained
    def log_hyperparams(
        self, params: Any, metrics: Any = None, step: int | None = None, *args: Any, **kwargs: Any
    ) -> None:
        """Add hyperparameters from a mapping or a `Namespace`: `logger.log_hyperparams({"lr": 3e-4})`.

        `metrics` are logged as by `log_metrics`. One number is logged as `hp_metric`.
        """
        if params:
            self._run.update_config(params)
        if metrics is not None:
            self.log_metrics(metrics if isinstance(metrics, Mapping) else {"hp_metric": metrics}, step)

    @contained
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log numbers and text, by default at the trainer's step: `logger.log_metrics({"loss": loss}, step)`."""
        # A trainer that only evaluates reports step 0 and epoch 0. Its metrics belong at the folder's last step.
        if step == 0 and "epoch" in metrics and self._hooks.trained_until is not None:
            step, metrics = None, {key: value for key, value in metrics.items() if key != "epoch"}
        self._steps.log(self._run, metrics, self._or_now(step))
        if self._hooks.trainer is None:  # as under Fabric, which has no hook for the start of training
            self._hooks.begin_watching()

    @contained
    def log_image(self, key: str, images: Any, step: int | None = None, **options: Any) -> None:
        """Log rank 0's images as a grid: N,C,H,W, or a list of tensors, arrays, PIL images or file names.

            self.logger.log_image("samples", [a, b], caption=["cat", "dog"], value_range=(-1, 1))

        `options` are those of `Run.images`, and `caption` and `masks` in the form that `WandbLogger` takes.
        """
        step = self._steps.of(key, self._or_now(step))
        if not self._run.takes_part(key, options.get("ranks", 0)):
            if not options.get("masks"):  # pictures with masks may be logged under other keys
                self._run._recorder.skip(key)
            return
        if "caption" in options:
            options["captions"] = options.pop("caption")
        if isinstance(images, list | tuple):
            images = [read_image(item) if isinstance(item, str | os.PathLike) else item for item in images]
        masks, names = _masks(options.pop("masks", None) or [])
        arguments.log_images(self._run, key, images, step, masks, names, **options)

    @contained
    def log_table(
        self,
        key: str,
        columns: Sequence[Any] | None = None,
        data: Any = None,
        dataframe: Any = None,
        step: int | None = None,
        *,
        ranks: Ranks = 0,
    ) -> None:
        """Log `columns` and rows of `data`, or a `dataframe`. The cells are those of `Run.table`.

        self.logger.log_table("samples", columns=["prompt", "answer"], data=[["2+2", "4"]])
        """
        table = table_arguments.table_of(columns, data, dataframe)
        self._run.table(key, table, self._steps.of(key, self._or_now(step)), ranks=ranks)

    log_text = log_table

    @contained
    def log_video(self, key: str, videos: Any, step: int | None = None, **options: Any) -> None:
        """Log rank 0's clips as a grid: a list of T,C,H,W, or of file names.

            self.logger.log_video("rollouts", [a, b], caption=["won", "lost"], fps=[10, 10])

        `options` are those of `Run.video`, and `caption`, `fps` and `format` as the lists that `WandbLogger` takes.
        """
        step = self._steps.of(key, self._or_now(step))
        if self._is_others(key, options):
            return
        if "caption" in options:
            options["captions"] = options.pop("caption")
        videos, rates = _decoded(videos, media_files.read_video)
        _settle("fps", options, rates)
        _settle("format", options, [])
        if options.get("format") in ("webm", "ogg"):
            del options["format"]
        self._run.video(key, videos, step, **options)

    @contained
    def log_audio(self, key: str, audios: Any, step: int | None = None, **options: Any) -> None:
        """Log rank 0's sounds, to play one after another: a list of waveforms, or of WAV files' names.

            self.logger.log_audio("speech", [a, b], sample_rate=[16000, 16000], caption=["yes", "no"])

        Sounds of different rates each get `key/N`, and the captions are the text `key/caption`.
        """
        step = self._steps.of(key, self._or_now(step))
        if self._is_others(key, options):
            return
        captions, given = options.pop("caption", None), options.pop("sample_rate", None)
        audios, own = _decoded(audios, media_files.read_audio)
        rates = list(given) if isinstance(given, list | tuple) else [given] * (len(own) or 1)
        if own:
            rates = [of_file or rate for of_file, rate in zip(own, rates, strict=True)]
        sounds = {key: audios} if len(set(rates)) == 1 else {f"{key}/{at}": it for at, it in enumerate(audios)}
        for (name, sound), rate in zip(sounds.items(), rates, strict=False):
            self._run.audio(name, sound, step, **options | ({} if rate is None else {"sample_rate": rate}))
        if captions is not None:
            lines = [str(it) for it in (captions if isinstance(captions, list | tuple) else [captions]) if it]
            self._run.text(f"{key}/caption", lines, step, ranks=options.get("ranks", 0))

    @contained
    def watch(
        self,
        model: Any,
        log: str | None = "gradients",
        log_freq: int = 100,
        log_graph: bool = True,
        *,
        histograms: bool = False,
    ) -> None:
        """From the start of training, `Run.watch` the model every `log_freq` backward passes. Call it on every rank.

            logger.watch(model, log_freq=500)

        Any `log` but None gives the norms of both weights and gradients. `log_graph` has no effect.
        """
        if log is not None:
            self._hooks.watch(model, every=log_freq, histograms=histograms)

    def _is_others(self, key: str, options: Mapping[str, Any]) -> bool:
        """Whether the call is for other ranks, so that this one need not read its files."""
        if self._run.takes_part(key, options.get("ranks", 0)):
            return False
        self._run._recorder.skip(key)
        return True

    def _or_now(self, step: int | None) -> int | None:
        if step is not None or (trainer := self._hooks.trainer) is None:
            return step
        return self._hooks.trained_until or logger_step(trainer)

    def finalize(self, status: str) -> None:
        """Unless it failed, wait until the records are in every sink. The run stays open for `test`, until exit."""
        if status == "finished":
            # SLURM is about to requeue the job, and the checkpoint has yet to be saved in the time that is left.
            self._run.flush(TIMEOUTS.failing_exit)
        else:
            self._hooks.finish(succeeded=status == "success")


def read_image(path: str | os.PathLike[str]) -> Any:
    from PIL import Image

    with Image.open(path) as image:
        return image.copy()


def _decoded(items: Any, read: Callable[[Any], tuple[Any, Any]]) -> tuple[Any, list[Any]]:
    """A list with arrays in place of file names, and each item's own rate or None. Anything else has no rates."""
    if not isinstance(items, list | tuple):
        return items, []
    pairs = [read(item) if isinstance(item, str | os.PathLike) else (item, None) for item in items]
    return [item for item, _ in pairs], [rate for _, rate in pairs]


def _settle(name: str, options: dict[str, Any], of_files: list[Any]) -> None:
    """A grid has one value where `WandbLogger` takes one for each clip: the first that is given, or else a file's."""
    given = options.pop(name, None)
    found = [it for it in [*(given if isinstance(given, list | tuple) else [given]), *of_files] if it is not None]
    if found:
        options[name] = found[0]


def _masks(per_image: Sequence[Mapping[str, Mapping[str, Any]]]) -> tuple[dict[str, list[Any]], dict[int, str] | None]:
    masks: dict[str, list[Any]] = {}
    names: dict[int, str] = {}
    for entry in per_image:
        for name, mask in entry.items():
            masks.setdefault(name, []).append(mask["mask_data"])
            names.update(mask.get("class_labels") or {})
    return masks, names or None
