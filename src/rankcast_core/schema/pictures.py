"""What both sides know about a picture: its options, the meaning of a layout, and its size.

The client checks with these so that a mistake is reported at the call. The renderer checks again, because a parcel
comes off a socket. Every failure is an `InvalidRecord` that gives the cause and the cure.
"""

import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import paths

FLAT_MODES = ("mask", "labels", "heatmap")
FLOW_MODES = ("flow", "flow_middlebury")
MODES = ("rgb", "rgba", "channels", *FLAT_MODES, *FLOW_MODES)
AXES = "NKTHWC"
"""Sample, view of a sample, time, height, width and channel, in the order that the renderer holds them."""

TILES = 250_000
"""In one picture, counting every frame."""
MARKS = 2_000_000
"""Points, or boxes, in one call, counting every time step."""
BONES = 4096
CHANNEL_FIGURES = 65_536
"""In `mean` or `std`."""
AUDIO_CLIPS = 4096
VIDEO_SIDE = 65_535
CAPTION_CHARACTERS = 500
DEFAULT_BINS = 64
BINS = 65_536
BIN_METHODS = ("auto", "fd", "doane", "scott", "stone", "rice", "sturges", "sqrt")
GRAPH_NODES = 100_000
ROLES = ("target", "prediction")
NAN_CLASS = -(2**31)
"""The class id of a pixel whose scores hold a NaN."""
NEWER_LAYOUTS = "layouts_2"
"""The name of `layouts` in a parcel that uses something of record version 2. The first release skips options that it
does not know, and would draw a wrong picture. Without `layouts`, it counts the part as failed and says why."""


class Options(NamedTuple):
    """The options of the picture calls, with their defaults. A parcel carries only those that differ."""

    mode: str = "rgb"
    value_range: tuple[float, float] | str | None = None
    nrow: int | str = 8
    padding: int = 2
    pad_value: float = 0
    scale: float = 1
    path: str | None = None
    fps: float = 4
    format: str = "gif"
    num_classes: int | None = None
    ignore_index: int | None = None
    threshold: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    origin: str = "upper"
    box_format: str = "xyxy"
    box_units: str = "pixels"
    skeleton: tuple[tuple[int, int], ...] | None = None

    @classmethod
    def read(cls, sent: Mapping[str, Any]) -> "Options":
        return cls(**{name: check(name, sent[name]) for name in cls._fields if name in sent})


def check(name: str, value: Any) -> Any:
    """An option's value as plain data."""
    convert, wanted = _OPTIONS[name]
    try:
        return convert(value)
    except InvalidRecord:
        raise
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InvalidRecord(f"{name}={value!r:.60} is not valid; pass {wanted}") from error


def _whole(low: int, high: int, value: Any) -> int:
    if not low <= operator.index(value) <= high:
        raise ValueError
    return operator.index(value)


def _real(low: float, high: float, value: Any) -> float:
    if isinstance(value, str | bytes) or not low <= float(value) <= high:
        raise ValueError
    return float(value)


