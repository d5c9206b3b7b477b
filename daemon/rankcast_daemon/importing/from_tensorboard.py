"""TensorBoard's event files, as torch, tensorboardX and TensorFlow 1 and 2 write them.

They never say how a run ended: the session's status among the hyperparameters is written along with those.
"""

import math
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2, types_pb2
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from rankcast_daemon.importing import values
from rankcast_daemon.importing.containers import tensorboard_records
from rankcast_daemon.importing.destination import Destination, Facts, LogFile
from rankcast_daemon.importing.report import Report
from rankcast_daemon.render.codecs import markdown
from rankcast_daemon.render.result import Rendered

_FLOAT = struct.Struct("<f")
_PLUGINS = {
    "pr_curves": "precision-recall curves",
    "mesh": "meshes",
    "custom_scalars": "custom layouts",
    "graph_keras_model": "graphs",
    "graph_run_metadata": "traces",
    "graph_run_metadata_graph": "graphs",
    "": "tensors of no plugin",
}
_OTHER_EVENTS = {
    "graph_def": "graphs",
    "meta_graph_def": "graphs",
    "tagged_run_metadata": "traces",
    "log_message": "log messages",
}


class Part(NamedTuple):
    """How a file in a subfolder belongs to the run above it."""

    renamed: Mapping[str, str] = {}
    """`add_scalars` has a folder for each name, and the same tag in each."""
    is_result: bool = False
    """`add_hparams` has a folder for the final figures."""


def events(path: Path, report: Report) -> Iterator[tuple[int, Any]]:
    for offset, content in tensorboard_records(path, report):
        try:
            yield offset, event_pb2.Event.FromString(content)
        except DecodeError:
            report.damage.append(f"{path} has a record at byte {offset:,} that is not an event; the others were read")


class TensorBoardReader:
    def __init__(self, destination: Destination) -> None:
        self.facts = Facts(about={"summary": {}})
        self._to = destination
        self._plugins: dict[str, str] = {}
        """By tag. A writer may name the plugin only the first time."""
        self._steps: dict[str, int] = {}
        """By key, its last step since the last restart."""
        self._highest = -math.inf
        self._has_gone_back = False

    def read(self, file: LogFile, part: Part) -> None:
        to = self._to
        to.begin_file(file)
        for offset, event in events(file.path, to.report):
            to.at(offset, event.wall_time)
            what = event.WhichOneof("what")
            if what == "summary":
                for value in event.summary.value:
                    self._value(value, event.step, part)
            elif what == "session_log":
                if event.session_log.status == event_pb2.SessionLog.START and event.step <= self._highest:
                    to.restart(event.step)
                    self._highest = event.step - 1
                    self._steps = {key: min(step, event.step - 1) for key, step in self._steps.items()}
            elif what in _OTHER_EVENTS:
                to.leave_out(_OTHER_EVENTS[what])
            elif to.started is None and 0 < event.wall_time < 1e11:
                to.started = event.wall_time

    def _value(self, value: Any, step: int, part: Part) -> None:
        to, tag, what = self._to, value.tag or value.node_name, value.WhichOneof("value")
        key = part.renamed.get(tag, tag)
        if what == "simple_value":
            return self._scalar(key, step, value.simple_value, part)
        if plugin := value.metadata.plugin_data.plugin_name:
            self._plugins[tag] = plugin
        plugin, tensor = self._plugins.get(tag, ""), value.tensor
        if plugin == "hparams":
            return self._hparams(value.metadata.plugin_data.content)
        if what == "tensor" and plugin == "scalars":
            number = _number(tensor)
            return to.leave_out("malformed values") if number is None else self._scalar(key, step, number, part)
        if what == "image":
            to.point(key, step, values.picture, value.image.encoded_image_string)
        elif what == "audio":
            to.point(key, step, values.sound, value.audio.encoded_audio_string)
        elif what == "histo":
            to.point(key, step, _bucket_histogram, value.histo)
        elif what != "tensor":
            return to.leave_out("values of an unknown kind")
        elif plugin == "images":
            for content in tensor.string_val[2:]:  # after the width and the height
                to.point(key, step, values.picture, content)
        elif plugin == "audio":
            for content in tensor.string_val[::2]:  # each is followed by its label
                to.point(key, step, values.sound, content)
        elif plugin == "histograms":
            to.point(key, step, _tensor_histogram, tensor)
        elif plugin == "text":
            to.point(key.removesuffix("/text_summary") or key, step, _text, tensor)
        else:
            return to.leave_out(_PLUGINS.get(plugin, f"values of the plugin {plugin!r:.40}"))
        self._highest = max(self._highest, step)

    def _scalar(self, key: str, step: int, number: float, part: Part) -> None:
        last = self._steps.get(key)
        if part.is_result and last is not None:  # it is no point of that curve
            self.facts.about["summary"][key] = number
            return
        self._to.scalar(key, step, number)
        if last is not None and step < last and not self._has_gone_back:
            self._has_gone_back = True
            found = f"{key!r:.80} goes back from step {last:,} to {step:,}, and the log marks no restart there"
            self._to.note(f"{found}; all points are kept, though TensorBoard shows only the later ones")
        self._steps[key] = step
        self._highest = max(self._highest, step)

    def _hparams(self, content: bytes) -> None:
        try:
            cells = HParamsPluginData.FromString(content).session_start_info.hparams
        except DecodeError:
            return self._to.leave_out("malformed values")
        for name in sorted(cells):
            kind = cells[name].WhichOneof("kind")
            setting = getattr(cells[name], kind) if kind in ("number_value", "string_value", "bool_value") else None
            is_whole = isinstance(setting, float) and setting.is_integer() and abs(setting) < 2**53
            self.facts.config[name] = int(setting) if is_whole else setting  # type: ignore[arg-type]


