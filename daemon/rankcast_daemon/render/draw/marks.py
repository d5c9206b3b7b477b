"""A picture parcel's tracks, boxes and keypoints, checked. Each function gives an entry for each sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core.protocol.parcel import Parcel
from rankcast_core.schema import pictures
from rankcast_daemon.render.parts import printable

BOX_PREFIXES = {"prediction": "", "target": "target_"}
"""By role: what the names of its arrays and its labels begin with."""
_SURE = 0.5


@dataclass(slots=True)
class Boxes:
    """One sample's boxes of one role. T is 1 if they stand still. Scores are T,K and labels K, or they are empty."""

    given: NDArray[Any]
    """T,K,4, in the call's format and units."""
    corners: NDArray[np.float64]
    """T,K,2,2: x0, y0 and x1, y1 in the sample's own pixels."""
    scores: NDArray[Any]
    labels: Sequence[int | str]
    names: Mapping[int, str]


@dataclass(slots=True)
class Keypoints:
    """Of P people with J joints each."""

    places: NDArray[Any]
    """T,P,J,2."""
    shown: NDArray[np.bool_]
    """T,P,J, as are the others."""
    visible: NDArray[np.bool_]
    joined: NDArray[np.bool_]
    """Whether the skeleton reaches it."""


def class_names(parcel: Parcel) -> dict[int, str]:
    return {int(n): printable(name, pictures.CAPTION_CHARACTERS) for n, name in parcel.options.get("class_names", ())}


def tracks(parcel: Parcel, sizes: Sequence[pictures.Sizes], video: bool) -> list[NDArray[Any] | None]:
    arrays = parcel.arrays["tracks"]
    pictures.check_marks("tracks", [array.shape for array in arrays], [size.frames for size in sizes])
    for array, size in zip(arrays, sizes, strict=False):
        steps, _, fields = array.shape
        if fields not in (2, 3) or (video and steps not in (1, size.frames)):
            raise ValueError(f"tracks of the shape {array.shape}")
    return [array if array.size else None for array in arrays]


def boxes(parcel: Parcel, prefix: str, sizes: Sequence[pictures.Sizes], options: pictures.Options) -> list[Boxes]:
    arrays, named, found = parcel.arrays[f"{prefix}boxes"], class_names(parcel), []
    pictures.check_marks(f"{prefix}boxes", [array.shape for array in arrays], [size.frames for size in sizes])
    marks = arrays, parcel.arrays[f"{prefix}scores"], parcel.options[f"{prefix}box_labels"]
    for size, given, scores, labels in zip(sizes, *marks, strict=True):
        steps, rows, fields = given.shape
        fits = fields == 4 and steps in (1, size.frames) and len(labels) in (0, rows)
        if not fits or scores.shape not in ((1, 0), (1, rows), (steps, rows)):
            raise ValueError(f"boxes of the shape {given.shape}")
        # A segmentation that the first release could draw keeps its bare ids, beside the names of its masks.
        names = named if scores.size or pictures.NEWER_LAYOUTS in parcel.options else {}
        found.append(Boxes(given, _corners(given, size, options), scores, [_label(it, names) for it in labels], names))
    return found


def _corners(given: NDArray[Any], size: pictures.Sizes, options: pictures.Options) -> NDArray[np.float64]:
    corners = given.astype(np.float64).reshape(*given.shape[:2], 2, 2)
    if options.box_format == "cxcywh":
        corners[:, :, 0] -= corners[:, :, 1] / 2
    if options.box_format != "xyxy":
        corners[:, :, 1] += corners[:, :, 0]
    if options.box_units == "relative":
        corners *= size.width, size.height
    return corners


def _label(label: Any, names: Mapping[int, str]) -> int | str:
    """An id that was a float, as YOLO's are, has come as its digits."""
    if type(label) is int:
        return label
    text = printable(label, pictures.CAPTION_CHARACTERS)
    return int(text) if text.isdecimal() and int(text) in names else text


def keypoints(parcel: Parcel, sizes: Sequence[pictures.Sizes], options: pictures.Options) -> list[Keypoints | None]:
    """The third column is COCO's flag (0 absent, 1 hidden, 2 visible) if any is 2, and otherwise a confidence."""
    arrays = parcel.arrays["keypoints"]
    for array, size in zip(arrays, sizes, strict=True):
        if array.ndim != 4 or array.shape[-1] not in (2, 3) or len(array) not in (1, size.frames):
            raise ValueError(f"keypoints of the shape {array.shape}")
    pictures.check_keypoints([array.shape for array in arrays], [size.frames for size in sizes], options.skeleton or ())
    are_flags = any((array[..., 2:] == 2).any() for array in arrays)
    found: list[Keypoints | None] = []
    for array in arrays:
        level = array[..., 2] if array.shape[-1] == 3 else np.full(array.shape[:-1], 2)
        shown = (level > 0) & np.isfinite(array[..., :2]).all(axis=-1)
        joined = shown & (level > _SURE)
        visible = shown & (level > 1) if are_flags else joined
        found.append(Keypoints(array[..., :2], shown, visible, joined) if shown.any() else None)
    return found
