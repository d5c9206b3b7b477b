"""Captions, tracks, boxes and keypoints, matched to the samples of a batch.

Each becomes one entry per kept sample: options `captions` and `box_labels`, and arrays `tracks` (T,S,2 or T,S,3),
`keypoints` (T,P,J,2 or T,P,J,3), `boxes` (T,K,4) and `scores` (T,K, or empty). T is 1 for marks that are the same in
every frame. The true boxes have the same three names after `target_`.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rankcast._encode.arrays import Array, Payload, as_array
from rankcast._encode.later import Later, later
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import pictures

_NOTHING = Array(np.empty((1, 0, 4), np.float32), "float32")
_UNMATCHED = "an image's labels or scores do not match its {} boxes; pass one for each box"


def add(payload: Payload, count: int, frames: Sequence[int | None], given: Mapping[str, Any]) -> None:
    """`count` samples were passed. `frames` has the length of each one that is kept, or None for a still."""
    options, arrays = payload
    for name, value in given.items():
        if name == "keypoints":
            arrays[name] = _keypoints(value, count, frames)
            skeleton = options.get("skeleton", ())
            known = () if isinstance(skeleton, Later) else skeleton  # the renderer checks too
            pictures.check_keypoints([array.shape for array in arrays[name]], frames, known)
            continue
        if name == "tracks":
            arrays[name] = _tracks(value, count, frames)
        else:
            prefix = name.removesuffix("boxes")
            entries = map(partial(_boxes, name), _split_boxes(name, value, count, frames), frames)
            arrays[name], arrays[f"{prefix}scores"], labels = map(list, zip(*entries, strict=True))
            options[f"{prefix}box_labels"] = later(list, labels)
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


def names_by_id(class_names: Any) -> dict[int, str]:
    try:
        if isinstance(class_names, str) or not isinstance(class_names, Iterable):
            raise TypeError
        pairs = class_names.items() if isinstance(class_names, Mapping) else enumerate(plain(class_names))
        return {
            int(number) if isinstance(number, str) else operator.index(number): as_text(name) for number, name in pairs
        }
    except (TypeError, ValueError) as error:
        raise InvalidRecord("class_names is not valid; pass a list of names, or a mapping from id to name") from error


def _one_each(name: str, found: int, count: int, kept: int) -> None:
    if not kept <= found <= count:
        raise InvalidRecord(f"{name} has {found} entries for {count} images; pass one for each image")


def captions(given: Any, count: int, kept: int, cuts: Sequence[Sequence[tuple[str, int]]]) -> list[str]:
    """`cuts` has each volume's, if the samples are volumes. Each plane then gets the caption and its own place."""
    texts = _captions(given, count, kept)
    if not cuts:
        return texts
    return [f"{text} ({axis}={index})".lstrip() for text, own in zip(texts, cuts, strict=True) for axis, index in own]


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
    """Whether (N,)(T,)rows,columns has the axis N. Where a lone leading axis could be either, it is T in a video."""
    depth = _depth(value)
    if depth != 3:
        return depth > 3
    if frames is None:
        return count > 1 or len(value) == 1
    return len(value) != frames


def _tracks(tracks: Any, count: int, frames: Sequence[int | None]) -> list[Array]:
    if _is_per_sample(tracks, count, frames[0]):
        _one_each("tracks", len(tracks), count, len(frames))
    else:
        tracks = [tracks] * len(frames)
    return [_in_time("tracks", own, (2, 3), length) for own, length in zip(tracks, frames, strict=False)]


def _keypoints(value: Any, count: int, frames: Sequence[int | None]) -> list[Array]:
    """Each sample's are (T,)(P,)J,columns. A batch of several always has the axis N, and a batch of one may have it."""
    value = [_own_keypoints(it) for it in value] if isinstance(value, list | tuple) else _own_keypoints(value)
    depth = _depth(value)
    if count == 1 and (depth < 3 or len(value) != 1):
        value = [value]
    elif depth < 3:
        raise InvalidRecord(f"keypoints does not say which of the {count} images each is on; pass P,J,3 for each image")
    _one_each("keypoints", len(value), count, len(frames))
    return [_people(value[index], length) for index, length in enumerate(frames)]


