"""A batch of images or clips as cargo: checked and sliced, never converted.

The cargo's arrays are `batch`, and its options have a `layouts` entry for each of them. With `frames` set, the arrays
are the frames of one clip.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from rankcast import _annotations, _layout
from rankcast._arrays import Array, Cargo, as_array, is_tensor
from rankcast._types import Ranks
from rankcast_core import pictures
from rankcast_core.errors import InvalidRecord

_DEFAULTS = pictures.Options()
_NAMES = _DEFAULTS._fields


class Request:
    """One call's batch and options. Nothing is looked at until `cargo`, which only a rank that takes part calls."""

    __slots__ = ("count", "given", "key", "layout", "layouts", "notes", "ranks", "sizes", "value", "video")

    count: int
    """How many samples the caller passed."""
    sizes: list[pictures.Sizes]
    """Of each array that is kept."""

    def __init__(
        self,
        value: Any,
        given: tuple[Any, ...],
        layout: Any,
        notes: tuple[Any, Any, Any],
        video: bool,
        ranks: Ranks,
        key: str,
        layouts: dict[str, str],
    ) -> None:
        """`given` are options in the order of `pictures.Options`, and `notes` the captions, tracks and boxes."""
        self.value, self.given, self.layout, self.notes = value, given, layout, notes
        self.video, self.ranks, self.key, self.layouts = video, ranks, key, layouts

    def cargo(self, share: int | None) -> Cargo:
        options = {}
        for name, value, default in zip(_NAMES, self.given, _DEFAULTS, strict=False):
            if value is not default and value is not None:
                options[name] = pictures.check(name, value)
        layout = None if self.layout is None else str(self.layout).upper()
        mode, video = options.get("mode", "rgb"), self.video
        if not hasattr(self.value, "shape") and is_list_of_pictures(self.value):
            arrays, self.sizes, self.count = _from_list(self.value, share, options, layout, video)
        else:
            array = as_array(self.value)
            remembered = self.layouts.get(self.key)
            found, size = _layout.settle(array.shape, mode, video, layout, remembered)
            if layout is None and found != remembered and size.samples:
                _layout.remember(self.layouts, self.key, found)
            self.count = size.samples
            if share is not None and share < size.samples:
                array, size = _first(array, found, size, share)
            arrays, self.sizes, options["layouts"] = [array], [size], [found]
        if not self.count:
            if isinstance(self.ranks, int):
                raise InvalidRecord("the batch is empty; log it only when it has an image")
            self.sizes = []
            return {"layouts": []}, {"batch": []}  # so that the gather does not wait for this rank
        get = options.get
        _layout.check_grid(tuple(self.sizes), arrays[0].dtype, mode, get("nrow"), get("padding"), get("scale"), video)
        cargo: Cargo = options, {"batch": arrays}
        captions, tracks, boxes = self.notes
        if captions is not None or tracks is not None or boxes is not None:
            frames = [size.frames if video else None for size in self.sizes for _ in range(size.samples)]
            _annotations.add(cargo, self.count, frames, captions, tracks, boxes)
        return cargo


def overview(keys: Any, path: Any) -> Cargo:
    options = {} if path is None else {"path": pictures.check("path", path)}
    if keys is not None:
        options["keys"] = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
        if not options["keys"] or not all(isinstance(key, str) for key in options["keys"]):
            raise InvalidRecord(f"keys={keys!r:.60} is not valid; pass a list of the keys of pictures")
    return options, {}


def is_pil(value: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def is_list_of_pictures(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return is_pil(value)
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if isinstance(value, np.ndarray) or is_tensor(value):
        return bool(value.ndim >= 2)
    return is_pil(value) or isinstance(value, list | tuple)


def _first(array: Array, layout: str, size: pictures.Sizes, count: int) -> tuple[Array, pictures.Sizes]:
    return array[(slice(None),) * layout.index("N") + (slice(count),)], size._replace(samples=count)


def _from_list(
    value: Any, share: int | None, options: dict[str, Any], given: str | None, video: bool
) -> tuple[list[Array], list[pictures.Sizes], int]:
    mode = options.get("mode", _DEFAULTS.mode)
    items = []
    for item in [value] if is_pil(value) else value:
        if is_pil(item):
            array = from_pil(item, keep_palette=mode == "labels")
            layout = "HWC"[: len(array.shape)]
        else:
            array = as_array(item)
            layout = _layout.of_item(array.shape, mode, video, given)
        items.append((array, layout, pictures.measure(array.shape, layout, video)))
    if video and items and not any("T" in layout or "N" in layout for _, layout, _ in items):
        if len({(array.shape, array.dtype, layout) for array, layout, _ in items}) > 1:
            raise InvalidRecord("its frames differ in shape or dtype; resize them to one size")
        options.update(layouts=["T" + items[0][1]], frames=True)
        return [array for array, _, _ in items], [items[0][2]._replace(frames=len(items))], 1
    count = sum(size.samples for _, _, size in items)
    room = share or count
    arrays, sizes, options["layouts"] = [], [], []
    for whole, layout, whole_size in items:
        if room and whole_size.samples:
            array, size = _first(whole, layout, whole_size, room) if whole_size.samples > room else (whole, whole_size)
            room -= size.samples
            arrays.append(array)
            sizes.append(size)
            options["layouts"].append(layout)
    return arrays, sizes, count


def from_pil(image: Any, keep_palette: bool) -> Array:
    """H,W or H,W,C. A palette image is its colours, or with `keep_palette` its class ids."""
    as_it_is = ("L", "RGB", "RGBA", "F", "1", "P") if keep_palette else ("L", "RGB", "RGBA", "F", "1")
    if image.mode not in as_it_is and not image.mode.startswith("I"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return as_array(np.asarray(image))
