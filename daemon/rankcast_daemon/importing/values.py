"""Another tool's pictures, clips, sounds, histograms and settings as ours. What does not fit raises `LeftOut`."""

import contextlib
import io
import math
import warnings
import wave
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from rankcast_core import limits
from rankcast_core.runfolder.events import json_number
from rankcast_daemon.importing.report import LeftOut
from rankcast_daemon.render.codecs import png
from rankcast_daemon.render.result import File, Rendered

_PICTURE_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF")
_MOST_SETTINGS = 200_000


@contextlib.contextmanager
def _decoding(what: str) -> Iterator[None]:
    """Decoders raise errors of every kind for a damaged file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception:
        raise LeftOut(what) from None


def picture(content: bytes, caption: object = None) -> Rendered:
    """A PNG or a moving GIF keeps its bytes. Other formats become PNG."""
    with _decoding("unreadable pictures"), Image.open(io.BytesIO(content), formats=_PICTURE_FORMATS) as image:
        data: dict[str, Any] = {"width": image.width, "height": image.height}
        data |= {} if caption in (None, "") else {"captions": [sound_text(str(caption))]}
        if image.format == "GIF" and (frames := getattr(image, "n_frames", 1)) > 1:
            data |= {"frames": frames, "fps": 1000 / (image.info.get("duration") or 100)}
            return Rendered("video", data, File(".gif", content))
        if image.format == "PNG":
            image.verify()
        else:
            content = png.encode(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")))
        return Rendered("image", data, File(".png", content))


def clip(content: bytes) -> Rendered:
    """A GIF or an MP4. TensorBoard cannot play the latter, so the GIF beside it is its first frame."""
    if content.startswith(b"GIF"):
        return picture(content)
    try:
        import av
    except ImportError:
        raise LeftOut("MP4 videos, which need pip install 'rankcast[mp4]'") from None
    with _decoding("videos that are not GIF or MP4"), av.open(io.BytesIO(content), "r", format="mp4") as video:
        stream, still = video.streams.video[0], io.BytesIO()
        first = next(video.decode(stream))
        Image.fromarray(first.to_ndarray(format="rgb24")).save(still, "GIF")
        fps = float(stream.average_rate or 0)
        data = {"width": first.width, "height": first.height, "frames": stream.frames, "fps": fps}
        return Rendered("video", data, File(".mp4", content), {"gif": File(".gif", still.getvalue())})


def sound(content: bytes) -> Rendered:
    with _decoding("sounds that are not PCM WAV"), wave.open(io.BytesIO(content)) as file:
        data = {"sample_rate": file.getframerate(), "channels": file.getnchannels(), "frames": file.getnframes()}
    return Rendered("audio", data, File(".wav", content))


def text(content: str) -> Rendered:
    if len(content) > limits.TEXT_BYTES:
        raise LeftOut("texts past 16 MiB")
    return Rendered("text", {"text": sound_text(content)})


def histogram(edges: Sequence[float], counts: Sequence[float], sums: tuple[float, float] | None = None) -> Rendered:
    """`sums` are of the values and of their squares. A bin without width is added to its neighbour."""
    if not len(counts):
        return Rendered("histogram", {"edges": [], "counts": [], "nonfinite": 0, "sum": 0.0, "sum_squares": 0.0})
    bounds, sizes = np.array(edges, float), np.array(counts, float)
    is_sound = sizes.ndim == 1 and bounds.shape == (len(sizes) + 1,) and np.isfinite(bounds).all()
    if not is_sound or not 0 <= sizes.min() <= sizes.sum() < 2**63 or (bounds[1:] < bounds[:-1]).any():
        raise LeftOut("histograms whose bins are not finite or not in order")
    if (sizes % 1).any():
        raise LeftOut("histograms whose counts are not whole")
    low, high = float(bounds[0]), float(bounds[-1])
    with np.errstate(all="ignore"):
        middles = bounds[:-1] / 2 + bounds[1:] / 2
        total, squares = np.nan_to_num(sums or (sizes @ middles, sizes @ middles**2)).tolist()
    if low == high:
        margin = max(0.5, abs(low) * 1e-6)
        bounds, sizes = np.nan_to_num([low - margin, high + margin]), sizes.sum(keepdims=True)
    elif len(wide := np.flatnonzero(bounds[1:] > bounds[:-1])) < len(sizes):
        bounds, sizes = np.append(bounds[wide], high), np.add.reduceat(sizes, [0, *wide[1:]])
    data = {"edges": bounds.tolist(), "counts": sizes.astype(np.int64).tolist(), "nonfinite": 0}
    return Rendered("histogram", data | {"min": low, "max": high, "sum": total, "sum_squares": squares})


def sound_text(content: str) -> str:
    """Without the lone surrogates that JSON and file names can hold."""
    return content if content.isascii() else content.encode(errors="replace").decode()


def strict(settings: Mapping[str, Any]) -> dict[str, Any]:
    """As strict JSON. What is nested too deeply, or comes after very many values, becomes "..."."""
    room = _MOST_SETTINGS

    def convert(value: Any, depth: int) -> Any:
        nonlocal room
        room -= 1
        if isinstance(value, Mapping | list) and depth and (room < 0 or depth > limits.NESTING):
            return "..."
        if isinstance(value, Mapping):
            return {sound_text(str(name)): convert(inner, depth + 1) for name, inner in value.items()}
        if isinstance(value, list):
            return [convert(inner, depth + 1) for inner in value]
        if isinstance(value, float) and not math.isfinite(value):
            return json_number(value)
        return value if isinstance(value, int | float | None) else sound_text(str(value))

    return dict(convert(settings, 0))