def _own_keypoints(entry: Any) -> Any:
    if isinstance(entry, Mapping) and "keypoints" not in entry:
        raise InvalidRecord("a mapping in keypoints has no 'keypoints'; give it P,J,3 under that name")
    return entry["keypoints"] if isinstance(entry, Mapping) else entry


def _people(value: Any, frames: int | None) -> Array:
    """One sample's keypoints as T,P,J,columns. Where a lone leading axis could be either, it is T in a video."""
    array = _NOTHING if value is None else as_array(value)
    if 0 in (shape := array.shape):
        return _NOTHING[None, ..., :2]
    if not 2 <= len(shape) <= (3 if frames is None else 4) or shape[-1] not in (2, 3):
        cure = "pass people by joints by x, y and perhaps visibility, as P,J,3"
        raise InvalidRecord(f"keypoints has the shape {shape} for one image; {cure}")
    array = array[:, None] if len(shape) == 3 and shape[0] == frames else array[(None,) * (4 - len(shape))]
    if array.shape[0] not in (1, frames):
        raise InvalidRecord(f"keypoints has {array.shape[0]} time steps for {frames} frames; pass one for each frame")
    return array


def _split_boxes(name: str, boxes: Any, count: int, frames: Sequence[int | None]) -> Any:
    corners: Any = boxes.get("boxes") if isinstance(boxes, Mapping) else boxes
    if count == 1 and (_depth(corners) < 3 or len(corners) > 1):
        return [boxes]
    if _depth(corners) < 3:
        raise InvalidRecord(f"{name} does not say which of the {count} images each is on; pass a K,4 for each image")
    if isinstance(boxes, Mapping):
        fields = [field for field in ("boxes", "labels", "scores") if boxes.get(field) is not None]
        boxes = [dict(zip(fields, row, strict=True)) for row in zip(*(boxes[it] for it in fields), strict=False)]
    _one_each(name, len(boxes), count, len(frames))
    return boxes


def _in_time(name: str, value: Any, widths: tuple[int, ...], frames: int | None) -> Array:
    """One sample's tracks or boxes as T,rows,columns. `widths` are the numbers of columns that are allowed."""
    array = _NOTHING if value is None else as_array(value)
    if 0 in array.shape:
        return _NOTHING[..., : widths[0]]
    if len(array.shape) not in (1, 2, 3) or array.shape[-1] not in widths:
        form = "x, y and perhaps visibility" if name == "tracks" else "x0, y0, x1, y1, or as box_format says"
        raise InvalidRecord(f"{name} has the shape {array.shape} for one image; its last axis must be {form}")
    array = array[(None,) * (3 - len(array.shape))]
    if frames is not None and array.shape[0] not in (1, frames):
        raise InvalidRecord(f"{name} has {array.shape[0]} time steps for {frames} frames; pass one for each frame")
    return array


def _boxes(name: str, entry: Any, frames: int | None) -> tuple[Array, Array, Any]:
    if not isinstance(entry, Mapping):
        entry = {"boxes": entry}
    elif "boxes" not in entry:
        raise InvalidRecord(f"a mapping in {name} has no 'boxes'; give it 'boxes', and perhaps 'labels' and 'scores'")
    corners = _in_time(name, entry["boxes"], (4,), frames or 1)
    steps, rows, _ = corners.shape
    scores = _NOTHING[..., 0] if entry.get("scores") is None else as_array(entry["scores"])
    scores = scores[(None,) * (2 - len(scores.shape))]
    if scores.shape not in ((1, 0), (1, rows), (steps, rows)):
        raise InvalidRecord(_UNMATCHED.format(rows))
    return corners, scores, later(_labels, entry.get("labels"), rows)


def _labels(labels: Any, rows: int) -> list[int | str]:
    labels = plain(labels)
    labels = [] if labels is None else [labels] if isinstance(labels, str | int) else list(map(plain, labels))
    if len(labels) not in (0, rows):
        raise InvalidRecord(_UNMATCHED.format(rows))
    return [label if type(label) is int and abs(label) < 2**63 else as_text(label) for label in labels]
