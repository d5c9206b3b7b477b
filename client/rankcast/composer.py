"""A logger destination and an image callback for MosaicML's Composer."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from rankcast._adapters import arguments, table_arguments
from rankcast._adapters.contained import contained
from rankcast._adapters.lazy_run import LazyRun
from rankcast._api.run import Run
from rankcast._api.schedule import Schedule
from rankcast._api.types import ClassNames, PerChannel, ValueRange
from rankcast._process.warn import Once

try:
    import torch
    from composer.core import Callback, Event, Time, TimeUnit
    from composer.loggers import LoggerDestination
    from composer.utils import dist
except ImportError as error:
    raise arguments.missing("composer", error) from error

__all__ = ["ImageVisualizer", "RankcastLogger"]


class RankcastLogger(LoggerDestination):  # type: ignore[misc]
    """Logs a `Trainer`'s metrics, hyperparameters, images and tables. Metrics are the mean over ranks.

        Trainer(model=model, train_dataloader=loader, max_duration="1ep", loggers=[RankcastLogger("runs/unet")])

    Training on from a checkpoint supersedes what was logged after the checkpoint's batch.

    Args:
        run_dir: The run's folder. `{run_name}` in it stands for the trainer's.
        init_options: Those of `rankcast.init`.
    """

    def __init__(self, run_dir: str | os.PathLike[str] = "runs/{run_name}", **init_options: Any) -> None:
        self._run = LazyRun(run_dir, init_options)
        self._pattern = self._run.dir
        self._steps = arguments.Steps()
        self._logged_step: int | None = None
        """The batch being trained, if an earlier launch has logged it."""
        self._has_trained = False

    @property
    def run(self) -> Run:
        """The run, on every rank: `logger.run.histogram("weights", layer.weight, step)`."""
        return self._run

    def init(self, state: Any, logger: Any) -> None:
        self._run.dir = type(self._pattern)(str(self._pattern).replace("{run_name}", str(state.run_name)))
        self._run.set_ranks(dist.get_global_rank(), dist.get_world_size())
        self._has_trained = False

    def after_load(self, state: Any, logger: Any) -> None:
        if int(state.timestamp.batch):
            self._run.only_add()  # the checkpoint may have been loaded just to be evaluated

    def eval_standalone_start(self, state: Any, logger: Any) -> None:
        self._run.only_add()

    def fit_start(self, state: Any, logger: Any) -> None:
        step = int(state.timestamp.batch)
        resumes, self._has_trained = step > 0 and not self._has_trained, True
        # Composer logs the evaluation before a checkpoint and the batch after it at the same step. To keep that
        # evaluation, only later steps are superseded, and the batch is skipped if the earlier launch logged it.
        if resumes and self._run.given_step is None and (self._run.last_step() or 0) > step:
            self._logged_step = step
        self._run.begin(step + 1 if resumes else None)

    def run_event(self, event: Any, state: Any, logger: Any) -> None:
        if event in (Event.BATCH_END, Event.FIT_END):
            self._logged_step = None
        if event in (Event.FIT_END, Event.EVAL_STANDALONE_END):
            self._run.flush()
        super().run_event(event, state, logger)

    def close(self, state: Any, logger: Any) -> None:
        self._run.close()

    def _is_new(self, step: int | None) -> bool:
        return step is None or step != self._logged_step

    def log_hyperparameters(self, hyperparameters: Mapping[str, Any]) -> None:
        """Add hyperparameters: `logger.log_hyperparameters({"lr": 3e-4})`."""
        self._run.update_config(hyperparameters)

    @contained
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log numbers and text: `logger.log_metrics({"loss": loss}, step)`."""
        if self._is_new(step):
            self._steps.log(self._run, metrics, step)

    @contained
    def log_table(
        self, columns: Sequence[str], rows: Sequence[Sequence[Any]], name: str = "Table", step: int | None = None
    ) -> None:
        """Log rank 0's table: `logger.log_table(["prompt", "answer"], [["2+2", "4"]], "samples")`."""
        if self._is_new(step) and self._run.rank == 0:
            table_arguments.log_with_text(self._run, name, columns, rows, self._steps.of(name, step))

    @contained
    def log_images(
        self,
        images: Any,
        name: str = "Images",
        channels_last: bool = False,
        step: int | None = None,
        masks: Mapping[str, Any] | None = None,
        mask_class_labels: ClassNames = None,
        use_table: bool = True,
        **options: Any,
    ) -> None:
        """Log rank 0's images: (N,)C,H,W, or (N,)H,W,C with `channels_last`, or H,W, or a list of images.

            logger.log_images(x, "val", masks={"prediction": logits, "ground_truth": y})

        Args:
            masks: By name, class ids N,H,W or scores. A prediction and a ground truth share one picture, and a mask
                of any other name gets `name/mask`.
            use_table: Has no effect: W&B gets masks in a table, and plain images as one grid.
            options: Those of `Run.images`.
        """
        if not self._is_new(step):
            return
        first = images[0] if isinstance(images, Sequence) and images else images
        if (axes := getattr(first, "ndim", 0)) in (3, 4):
            options.setdefault("layout", ("NHWC" if channels_last else "NCHW")[-axes:])
        arguments.log_images(self._run, name, images, self._steps.of(name, step), masks, mask_class_labels, **options)


