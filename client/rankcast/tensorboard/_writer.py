"""`SummaryWriter`. Arguments keep torch's names and order, so that a call means the same by position or keyword."""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from rankcast._adapters import arguments
from rankcast._adapters.contained import contained
from rankcast._api import torch_compile
from rankcast._api.media_calls import LEFT_OUT
from rankcast._api.recorder import CLOCK, REPORTED
from rankcast._api.run import Run
from rankcast._encode.config import plain_config
from rankcast._encode.scalars import FlatScalars
from rankcast._process.warn import Once
from rankcast_core.schema.pictures import DEFAULT_BINS

try:
    from torch.utils.tensorboard import SummaryWriter as TorchWriter
except ImportError as error:
    raise ImportError(f"rankcast.tensorboard cannot import PyTorch's writer ({error}); pip install torch") from error

from rankcast.tensorboard._default_log_dir import default_folder
from rankcast.tensorboard._hparams import FileWriter, as_cells
from rankcast.tensorboard._session import Session

if TYPE_CHECKING:
    Base = Any
else:
    Base = TorchWriter

_Method = TypeVar("_Method", bound=Callable[..., None])
_LATEST_TIME = 1e11  # in the year 5138, so a time in milliseconds is past it


def _by_torch(name: str) -> Callable[..., None]:
    def call(self: SummaryWriter, *args: Any, **kwargs: Any) -> None:
        if self._session.takes_part:
            getattr(self._torch_writer(), name)(*args, **kwargs)

    return contained(functools.wraps(getattr(TorchWriter, name, call))(call))


def _timed(method: _Method) -> _Method:
    """As `contained`, and the method's records get its argument `walltime` as their time."""
    place = method.__code__.co_varnames.index("walltime") - 1

    @functools.wraps(method)
    def call(self: SummaryWriter, /, *args: Any, **kwargs: Any) -> None:
        walltime = args[place] if len(args) > place else kwargs.get("walltime")
        if walltime is None or (at := self._time(walltime)) is None:
            return method(self, *args, **kwargs)
        before = CLOCK.set(lambda: at)
        try:
            return method(self, *args, **kwargs)
        finally:
            CLOCK.reset(before)

    return contained(cast(_Method, call))