def _array(tensor: Any) -> Any:
    from tensorboard.util.tensor_util import make_ndarray  # it is slow to import, and torch's logs never need it

    # A short list of values is repeated to fill the shape, so a small record could ask for any amount of memory.
    if not 0 <= math.prod(dim.size for dim in tensor.tensor_shape.dim) <= max(tensor.ByteSize(), 1 << 16):
        raise ValueError("the shape does not fit the values")
    return make_ndarray(tensor)


def _number(tensor: Any) -> float | None:
    if tensor.dtype == types_pb2.DT_FLOAT and len(tensor.tensor_content) == 4:
        return float(_FLOAT.unpack(tensor.tensor_content)[0])
    if tensor.dtype == types_pb2.DT_FLOAT and len(tensor.float_val) == 1:
        return float(tensor.float_val[0])
    try:
        return float(_array(tensor).item())
    except (ValueError, TypeError, KeyError):
        return None


def _bucket_histogram(histogram: Any) -> Rendered:
    """As TensorBoard shows it: without the empty buckets at either end, and from the least value to the greatest."""
    counts, limits = list(histogram.bucket), list(histogram.bucket_limit)
    if not (filled := [index for index, count in enumerate(counts) if count]):
        return values.histogram([], [])
    first, last = filled[0], filled[-1]
    edges = [histogram.min, *limits[first:last], histogram.max]
    if last > first:
        edges[0], edges[-1] = min(edges[:2]), max(edges[-2:])
        if edges[-1] == edges[-2] and limits[last] < 1e300:  # the greatest value is on the last bucket's left edge
            edges[-1] = limits[last]
    made = values.histogram(edges, counts[first : last + 1], (histogram.sum, histogram.sum_squares))
    made.data.update((name, it) for name in ("min", "max") if math.isfinite(it := getattr(histogram, name)))
    return made


def _tensor_histogram(tensor: Any) -> Rendered:
    """A row is a bucket's left edge, right edge and count."""
    rows = _array(tensor).reshape(-1, 3)
    return values.histogram([*rows[:, 0], rows[-1, 1]], rows[:, 2]) if rows[:, 2].any() else values.histogram([], [])


def _text(tensor: Any) -> Rendered:
    texts = [content.decode(errors="replace") for content in tensor.string_val]
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if len(shape) == 2 and 1 < shape[1] <= len(texts):
        rows = [texts[start : start + shape[1]] for start in range(0, len(texts), shape[1])]
        whole = markdown.table([""] * shape[1], rows)
        if len(rows) == whole.count("\n") - 1 and "more characters)" not in whole:
            return values.text(whole)
    return values.text("\n\n".join(texts))