def _among(names: Sequence[str], value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return names[names.index(value)]


_finite = partial(_real, -1e300, 1e300)


def _value_range(value: Any) -> tuple[float, float] | str:
    if isinstance(value, str | bytes):
        return _among(("image", "batch"), value)
    low, high = map(_finite, value)
    if low > high:
        raise ValueError
    return low, high


def _for_channels(low: float, value: Any) -> tuple[float, ...]:
    """One number, or any nesting of them, such as a tensor of the shape 3,1,1."""
    if math.prod(getattr(value, "shape", ())) > CHANNEL_FIGURES:
        raise ValueError
    numbers = np.ravel(np.array(value.tolist() if hasattr(value, "tolist") else value, object))
    if not 0 < len(numbers) <= CHANNEL_FIGURES:
        raise ValueError
    return tuple(_real(low, 1e30, number) for number in numbers)


def _skeleton(value: Any) -> tuple[tuple[int, int], ...]:
    if len(value) > BONES:
        raise ValueError
    pairs = value.tolist() if hasattr(value, "tolist") else value
    return tuple((_whole(0, MARKS, start), _whole(0, MARKS, end)) for start, end in pairs)


def _nrow(value: Any) -> int | str:
    return _among(("square",), value) if isinstance(value, str) else _whole(1, 2**31, value)


def _path(value: Any) -> str:
    try:
        return str(paths.media_path(os.fspath(value)))
    except ValueError as error:
        raise InvalidRecord(str(error)) from error


def _bins(value: Any) -> int | str | list[float]:
    if isinstance(value, str):
        return _among(BIN_METHODS, value)
    if not getattr(value, "ndim", isinstance(value, Sequence)):
        return _whole(1, BINS, value)
    edges = [_finite(edge) for edge in value[: BINS + 2]]
    if not 2 <= len(edges) <= BINS + 1 or any(map(operator.ge, edges, edges[1:])):
        raise ValueError
    return edges


_OPTIONS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "mode": (partial(_among, MODES), "one of " + ", ".join(map(repr, MODES))),
    "value_range": (_value_range, "(low, high) with finite low <= high, 'image' or 'batch'"),
    "nrow": (_nrow, "how many images go across, 1 or more, or 'square'"),
    "padding": (partial(_whole, 0, 2**16), "a whole number of pixels from 0 to 65536"),
    "pad_value": (partial(_real, 0, 255), "a grey from 0 (black) to 1 (white), or a byte up to 255"),
    "scale": (partial(_real, 1e-6, 1e6), "a positive number, such as 4 or 0.5"),
    "path": (_path, "a file name inside the run folder"),
    "fps": (partial(_real, 0.01, 1000), "frames per second, from 0.01 to 1000"),
    "format": (partial(_among, ("gif", "mp4")), "'gif' or 'mp4'"),
    "num_classes": (partial(_whole, 1, 2**63 - 1), "a whole number, 1 or more"),
    "ignore_index": (partial(_whole, -(2**63), 2**63 - 1), "one class id"),
    "threshold": (_finite, "a finite number"),
    "mean": (partial(_for_channels, -1e30), "a finite number, or one for each channel"),
    "std": (partial(_for_channels, 1e-30), "a positive number, or one for each channel"),
    "origin": (partial(_among, ("upper", "lower")), "'upper' or 'lower'"),
    "box_format": (partial(_among, ("xyxy", "xywh", "cxcywh")), "'xyxy', 'xywh' or 'cxcywh'"),
    "box_units": (partial(_among, ("pixels", "relative")), "'pixels', or 'relative' for boxes normalized to 0 to 1"),
    "skeleton": (_skeleton, f"up to {BONES} pairs of joints counted from 0, such as [(0, 1), (1, 2)]"),
    "sample_rate": (lambda rate: round(_real(1, 1e7, rate)), "samples per second, such as 16000"),
    "bins": (_bins, f"a count from 1 to {BINS}, rising finite edges, or one of " + ", ".join(map(repr, BIN_METHODS))),
}