@torch_compile.outside_graphs
class SummaryWriter(Base):  # type: ignore[misc]
    """torch's `SummaryWriter`, with the rendering and writing moved out of training.

        writer = SummaryWriter("runs/unet")       # on every rank, or under `if rank == 0`
        writer.add_scalar("loss", loss, step)     # the mean over ranks
        writer.add_images("input", batch, step)   # N,C,H,W, from rank 0

    The folder is a rankcast run, and `tensorboard --logdir` on it works. Sinks and the daemon's address come from
    `RANKCAST_SINKS` and `RANKCAST_ADDRESS`. A call without `global_step` gets its tag's next step. Embeddings, meshes,
    PR curves and the other rare kinds are written by torch's own writer, to TensorBoard alone.

    Args:
        log_dir: Default: torch's, `runs/<time>_<host><comment>`, agreed among the ranks where they have a store.
        purge_step: The run's `resume_step`.
        max_queue: For torch's own writer, as are `flush_secs` and `filename_suffix`.
    """

    _is_closed = False

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        self.log_dir = log_dir or default_folder(comment)
        self.purge_step, self.max_queue, self.flush_secs = purge_step, max_queue, flush_secs
        self.filename_suffix = filename_suffix
        self._session = Session.join(self, os.fspath(self.log_dir), purge_step)
        self._run = self._session.run
        self._folder = os.path.abspath(os.path.expanduser(self.log_dir))
        self._torch: Any = None
        self._once = Once()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_torch": None}

    @property
    def run(self) -> Run:
        """The run, for what torch's writer lacks: `writer.run.images("flow", flow, step, mode="flow")`."""
        return self._run

    def _torch_writer(self) -> Any:
        # Not in the sink's folder: TensorBoard follows only the newest file of a folder.
        self._is_closed = False
        if self._torch is None:
            writer: Any = TorchWriter
            options = self.purge_step, self.max_queue, self.flush_secs, self.filename_suffix
            self._torch = writer(self._folder, "", *options)
        return self._torch

    def _get_file_writer(self) -> FileWriter:
        self._is_closed = False
        return FileWriter(self)

    @property
    def file_writer(self) -> FileWriter | None:
        """As torch's: None from `close` until the writer is used again."""
        return None if self._is_closed else FileWriter(self)

    def _step(self, tag: Any, step: Any) -> Any:
        self._is_closed = False
        return self._session.steps.of(tag, step)

    def _time(self, walltime: Any) -> float | None:
        with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
            if 0 <= (seconds := float(walltime)) < _LATEST_TIME:
                return seconds
        cure = "so the record has the time of its call; give seconds since 1970, as time.time() does"
        self._once.warn("", "walltime", f"walltime is {walltime!r:.40}, {cure}.")
        return None

    @_timed
    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log a number. A tag's second at a step is a second point: `writer.add_scalar("loss", loss, step)`."""
        arguments.log_number(self._run, tag, scalar_value, self._step(tag, global_step))

    @_timed
    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log numbers as `main_tag/name`: `writer.add_scalars("loss", {"train": a, "val": b}, step)`."""
        self._run.scalars(tag_scalar_dict, self._step(main_tag, global_step), prefix=main_tag, reduce=REPORTED)

    @_timed
    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Log a tensor of any shape, by default in 64 even bins: `writer.add_histogram("w", layer.weight, step)`."""
        step = self._step(tag, global_step)
        self._run.histogram(tag, values, step, bins=_bins(bins, max_bins), ranks=self._session.ranks or LEFT_OUT)

    def _add_picture(self, tag: str, tensor: Any, step: Any, dataformats: str, **options: Any) -> None:
        layout, shape = str(dataformats).upper(), getattr(tensor, "shape", ())
        if dict(zip(layout, shape, strict=False)).get("C") == 4:
            options["mode"] = "rgba"
        if not str(getattr(tensor, "dtype", "uint8")).endswith("uint8"):
            options["value_range"] = (0, 1)  # integers too, as torch reads them
        log = self._run.video if "T" in layout else self._run.images
        log(tag, tensor, step, layout=layout, padding=0, ranks=self._session.ranks, **options)

    @_timed
    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log C,H,W, in 0 to 1 or as uint8: `writer.add_image("sample", pixels, step, dataformats="HWC")`."""
        self._add_picture(tag, img_tensor, self._step(tag, global_step), dataformats)

    @_timed
    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log N,C,H,W as a grid eight across: `writer.add_images("input", batch, step)`."""
        self._add_picture(tag, img_tensor, self._step(tag, global_step), dataformats)

    @_timed
    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Any = None,
    ) -> None:
        """Log C,H,W with K,4 boxes as x0, y0, x1, y1: `writer.add_image_with_boxes("found", image, boxes, step)`."""
        labels = [labels] if isinstance(labels, str) else labels
        if labels is not None and (len(labels),) != tuple(getattr(box_tensor, "shape", [len(labels)]))[:1]:
            labels = None
        step, boxes = self._step(tag, global_step), {"boxes": box_tensor, "labels": labels}
        self._add_picture(tag, img_tensor, step, dataformats, boxes=boxes, scale=rescale)

    @_timed
    def add_figure(
        self, tag: str, figure: Any, global_step: Any = None, close: bool = True, walltime: float | None = None
    ) -> None:
        """Log a matplotlib figure or a list of them, drawn on this thread: `writer.add_figure("roc", fig, step)`."""
        self._run.figure(tag, figure, self._step(tag, global_step), ranks=self._session.ranks)
        if close and (pyplot := sys.modules.get("matplotlib.pyplot")):
            for item in figure if isinstance(figure, list) else [figure]:
                if isinstance(item, pyplot.Figure):
                    pyplot.close(item)

    @_timed
    def add_video(
        self, tag: str, vid_tensor: Any, global_step: Any = None, fps: float = 4, walltime: float | None = None
    ) -> None:
        """Log N,T,C,H,W as a grid of clips, in 0 to 1 or as uint8: `writer.add_video("rollout", clips, step)`."""
        clips = max(next(iter(getattr(vid_tensor, "shape", ())), 1), 1)
        across = 2 ** ((clips - 1).bit_length() - (clips.bit_length() - 1) // 2)  # as torch arranges them
        self._add_picture(tag, vid_tensor, self._step(tag, global_step), "NTCHW", fps=fps, nrow=across)

    @_timed
    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Log S or 1,S samples in -1 to 1: `writer.add_audio("speech", waveform, step, sample_rate=16000)`."""
        step = self._step(tag, global_step)
        self._run.audio(tag, snd_tensor, step, sample_rate=sample_rate, ranks=self._session.ranks)

    @_timed
    def add_text(self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None) -> None:
        """Log text, which TensorBoard shows as Markdown: `writer.add_text("sample", "a red bus", step)`."""
        self._run.text(tag, text_string, self._step(tag, global_step), ranks=self._session.ranks)

    @contained
    def add_graph(
        self, model: Any, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Log a model's graph, as `Run.graph` does: `writer.add_graph(model, torch.zeros(1, 3, 32, 32))`."""
        example = tuple(input_to_model) if isinstance(input_to_model, list) else input_to_model
        if isinstance(example, Mapping):
            example = (example,)  # torch passes it as one argument
        self._run.graph(model, example, ranks=self._session.ranks)

    @contained
    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: Any = None,
    ) -> None:
        """Add a row to TensorBoard's HParams tab as torch does, and add the hyperparameters to the run's config.

        writer.add_hparams({"lr": 0.1}, {"hparam/accuracy": 0.9})
        """
        if not self._session.takes_part:
            return
        self._run.update_config(config := plain_config(hparam_dict))
        metrics = FlatScalars(defers=False)
        metrics.add_all(metric_dict, "")
        for name, problem in metrics.errors:
            self._run.reject(name, problem)
        self._torch_writer().add_hparams(
            as_cells(config), metrics.values, hparam_domain_discrete, run_name, global_step
        )

    add_custom_scalars = _by_torch("add_custom_scalars")
    add_custom_scalars_marginchart = _by_torch("add_custom_scalars_marginchart")
    add_custom_scalars_multilinechart = _by_torch("add_custom_scalars_multilinechart")
    add_embedding = _by_torch("add_embedding")
    add_histogram_raw = _by_torch("add_histogram_raw")
    add_mesh = _by_torch("add_mesh")
    add_onnx_graph = _by_torch("add_onnx_graph")
    add_pr_curve = _by_torch("add_pr_curve")
    add_pr_curve_raw = _by_torch("add_pr_curve_raw")
    add_tensor = _by_torch("add_tensor")

    @contained
    def flush(self) -> None:
        """Wait up to 10 s until the records are in every sink: `writer.flush()`.

        Once flushes have taken 5 s plus 1% of the writer's life, this returns at once. Records arrive without it.
        """
        if self._torch is not None:
            self._torch.flush()
        self._session.flush()

    def close(self) -> None:
        """Close the run, as `Run.close` does: `writer.close()`. A later call opens it again."""
        self._close_torch_writer()
        self._session.leave(self)
        self._is_closed = True

    @contained
    def _close_torch_writer(self) -> None:
        if self._torch is not None:
            self._torch.close()


def _bins(bins: Any, max_bins: Any) -> Any:
    if isinstance(bins, str) and bins == "tensorflow":
        bins = DEFAULT_BINS
    most = int(max_bins) if isinstance(max_bins, numbers.Integral) else 0
    if most < 1:
        return bins
    if isinstance(bins, str):
        return min(DEFAULT_BINS, most)
    if isinstance(bins, numbers.Integral):
        return min(int(bins), most)
    return [*bins[: -1 : max(-(-(len(bins) - 1) // most), 1)], *bins[-1:]]