class ImageVisualizer(Callback):  # type: ignore[misc]
    """Logs inputs as `Images/Train` at an interval, and as `Images/Eval` on the first batch of each evaluation.

        Trainer(..., loggers=[RankcastLogger("runs/unet")], callbacks=[ImageVisualizer(mode="segmentation")])

    The pictures go to every logger destination. Evaluators after the first get `Images/Eval/<label>`.

    Args:
        interval: `100`, `"100ba"`, `"1ep"`, or a `Time` in batches or epochs.
        mode: "input", or "segmentation" to overlay the targets (ids or one-hot) and the model's output (scores, or
            one channel of binary logits).
        num_images: At most so many, from the first micro-batch.
        channels_last: Images are N,H,W,C, and so are scores. Otherwise N,C,H,W. Three axes are N,H,W.
        input_key: Picks the images from a batch: an index, a name, a function, or a getter and setter pair.
        target_key: Picks the targets in the same way.
        value_range: As in `Run.images`.
        mean: With `std`, the normalisation to undo, as in `Run.images`. Other destinations get the images as they are.
        std: For each channel, or one for all.
        class_names: For the legend: a list, or a mapping from id to name.

    Raises:
        ValueError: The mode or the interval is not one of those.
    """

    mean: PerChannel = None  # for an older pickle
    std: PerChannel = None

    def __init__(
        self,
        interval: Any = "100ba",
        mode: str = "input",
        num_images: int = 8,
        channels_last: bool = False,
        input_key: Any = 0,
        target_key: Any = 1,
        *,
        value_range: ValueRange = None,
        class_names: ClassNames = None,
        mean: PerChannel = None,
        std: PerChannel = None,
    ) -> None:
        if str(mode).lower() not in ("input", "segmentation"):
            raise ValueError(f"mode is {mode!r}; use 'input' or 'segmentation'")
        if not isinstance(num_images, int) or num_images < 1:
            raise ValueError(f"num_images is {num_images!r}; give a whole number, 1 or more")
        self.interval = Time.from_input(interval, TimeUnit.BATCH)
        self._schedule = Schedule(str(self.interval))
        self.mode, self.num_images, self.channels_last = mode.lower(), num_images, channels_last
        self.input_key, self.target_key = input_key, target_key
        self.value_range, self.class_names = value_range, class_names
        self.mean, self.std = mean, std
        self._first_label: str | None = None
        self._eval_key: str | None = None
        self._once = Once()

    def run_event(self, event: Any, state: Any, logger: Any) -> None:
        has_masks = self.mode == "segmentation"
        if event == Event.EVAL_START:
            label = state.dataloader_label
            self._first_label = self._first_label or label
            self._eval_key = "Images/Eval" if label == self._first_label else f"Images/Eval/{label}"
        elif event == (Event.EVAL_AFTER_FORWARD if has_masks else Event.EVAL_BEFORE_FORWARD):
            if self._eval_key is not None:
                key, self._eval_key = self._eval_key, None
                self._show(key, state, logger)
        elif event == (Event.BEFORE_LOSS if has_masks else Event.BEFORE_FORWARD):
            batch, epoch = int(state.timestamp.batch), int(state.timestamp.epoch)
            if self._schedule.due(batch, epoch):
                self._show("Images/Train", state, logger)
        super().run_event(event, state, logger)

    def _show(self, key: str, state: Any, logger: Any) -> None:
        try:
            images, masks = self._pick(state)
        except Exception as error:
            self._warn(key, f"{error!r:.200}; check input_key and target_key")
            return
        step = int(state.timestamp.batch)
        for destination in logger.destinations:
            if isinstance(destination, RankcastLogger):
                options: dict[str, Any] = {"value_range": self.value_range, "mean": self.mean, "std": self.std}
                destination.log_images(images, key, self.channels_last, step, masks, self.class_names, **options)
            elif type(destination).log_images is not LoggerDestination.log_images:
                try:
                    plain = images.float() if images.is_floating_point() else images
                    ids = masks and _as_ids(masks, -1 if self.channels_last else 1)
                    destination.log_images(plain.cpu().numpy(), key, self.channels_last, step, ids, None, True)
                except Exception as error:
                    self._warn(key, f"{type(destination).__name__} raised {error!r:.200}; check that logger")

    def _warn(self, key: str, cause: str) -> None:
        self._once.warn(key, cause, f"{key!r} was not logged: {cause}.")

    def _pick(self, state: Any) -> tuple[torch.Tensor, dict[str, torch.Tensor] | None]:
        """Views of the batch, which must not be written to."""
        images = state.batch_get_item(self.input_key)[: self.num_images].detach()
        if images.ndim == 3:
            images = images.unsqueeze(-1 if self.channels_last else 1)
        if images.ndim != 4:
            raise ValueError(f"the inputs have the shape {tuple(images.shape)}, which is not a batch of images")
        if self.mode == "input":
            return images, None
        outputs = state.outputs if isinstance(state.outputs, torch.Tensor) else _main_output(state.outputs)
        masks = {"prediction": outputs, "ground_truth": state.batch_get_item(self.target_key)}
        count = min(len(images), *map(len, masks.values()))
        return images[:count], {name: mask[:count].detach() for name, mask in masks.items()}


def _main_output(outputs: Any) -> Any:
    """The scores, among the outputs of a model that also returns a loss or an auxiliary head."""
    items = outputs.values() if isinstance(outputs, Mapping) else outputs
    return next(item for item in items if getattr(item, "ndim", 0) >= 3)


def _as_ids(masks: Mapping[str, torch.Tensor], axis: int) -> dict[str, Any]:
    """For other destinations, which take only ids from 0 up. Ignored pixels get the id after the last class."""
    scores = masks["prediction"]
    classes = max(scores.shape[axis], 2) if scores.ndim == 4 else 2
    found = {}
    for name, mask in masks.items():
        if mask.ndim == 4 and mask.shape[axis] > 1:
            ids = mask.argmax(axis)
        else:
            ids = mask.squeeze(axis) if mask.ndim == 4 else mask
            if ids.is_floating_point() and not (classes > 2 and torch.equal(ids, ids.round())):
                ids = ids > (0.5 if ids.min() >= 0 and ids.max() <= 1 else 0)
        found[name] = ids.long().masked_fill(ids < 0, classes).cpu().numpy()
    return found
