"""Captions, tracks and boxes, matched to the samples of a batch.

Each becomes one entry per kept sample: options `captions` and `box_labels`, and arrays `tracks` (T,S,2 or T,S,3),
`boxes` (T,K,4) and `scores` (T,K, or empty). T is 1 for what stands still.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rankcast._arrays import Array, Cargo, as_array
from rankcast_core import pictures
from rankcast_core.errors import InvalidRecord

_NOTHING = Array(np.empty((1, 0, 4), np.float32), "float32")


def add(cargo: Cargo, count: int, frames: Sequence[int | None], captions: Any, tracks: Any, boxes: Any) -> None:
    """`count` samples were passed. `frames` has the length of each one that is kept, or None for a still."""
    options, arrays = cargo
    if captions is not None:
        options["captions"] = _captions(captions, count, len(frames))
    if tracks is not None:
        arrays["tracks"] = list(map(_points, _split_tracks(tracks, count, frames), frames))
    if boxes is not None:
        entries = list(map(_boxes, _split_boxes(boxes, count, frames), frames))
        arrays["boxes"], arrays["scores"], options["box_labels"] = map(list, zip(*entries, strict=True))
    for name in arrays.keys() & {"tracks", "boxes"}:
        pictures.check_marks(name, [array.shape for array in arrays[name]], frames)


def plain(value: Any) -> Any:
    """Python numbers and lists in place of a tensor or an array."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_text(value: Any) -> str:
    value = plain(value)
    if isinstance(value, list | tuple):
        value = ", ".join(map(as_text, value[: pictures.CAPTION_CHARACTERS]))
    elif isinstance(value, float):
        value = int(value) if value.is_integer() and abs(value) < 1e15 else f"{value:.4g}"
    return "" if value is None else str(value)[: pictures.CAPTION_CHARACTERS]


def _one_each(name: str, found: int, count: int, kept: int) -> None:
    if not kept <= found <= count:
        raise InvalidRecord(f"{name} has {found} entries for {count} images; pass one for each image")


def _captions(captions: Any, count: int, kept: int) -> list[str]:
    captions = plain(captions)
    if isinstance(captions, str | int | float):
        return [as_text(captions)] * kept
    if not hasattr(captions, "__len__") or isinstance(captions, Mapping):
        raise InvalidRecord(f"captions is a {type(captions).__name__}; pass a list with one for each image")
    captions = list(captions)
    _one_each("captions", len(captions), max(count, len(captions)), kept)
    return [as_text(caption) for caption in captions[:kept]]


def _depth(value: Any) -> int:
    """How many axes it has, also if it is a ragged list. Nothing at all counts as a table with no rows."""
    if isinstance(value, list | tuple):
        return 1 + max(map(_depth, value), default=1)
    if value is None or isinstance(value, Mapping) or getattr(value, "shape", None) == (0,):
        return 2
    return int(getattr(value, "ndim", 0))


def _is_per_sample(value: Any, count: int, frames: int | None) -> bool:
    """For (N,)(T,)rows,columns. Three axes are N or T by their length; where both fit, T in a video and N else."""
    depth = _depth(value)
    if depth != 3:
        return depth > 3
    if frames is None:
        return count > 1 or len(value) == 1
    return len(value) != frames


def _split_tracks(tracks: Any, count: int, frames: Sequence[int | None]) -> Any:
    if not _is_per_sample(tracks, count, frames[0]):
        return [tracks] * len(frames)
    _one_each("tracks", len(tracks), count, len(frames))
    return tracks


def _split_boxes(boxes: Any, count: int, frames: Sequence[int | None]) -> Any:
    corners: Any = boxes.get("boxes") if isinstance(boxes, Mapping) else boxes
    if count == 1 and (_depth(corners) < 3 or len(corners) > 1):
        return [boxes]
    if _depth(corners) < 3:
        raise InvalidRecord(f"boxes does not say which of the {count} images each is on; pass a K,4 for each image")
    if isinstance(boxes, Mapping):
        fields = [name for name in ("boxes", "labels", "scores") if boxes.get(name) is not None]
        boxes = [dict(zip(fields, row, strict=True)) for row in zip(*(boxes[name] for name in fields), strict=False)]
    _one_each("boxes", len(boxes), count, len(frames))
    return boxes


def _in_time(name: str, value: Any, widths: tuple[int, ...], frames: int | None) -> Array:
    """T,rows,columns."""
    array = _NOTHING if value is None else as_array(value)
    if 0 in array.shape:
        return _NOTHING[..., : widths[0]]
    if len(array.shape) not in (1, 2, 3) or array.shape[-1] not in widths:
        form = "x, y and perhaps visibility" if name == "tracks" else "x0, y0, x1, y1"
        raise InvalidRecord(f"{name} has the shape {array.shape} for one image; its last axis must be {form}")
    array = array[(None,) * (3 - len(array.shape))]
    if frames is not None and array.shape[0] not in (1, frames):
        raise InvalidRecord(f"{name} has {array.shape[0]} time steps for {frames} frames; pass one for each frame")
    return array


def _points(value: Any, frames: int | None) -> Array:
    return _in_time("tracks", value, (2, 3), frames)


def _boxes(entry: Any, frames: int | None) -> tuple[Array, Array, list[int | str]]:
    if not isinstance(entry, Mapping):
        entry = {"boxes": entry}
    elif "boxes" not in entry:
        raise InvalidRecord("a mapping in boxes has no 'boxes'; give it 'boxes', and perhaps 'labels' and 'scores'")
    corners = _in_time("boxes", entry["boxes"], (4,), frames or 1)
    steps, rows, _ = corners.shape
    labels = plain(entry.get("labels"))
    labels = [] if labels is None else [labels] if isinstance(labels, str | int) else list(map(plain, labels))
    scores = _NOTHING[..., 0] if entry.get("scores") is None else as_array(entry["scores"])
    scores = scores[(None,) * (2 - len(scores.shape))]
    if len(labels) not in (0, rows) or scores.shape not in ((1, 0), (1, rows), (steps, rows)):
        raise InvalidRecord(f"an image's labels or scores do not match its {rows} boxes; pass one for each box")
    return corners, scores, [label if type(label) is int and abs(label) < 2**63 else as_text(label) for label in labels]
