"""Volumes, cut into planes. A plane is a view, so only what is shown is copied, and a GPU is not waited for."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from rankcast._encode.arrays import Array, as_array, is_on_device
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import pictures

_SPACE = "DHW"
_USUAL = {3: "DHW", 4: "CDHW", 5: "NCDHW"}
_PLANE_AXES = {"D": {}, "H": str.maketrans("D", "H"), "W": str.maketrans("DH", "HW")}
"""By the axis that is cut. Of the two that are left, the one that comes first in D,H,W runs down the picture."""


class Volume(NamedTuple):
    """One sample, and where it is cut."""

    array: Array
    layout: str
    cuts: list[tuple[str, int]]
    """Each is an axis and an index along it."""

    @property
    def space(self) -> dict[str, int]:
        """The lengths of D, H and W, in the layout's order."""
        return {axis: length for axis, length in zip(self.layout, self.array.shape, strict=True) if axis in _SPACE}

    def planes(self) -> list[tuple[Array, str]]:
        return [_plane(self.array, self.layout, axis, index) for axis, index in self.cuts]

    def planes_of(self, mask: Any) -> list[Any]:
        """The same cuts through a mask of any size, each as C,H,W. The mask has C first, then this volume's axes."""
        space, found = self.space, []
        layout = "C" + "".join(space)
        for axis, index in self.cuts:
            nearest = (2 * index + 1) * mask.shape[layout.index(axis)] // (2 * space[axis])
            plane, axes = _plane(mask, layout, axis, nearest)
            found.append(plane if axes == "CHW" else plane.swapaxes(1, 2))
        return found


def _plane(value: Any, layout: str, axis: str, index: int) -> tuple[Any, str]:
    return _at(value, layout.index(axis), index), layout.replace(axis, "").translate(_PLANE_AXES[axis])


def _at(value: Any, axis: int, index: int) -> Any:
    return value[(slice(None),) * axis + (index,)]


def is_meant(value: Any, layout: str | None, planes: Any) -> bool:
    """Five axes alone could also be a batch of clips, unless they have one channel and are deeper than a colour."""
    if planes is not None or layout is not None:
        return planes is not None or "D" in (layout or "")
    shape: tuple[int, ...] = getattr(value, "shape", ())
    return len(shape) == 5 and shape[1] == 1 and shape[2] > 4


def cut(items: Any, layout: str | None, planes: Any, share: int | None) -> tuple[list[Volume], int]:
    """The first `share` volumes of these arrays, each one volume or a batch, and how many there are in all."""
    chosen = _chosen(planes)
    volumes: list[Volume] = []
    count = 0
    for array in map(as_array, items):
        axes = _layout(array.shape, layout)
        samples = array.shape[axes.index("N")] if "N" in axes else 1
        kept = samples if share is None else min(samples, share - len(volumes))
        count += samples
        pictures.check_extent(1, 1, (len(volumes) + kept) * len(chosen))
        cuts = [(axis, _inside(axis, index, array.shape[axes.index(axis)])) for axis, index in chosen if kept]
        for index in range(kept):
            one = _at(array, axes.index("N"), index) if "N" in axes else array
            volumes.append(Volume(one, axes.replace("N", ""), cuts))
    return volumes, count


def _layout(shape: tuple[int, ...], given: str | None) -> str:
    layout = _USUAL.get(len(shape), "") if given is None else given
    if len(layout) == len(shape) + 1:  # a list may stand for N
        layout = layout.removeprefix("N")
    if not (len(layout) == len(set(layout)) == len(shape) and set(_SPACE) <= set(layout) <= set("NKCDHW")):
        cure = "name each axis once in layout, D, H and W among them, as in 'NCDHW'"
        raise InvalidRecord(f"the shape {shape} with layout={given!r:.60} is not a volume; {cure}")
    if not all(length for axis, length in zip(layout, shape, strict=True) if axis != "N"):
        raise InvalidRecord(f"its shape {shape} has no pixels; check the slice that made it")
    return layout


def _chosen(planes: Any) -> list[tuple[str, int | None]]:
    """An index of None is the middle."""
    if planes is None or (isinstance(planes, str) and planes == "middle"):
        return [(axis, None) for axis in _SPACE]
    found: list[tuple[str, int | None]] = []
    try:
        for axis, given in planes.items() if isinstance(planes, Mapping) else [("D", planes)]:
            indexes = given if getattr(given, "ndim", hasattr(given, "__len__")) else [given]
            pictures.check_extent(1, 1, len(indexes))
            if is_on_device(given) or any(map(is_on_device, indexes)):
                raise InvalidRecord("planes is on a GPU, and the call needs it to slice; pass planes.tolist()")
            if axis not in _PLANE_AXES:
                raise TypeError
            found += [(axis, operator.index(index)) for index in indexes]
    except TypeError:
        found = []
    if not found:
        cure = "pass 'middle', indexes along D such as [10, 20], or indexes by axis such as {'D': 10, 'W': [4, 8]}"
        raise InvalidRecord(f"planes={planes!r:.60} is not valid; {cure}")
    return found


def _inside(axis: str, index: int | None, length: int) -> int:
    if index is not None and not -length <= index < length:
        raise InvalidRecord(f"planes has {index}, and the volume has {length} along {axis}; pass 0 to {length - 1}")
    return length // 2 if index is None else index % length
