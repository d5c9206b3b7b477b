"""A picture parcel, checked and cut into samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core import limits, pictures
from rankcast_core.errors import InvalidRecord
from rankcast_core.parcel import Parcel
from rankcast_daemon.render.parts import printable


@dataclass(slots=True)
class Boxes:
    corners: NDArray[Any]
    """T,K,4, where T is 1 if they stand still."""
    scores: NDArray[Any]
    """T,K, or empty."""
    labels: Sequence[int | str]
    """K, or empty."""


@dataclass(slots=True)
class Sample:
    """One image or clip."""

    values: NDArray[Any]
    """K,T,H,W,C, in any memory order."""
    sizes: pictures.Sizes
    options: pictures.Options
    tiles: int
    """1, or one for each channel."""
    caption: str = ""
    tracks: NDArray[Any] | None = None
    """T,S,2 or T,S,3."""
    boxes: Boxes | None = None
    masks: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    """A segmentation's class ids by role."""

    @property
    def has_alpha(self) -> bool:
        return self.tiles == 1 and self.sizes.channels == 4


def read(parcel: Parcel, video: bool = False) -> list[Sample]:
    options = pictures.Options.read(parcel.options)
    arrays = parcel.arrays["batch"]
    if parcel.options.get("frames"):
        if sum(frame.size for frame in arrays) > 4 * limits.PICTURE_PIXELS:
            raise InvalidRecord("its frames are past the limit of 256 megapixels; log fewer or smaller ones")
        arrays = [np.stack(arrays)]
    samples: list[Sample] = []
    for array, layout in zip(arrays, parcel.options["layouts"], strict=True):
        sizes = pictures.measure(array.shape, layout, video)
        if not sizes.samples:
            continue
        tiles = pictures.tiles_per_sample(sizes.channels, array.dtype.name, options.mode)
        pictures.check_extent(1, 1, len(samples) + sizes.samples)
        values = array.transpose([layout.index(axis) for axis in pictures.AXES if axis in layout])
        values = values[tuple(slice(None) if axis in layout else None for axis in pictures.AXES)]
        samples += [Sample(one, sizes, options, tiles) for one in values]
    _annotate(samples, parcel, video)
    return samples


def _annotate(samples: list[Sample], parcel: Parcel, video: bool) -> None:
    for name in parcel.arrays.keys() & {"tracks", "boxes"}:
        pictures.check_marks(name, [array.shape for array in parcel.arrays[name]], [s.sizes.frames for s in samples])
    for sample, caption in zip(samples, parcel.options.get("captions", ()), strict=False):
        sample.caption = printable(caption, pictures.CAPTION_CHARACTERS)
    for sample, tracks in zip(samples, parcel.arrays.get("tracks", ()), strict=False):
        steps, _, fields = tracks.shape
        if fields not in (2, 3) or (video and steps not in (1, sample.sizes.frames)):
            raise ValueError(f"tracks of the shape {tracks.shape}")
        sample.tracks = tracks if tracks.size else None
    if "boxes" in parcel.arrays:
        entries = zip(
            samples, parcel.arrays["boxes"], parcel.arrays["scores"], parcel.options["box_labels"], strict=True
        )
        for sample, corners, scores, labels in entries:
            steps, rows, fields = corners.shape
            fits = fields == 4 and steps in (1, sample.sizes.frames) and len(labels) in (0, rows)
            if not fits or scores.shape not in ((1, 0), (1, rows), (steps, rows)):
                raise ValueError(f"boxes of the shape {corners.shape}")
            labels = [name if type(name) is int else printable(name, pictures.CAPTION_CHARACTERS) for name in labels]  # noqa: PLW2901
            sample.boxes = Boxes(corners, scores, labels) if rows else None
