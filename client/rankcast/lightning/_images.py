"""`ImageLogger`: a callback that samples pictures from the module while it trains."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rankcast._adapters.contained import contained
from rankcast._adapters.lazy_run import check_options
from rankcast._api.schedule import Schedule
from rankcast._api.types import PerChannel, Ranks, ValueRange
from rankcast._process import preserve_rng
from rankcast.lightning._bases import Callback
from rankcast.lightning._logger import RankcastLogger, read_image
from rankcast.lightning._trainer_hooks import TrainerHooks, TrainerRun, steps_done
from rankcast_core import old_names
from rankcast_core.errors import InvalidRecord

_FOLDER = "image_log"


class ImageLogger(Callback):
    """Logs what the module's `log_images(batch, **log_images_kwargs)` returns: a mapping from name to N,C,H,W.

        Trainer(logger=RankcastLogger("runs/ldm"), callbacks=[ImageLogger(log_every_n_steps=500)])

    Each name becomes a grid four across, under the key `train/{name}` and in the file
    `image_log/train/{name}_step-{step:06}_e-{epoch:06}_b-{batch:06}.png`. The first batch of each validation gives
    the same under `val`. The module samples in evaluation mode with no gradients, and the modes and the random state
    are put back. The run is the `RankcastLogger`'s, or without one a new run in the trainer's `default_root_dir`.

    Args:
        log_every_n_steps: In `global_step`, or an interval as in `Schedule`, such as "1ep".
        max_images_each_step: Per grid. Several ranks share them equally.
        log_images_kwargs: Passed to `log_images`.
        value_range: What is black and white, such as (-1, 1). By default 0 to 1.
        mean: With `std`, undoes a normalisation, as in `Run.images`. If they have a number for each channel, a picture
            with other channels, such as a mask, is shown as it is.
        ramp: Also log at steps 1, 2, 4, … below the interval.
        ranks: Who samples: a rank, several, or "all", which a sharded model needs.
        init_options: Those of `rankcast.init`, for a run of its own.
    """

    __setstate__ = old_names.set_state
    mean: PerChannel = None  # an older pickle has neither
    std: PerChannel = None

    def __init__(
        self,
        log_every_n_steps: int | str = 2000,
        max_images_each_step: int | None = 4,
        log_images_kwargs: Mapping[str, Any] | None = None,
        *,
        value_range: ValueRange = None,
        mean: PerChannel = None,
        std: PerChannel = None,
        ramp: bool = False,
        ranks: Ranks = 0,
        **init_options: Any,
    ) -> None:
        super().__init__()
        check_options(_FOLDER, init_options)
        self.log_every_n_steps, self.max_images_each_step = log_every_n_steps, max_images_each_step
        self.log_images_kwargs = dict(log_images_kwargs or {})
        self.value_range, self.mean, self.std, self.ranks = value_range, mean, std, ranks
        self._schedule = Schedule(log_every_n_steps, ramp=ramp)
        self._options = init_options
        self._own: TrainerHooks | None = None
        self._hooks: TrainerHooks
        self._validated_step: int | None = None

    @property
    def _run(self) -> TrainerRun:
        return self._hooks.run

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit" and not callable(getattr(pl_module, "log_images", None)):
            raise TypeError(
                f"ImageLogger needs {type(pl_module).__name__}.log_images(batch, **kwargs); add that method, and "
                "return a mapping from name to N,C,H,W"
            )
        self._validated_step = None
        logger = next((logger for logger in trainer.loggers if isinstance(logger, RankcastLogger)), None)
        if logger is not None:
            self._hooks = logger._hooks
        else:
            self._hooks = self._own = self._own or TrainerHooks(TrainerRun(trainer.default_root_dir, self._options))
            self._own.attach(trainer)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if self._hooks is self._own:
            self._hooks.on_train_start(trainer, pl_module)
        if self._hooks.resume_step is not None:
            self._keep_pictures_of_checkpoint(trainer)
            if isinstance(self.log_every_n_steps, int):
                self._schedule.due(trainer.global_step)  # or the micro-batches that follow would sample it again

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._schedule.due(trainer.global_step, trainer.current_epoch):
            self._sample("train", trainer, pl_module, batch, batch_idx)

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not trainer.sanity_checking and self._validated_step != trainer.global_step:
            self._validated_step = trainer.global_step
            self._sample("val", trainer, pl_module, batch, batch_idx)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._hooks is self._own:
            self._hooks.finish(succeeded=True)

    @contained
    def _sample(self, split: str, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        run = self._run
        if not run.takes_part(_FOLDER, self.ranks):
            return
        try:
            with _undisturbed(trainer, pl_module):
                pictures = pl_module.log_images(batch, **self.log_images_kwargs)
            if not isinstance(pictures, Mapping):
                raise InvalidRecord(f"log_images returned a {type(pictures).__name__}; return {{name: N,C,H,W}}")
        except Exception as error:
            run.reject(f"{_FOLDER}/{split}", error)
            return
        ending = f"_step-{trainer.global_step:06}_e-{trainer.current_epoch:06}_b-{batch_idx:06}.png"
        for name, images in pictures.items():
            run.images(
                f"{split}/{name}",
                images,
                self._hooks.trained_until or steps_done(trainer),
                value_range=self.value_range,
                max_images=self.max_images_each_step,
                nrow=4,
                path=f"{_FOLDER}/{split}/{name}{ending}",
                ranks=self.ranks,
                **self._normalisation(images),
            )

    def _normalisation(self, images: Any) -> dict[str, Any]:
        shape: tuple[int, ...] = getattr(images, "shape", ())
        counts = {math.prod(np.shape(numbers)) for numbers in (self.mean, self.std)} - {1}
        is_other = len(shape) == 4 and counts and counts.isdisjoint((shape[1], shape[3]))
        return {} if is_other else {"mean": self.mean, "std": self.std}

    @contained
    def _keep_pictures_of_checkpoint(self, trainer: Any) -> None:
        """Log the checkpoint's pictures again: they were made before it, but at the step that a resume supersedes."""
        run, step, mark = self._run, steps_done(trainer), f"_step-{trainer.global_step:06}_e-"
        if step < (self._hooks.resume_step or 0) or not run.dir.is_absolute() or run.rank != 0:
            return
        folder = run.dir / _FOLDER
        files = sorted(folder.glob(f"*/**/*{mark}*.png"), key=lambda file: file.stat().st_mtime)
        latest = {str(file.relative_to(folder)).rpartition(mark)[0]: file for file in files}
        for key, file in latest.items():
            with contextlib.suppress(OSError):
                run.images(key, read_image(file), step)


@contextlib.contextmanager
def _undisturbed(trainer: Any, pl_module: Any) -> Iterator[None]:
    import torch  # not at the top, where its absence would hide the advice to install the extra

    # The flags are set directly, because an overridden `train()` may do more, such as merge LoRA weights.
    modes = [(module, module.training) for module in pl_module.modules()]
    # Under "bf16-true" and the like, tensors that the module makes must have its dtype. Mixed precision stays off.
    is_cast = str(trainer.precision).endswith("-true")
    precision = trainer.precision_plugin.forward_context() if is_cast else contextlib.nullcontext()
    try:
        for module, _ in modes:
            module.training = False
        with preserve_rng.preserved(), torch.no_grad(), precision:
            yield
    finally:
        for module, was_training in modes:
            module.training = was_training
