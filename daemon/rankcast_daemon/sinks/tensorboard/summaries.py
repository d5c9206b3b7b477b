"""Events as TensorBoard's protocol buffers, under the tags and plugin names that torch's `SummaryWriter` uses."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tensorboard.compat.proto import event_pb2, types_pb2

from rankcast_core.runfolder.events import Event


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def header(time: float, version: int = 2) -> bytes:
    return bytes(event_pb2.Event(wall_time=time, file_version=f"brain.Event:{version}").SerializeToString())


def start(time: float, step: int) -> bytes:
    message = event_pb2.Event(wall_time=time, step=step)
    message.session_log.status = event_pb2.SessionLog.START
    return bytes(message.SerializeToString())


def nothing(time: float, step: int) -> bytes:
    return bytes(event_pb2.Event(wall_time=time, step=step, summary={}).SerializeToString())


def graph(event: Event) -> bytes:
    assert event.path is not None
    return bytes(event_pb2.Event(wall_time=event.time, graph_def=event.path.read_bytes()).SerializeToString())


def scalar_head(time: float, step: int) -> bytes:
    """A scalar's record is this, then `scalar_body`, then its value as a float32."""
    return bytes(event_pb2.Event(wall_time=time, step=step).SerializeToString())


def scalar_body(tag: str) -> bytes:
    message = event_pb2.Event()
    message.summary.value.add(tag=_utf8(tag), simple_value=0)
    return bytes(message.SerializeToString()[:-4])


def _scalar(event: Event, value: Any) -> None:
    value.simple_value = event.value


def _histogram(event: Event, value: Any) -> None:
    edges, counts, histogram = event.data["edges"], event.data["counts"], value.histo
    histogram.SetInParent()
    if counts:
        histogram.min, histogram.max, histogram.num = edges[0], edges[-1], sum(counts)
        histogram.sum = float(event.data.get("sum") or 0)
        histogram.sum_squares = float(event.data.get("sum_squares") or 0)
        histogram.bucket_limit.extend(edges[1:])
        histogram.bucket.extend(counts)


def _text(event: Event, value: Any) -> None:
    value.metadata.plugin_data.plugin_name = "text"
    value.tensor.dtype = types_pb2.DT_STRING
    value.tensor.tensor_shape.dim.add(size=1)
    value.tensor.string_val.append(_utf8(event.data["text"]))


def _image(event: Event, value: Any) -> None:
    value.image.width, value.image.height = event.data.get("width", 0), event.data.get("height", 0)
    value.image.colorspace = 3


def _audio(event: Event, value: Any) -> None:
    assert event.path is not None
    audio, data = value.audio, event.data
    audio.sample_rate = data.get("sample_rate", 0)
    audio.num_channels, audio.length_frames = data.get("channels", 0), data.get("frames", 0)
    audio.content_type = "audio/wav"
    audio.encoded_audio_string = event.path.read_bytes()


SUMMARIES: Mapping[str, Callable[[Event, Any], None]] = {
    "scalar": _scalar,
    "histogram": _histogram,
    "text": _text,
    "image": _image,
    "video": _image,
    "segmentation": _image,
    "audio": _audio,
}


def summary(event: Event, tag: str) -> bytes:
    message = event_pb2.Event(wall_time=event.time, step=event.step)
    SUMMARIES[event.kind](event, message.summary.value.add(tag=_utf8(tag)))
    if SUMMARIES[event.kind] is _image:
        path = event.files.get("gif", event.path)
        assert path is not None
        return _with_picture(message, path.read_bytes())
    return message.SerializeToString()  # type: ignore[no-any-return]


def _with_picture(message: Any, picture: bytes) -> bytes:
    """The bytes that protobuf makes with `encoded_image_string` set, in one copy of the picture instead of four.

    The picture is the last field of the image, which is the last of its value, and so on outwards.
    """
    value, head = message.summary.value[0], b""
    for holder, name in (
        (value.image, "encoded_image_string"),
        (value, "image"),
        (message.summary, "value"),
        (message, "summary"),
    ):
        holder.ClearField(name)
        field = holder.DESCRIPTOR.fields_by_name[name].number << 3 | 2
        head = holder.SerializeToString() + bytes([field]) + _varint(len(head) + len(picture)) + head
    return head + picture


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def hparams(time: float, config: Mapping[str, Any]) -> bytes:
    """A session's start. With no experiment summary beside it, the tab works out its columns from all runs."""
    from tensorboard.plugins.hparams import plugin_data_pb2

    content = plugin_data_pb2.HParamsPluginData()
    session = content.session_start_info
    session.start_time_secs = time
    for name, setting in _flatten(config, ""):
        cell = session.hparams[_utf8(name).decode()]
        if isinstance(setting, bool):
            cell.bool_value = setting
        elif isinstance(setting, (int, float)) and abs(setting) <= _exact_up_to(setting):
            cell.number_value = setting
        else:
            cell.string_value = _utf8(setting if isinstance(setting, str) else json.dumps(setting, ensure_ascii=False))
    message = event_pb2.Event(wall_time=time)
    value = message.summary.value.add(tag="_hparams_/session_start_info")
    value.metadata.plugin_data.plugin_name = "hparams"
    value.metadata.plugin_data.content = content.SerializeToString(deterministic=True)
    value.tensor.dtype = types_pb2.DT_FLOAT
    value.tensor.float_val.append(0)
    return bytes(message.SerializeToString())


def _exact_up_to(number: float) -> float:
    return 2**53 if isinstance(number, int) else sys.float_info.max


def _flatten(config: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, setting in config.items():
        if isinstance(setting, dict) and setting:
            yield from _flatten(setting, f"{prefix}{name}/")
        else:
            yield prefix + name, setting