class Sizes(NamedTuple):
    """An array's length along each of `AXES`; 1 for an axis that it lacks."""

    samples: int
    views: int
    frames: int
    height: int
    width: int
    channels: int

    def cell(self, scale: float) -> tuple[int, int]:
        """The height and width of one sample's tile, in which its views are set out in a square."""
        across = square_side(self.views)
        return -(-self.views // across) * scaled(self.height, scale), across * scaled(self.width, scale)


def measure(shape: Sequence[int], layout: Any, video: bool) -> Sizes:
    letters = "NKTHWC" if video else "NKHWC"
    if not isinstance(layout, str) or len(set(layout)) < len(layout) or not {"H", "W"} <= set(layout) <= set(letters):
        usual = "'NTCHW'" if video else "'NCHW' (N is the batch; a volume also has D; time is for run.video)"
        cure = f"name each axis once with a letter of {letters}, H and W among them, as in {usual}"
        raise InvalidRecord(f"layout={layout!r:.60} is not valid; {cure}")
    if len(layout) != len(shape):
        raise InvalidRecord(f"layout={layout!r} does not fit the shape {tuple(shape)}; give one letter for each axis")
    sizes = Sizes(*(shape[layout.index(axis)] if axis in layout else 1 for axis in AXES))
    if sizes.samples and not all(sizes):
        raise InvalidRecord(f"its shape {tuple(shape)} has no pixels; check the slice that made it")
    return sizes


def tiles_per_sample(channels: int, dtype: str, mode: str) -> int:
    """1 if a sample's channels make one image, else one tile for each."""
    if mode in FLOW_MODES:
        if channels != 2:
            raise InvalidRecord(f"mode={mode!r} needs 2 channels and it has {channels}; pass N,2,H,W or N,H,W,2")
        return 1
    if mode == "labels" and channels != 1:
        raise InvalidRecord(f"mode='labels' needs class ids and it has {channels} channels; pass their argmax")
    if mode == "rgba" and channels not in (1, 3, 4):
        raise InvalidRecord(f"mode='rgba' needs 4 channels and it has {channels}; use mode='channels', or set layout")
    is_colour = mode == "rgba" or (mode == "rgb" and (channels == 3 or (channels == 4 and dtype == "uint8")))
    return 1 if is_colour else channels


def scaled(length: int, scale: float) -> int:
    return max(1, int(length * scale + 1e-6))


def square_side(count: int) -> int:
    return math.isqrt(count - 1) + 1


def arrange(samples: int, tiles: int, nrow: int | str) -> tuple[int, int]:
    """The rows and columns of a grid. Samples of several tiles get a row each."""
    if tiles > 1:
        return samples, tiles
    columns = square_side(samples) if isinstance(nrow, str) else min(nrow, samples)
    return -(-samples // columns), columns


def grid_size(rows: int, columns: int, cell: tuple[int, int], padding: int) -> tuple[int, int]:
    if rows == columns == 1:
        return cell
    return rows * (cell[0] + padding) + padding, columns * (cell[1] + padding) + padding


def check_extent(height: int, width: int, tiles: int, frames: int | None = None) -> None:
    """Refuse a picture, or a video of `frames` frames, that is past a limit."""
    cure = "log less of it, or use max_images or a smaller scale"
    pixels = height * width * (frames or 1)
    if pixels > limits.PICTURE_PIXELS:
        size = f"{pixels / 1e6:,.1f} megapixels" + (f" in {frames} frames" if frames else "")
        raise InvalidRecord(f"it would be {size}, past the limit of 256; {cure}")
    if tiles * (frames or 1) > TILES:
        raise InvalidRecord(f"it would have {tiles * (frames or 1)} tiles, past the limit of {TILES}; {cure}")
    if frames and max(height, width) > VIDEO_SIDE:
        raise InvalidRecord(f"it would be {width}×{height}, past a video's limit of {VIDEO_SIDE} a side; {cure}")


def check_marks(name: str, shapes: Sequence[Sequence[int]], frames: Sequence[int | None]) -> None:
    """Refuse more points or boxes than can be drawn in reasonable time. Each sample's are T,rows,columns."""
    count = sum(shape[1] * max(shape[0], length or 1) for shape, length in zip(shapes, frames, strict=False))
    if count > MARKS:
        raise InvalidRecord(f"{name} has {count} entries over all frames, past the limit of {MARKS}; pass fewer")


def check_keypoints(
    shapes: Sequence[Sequence[int]], frames: Sequence[int | None], skeleton: Sequence[Sequence[int]]
) -> None:
    """Refuse too many joints or bones, or a bone to a joint that is not there. Each sample's are T,people,joints,2."""
    check_marks("keypoints", [(shape[0], shape[1] * max(shape[2], len(skeleton))) for shape in shapes], frames)
    last = max(map(max, skeleton), default=-1)
    for _, people, joints, _ in shapes:
        if people and 0 < joints <= last:
            cure = "count joints from 0, and so subtract 1 from COCO's skeleton"
            raise InvalidRecord(f"skeleton has the joint {last}, and keypoints has {joints} joints; {cure}")


def check_normalisation(channels: int, mode: str, mean: Sequence[float] | None, std: Sequence[float] | None) -> None:
    colours = 3 if (mode, channels) == ("rgba", 4) else channels
    for name, numbers in ("mean", mean), ("std", std):
        if numbers is not None and len(numbers) not in (1, colours, channels):
            cure = "pass one, or one for each channel, or set layout"
            raise InvalidRecord(f"{name} has {len(numbers)} numbers for {channels} channels; {cure}")


def check_photograph(sizes: Sizes, tiles: int) -> None:
    """Refuse a sample that masks cannot be laid over."""
    if tiles > 1 or sizes.views > 1:
        cure = "choose channels, as in x[:, :3], or set layout"
        raise InvalidRecord(f"masks go over one grey or RGB image, and each sample has {tiles * sizes.views}; {cure}")


def best_class(scores: NDArray[Any]) -> NDArray[np.int32]:
    """The argmax of C,H,W. A NaN is kept, and so is the negative one-hot that marks an ignored pixel."""
    ids: NDArray[np.int32] = scores.argmax(axis=0).astype(np.int32)
    best = scores.max(axis=0)
    if scores.dtype.kind == "f":
        ids[np.isnan(best)] = NAN_CLASS
    elif scores.dtype.kind == "i":
        ids[best < 0] = -1
    return ids
