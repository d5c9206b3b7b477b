"""`SummaryWriter`. Arguments keep torch's names and order, so that a call means the same by position or keyword."""

from __future__ import annotations

import functools
import numbers
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from rankcast import _compile
from rankcast._run import Run
from rankcast._warnings import Once
from rankcast_core.pictures import DEFAULT_BINS

try:
    from torch.utils.tensorboard import SummaryWriter as TorchWriter
except ImportError as error:
    raise ImportError(f"rankcast.tensorboard cannot import PyTorch's writer ({error}); pip install torch") from error

from rankcast.tensorboard._naming import default_folder
from rankcast.tensorboard._session import Session

if TYPE_CHECKING:
    Base = Any
else:
    Base = TorchWriter


def _by_torch(name: str) -> Callable[..., None]:
    def call(self: SummaryWriter, *args: Any, **kwargs: Any) -> None:
        if self._session.takes_part:
            getattr(self._torch_writer(), name)(*args, **kwargs)

    return functools.wraps(getattr(TorchWriter, name, call))(call)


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
        _compile.keep_out_of_graphs(SummaryWriter, sys.modules["torch"])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_torch": None}

    @property
    def run(self) -> Run:
        """The run, for what torch's writer lacks: `writer.run.images("flow", flow, step, mode="flow")`."""
        return self._run

    def _torch_writer(self) -> Any:
        # Not in the sink's folder: TensorBoard follows only the newest file of a folder.
        if self._torch is None:
            writer: Any = TorchWriter
            options = self.purge_step, self.max_queue, self.flush_secs, self.filename_suffix
            self._torch = writer(self._folder, "", *options)
        return self._torch

    def _get_file_writer(self) -> Any:
        return self._torch_writer()._get_file_writer()

    file_writer = property(_get_file_writer)

    def _step(self, tag: Any, step: Any, walltime: Any) -> Any:
        if walltime is not None:
            self._once.warn("", "walltime", "SummaryWriter ignores walltime; a record has the time of its call.")
        return self._session.steps.of(tag, step)

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log a number. Those under one tag and step give their mean: `writer.add_scalar("loss", loss, step)`."""
        self._run.scalar(tag, scalar_value, self._step(tag, global_step, walltime))

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log numbers as `main_tag/name`: `writer.add_scalars("loss", {"train": a, "val": b}, step)`."""
        self._run.scalars(tag_scalar_dict, self._step(main_tag, global_step, walltime), prefix=main_tag)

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
        step = self._step(tag, global_step, walltime)
        self._run.histogram(tag, values, step, bins=_bins(bins, max_bins), ranks=self._session.ranks)

    def _add_picture(self, tag: str, tensor: Any, step: Any, dataformats: str, **options: Any) -> None:
        layout, shape = str(dataformats).upper(), getattr(tensor, "shape", ())
        if dict(zip(layout, shape, strict=False)).get("C") == 4:
            options["mode"] = "rgba"
        if not str(getattr(tensor, "dtype", "uint8")).endswith("uint8"):
            options["value_range"] = (0, 1)  # integers too, as torch reads them
        log = self._run.video if "T" in layout else self._run.images
        log(tag, tensor, step, layout=layout, padding=0, ranks=self._session.ranks, **options)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log C,H,W, in 0 to 1 or as uint8: `writer.add_image("sample", pixels, step, dataformats="HWC")`."""
        self._add_picture(tag, img_tensor, self._step(tag, global_step, walltime), dataformats)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log N,C,H,W as a grid eight across: `writer.add_images("input", batch, step)`."""
        self._add_picture(tag, img_tensor, self._step(tag, global_step, walltime), dataformats)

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
        step, boxes = self._step(tag, global_step, walltime), {"boxes": box_tensor, "labels": labels}
        self._add_picture(tag, img_tensor, step, dataformats, boxes=boxes, scale=rescale)

    def add_figure(
        self, tag: str, figure: Any, global_step: Any = None, close: bool = True, walltime: float | None = None
    ) -> None:
        """Log a matplotlib figure or a list of them, drawn on this thread: `writer.add_figure("roc", fig, step)`."""
        self._run.figure(tag, figure, self._step(tag, global_step, walltime), ranks=self._session.ranks)
        if close and (pyplot := sys.modules.get("matplotlib.pyplot")):
            for item in figure if isinstance(figure, list) else [figure]:
                if isinstance(item, pyplot.Figure):
                    pyplot.close(item)

    def add_video(
        self, tag: str, vid_tensor: Any, global_step: Any = None, fps: float = 4, walltime: float | None = None
    ) -> None:
        """Log N,T,C,H,W as a grid of clips, in 0 to 1 or as uint8: `writer.add_video("rollout", clips, step)`."""
        clips = max(next(iter(getattr(vid_tensor, "shape", ())), 1), 1)
        across = 2 ** ((clips - 1).bit_length() - (clips.bit_length() - 1) // 2)  # as torch arranges them
        self._add_picture(tag, vid_tensor, self._step(tag, global_step, walltime), "NTCHW", fps=fps, nrow=across)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Log S or 1,S samples in -1 to 1: `writer.add_audio("speech", waveform, step, sample_rate=16000)`."""
        step = self._step(tag, global_step, walltime)
        self._run.audio(tag, snd_tensor, step, sample_rate=sample_rate, ranks=self._session.ranks)

    def add_text(self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None) -> None:
        """Log text, which TensorBoard shows as Markdown: `writer.add_text("sample", "a red bus", step)`."""
        self._run.text(tag, text_string, self._step(tag, global_step, walltime), ranks=self._session.ranks)

    def add_graph(
        self, model: Any, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Log a model's graph, as `Run.graph` does: `writer.add_graph(model, torch.zeros(1, 3, 32, 32))`."""
        example = tuple(input_to_model) if isinstance(input_to_model, list) else input_to_model
        if isinstance(example, Mapping):
            example = (example,)  # torch passes it as one argument
        self._run.graph(model, example, ranks=self._session.ranks)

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
        if self._session.takes_part:
            self._torch_writer().add_hparams(hparam_dict, metric_dict, hparam_domain_discrete, run_name, global_step)
            self._run.update_config(hparam_dict)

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

    def flush(self) -> None:
        """Wait up to 10 s until the records are in every sink: `writer.flush()`.

        Once flushes have taken 5 s plus 1% of the writer's life, this returns at once. Records arrive without it.
        """
        if self._torch is not None:
            self._torch.flush()
        self._session.flush()

    def close(self) -> None:
        """Close the run, as `Run.close` does: `writer.close()`. A later call opens it again."""
        if self._torch is not None:
            self._torch.close()
        self._session.leave(self)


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
