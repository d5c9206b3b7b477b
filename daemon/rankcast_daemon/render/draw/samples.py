"""A picture parcel, checked and cut into samples."""

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol.parcel import Parcel
from rankcast_core.schema import pictures
from rankcast_daemon.render.draw import marks
from rankcast_daemon.render.parts import printable


@dataclass(slots=True)
class Sample:
    """One image, clip or plane of a volume."""

    values: NDArray[Any]
    """K,T,H,W,C, in any memory order."""
    sizes: pictures.Sizes
    options: pictures.Options
    tiles: int
    """1, or one for each channel."""
    caption: str = ""
    tracks: NDArray[Any] | None = None
    """T,S,2 or T,S,3."""
    boxes: dict[str, marks.Boxes] = field(default_factory=dict)
    """By role."""
    keypoints: marks.Keypoints | None = None
    masks: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    """A segmentation's class ids by role."""
    rank: int = 0
    plane: int = 0
    """Its place among the planes of its volume, which follow each other."""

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
    layouts = parcel.options[pictures.NEWER_LAYOUTS if pictures.NEWER_LAYOUTS in parcel.options else "layouts"]
    for array, layout in zip(arrays, layouts, strict=True):
        sizes = pictures.measure(array.shape, layout, video)
        if not sizes.samples:
            continue
        tiles = pictures.tiles_per_sample(sizes.channels, array.dtype.name, options.mode)
        pictures.check_extent(1, 1, len(samples) + sizes.samples)
        values = array.transpose([layout.index(axis) for axis in pictures.AXES if axis in layout])
        values = values[tuple(slice(None) if axis in layout else None for axis in pictures.AXES)]
        pictures.check_normalisation(sizes.channels, options.mode, options.mean, options.std)
        samples += [Sample(_restored(one, options), sizes, options, tiles) for one in values]
    if "planes" in parcel.options:
        for index, sample in enumerate(samples):
            sample.plane = index % operator.index(parcel.options["planes"])
    _annotate(samples, parcel, video)
    return samples


def _restored(values: NDArray[Any], options: pictures.Options) -> NDArray[Any]:
    """As they were before they were normalised. Integers never were, and nor was an opacity that has no figure."""
    if (options.mean is None and options.std is None) or values.dtype.kind != "f":
        return values
    restored = values.astype(np.promote_types(values.dtype, np.float32))
    for numbers, undo in (options.std, np.multiply), (options.mean, np.add):
        if numbers is not None:
            colours = 3 if (options.mode, values.shape[-1]) == ("rgba", 4) else None
            channels = restored[..., : len(numbers) if len(numbers) > 1 else colours]
            undo(channels, np.array(numbers, restored.dtype), out=channels)
    return restored


def _annotate(samples: list[Sample], parcel: Parcel, video: bool) -> None:
    if not samples:
        return
    sizes, options = [sample.sizes for sample in samples], samples[0].options
    for sample, caption in zip(samples, parcel.options.get("captions", ()), strict=False):
        sample.caption = printable(caption, pictures.CAPTION_CHARACTERS)
    if "tracks" in parcel.arrays:
        for sample, tracks in zip(samples, marks.tracks(parcel, sizes, video), strict=False):
            sample.tracks = tracks
    if "keypoints" in parcel.arrays:
        for sample, people in zip(samples, marks.keypoints(parcel, sizes, options), strict=True):
            sample.keypoints = people
    for role, prefix in marks.BOX_PREFIXES.items():
        if f"{prefix}boxes" in parcel.arrays:
            for sample, boxes in zip(samples, marks.boxes(parcel, prefix, sizes, options), strict=True):
                sample.boxes[role] = boxes
