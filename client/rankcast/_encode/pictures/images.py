"""A batch of images or clips as a payload: checked and sliced, never converted.

The payload's arrays are `batch`, and its options have a `layouts` entry for each of them. With `frames` set, the arrays
are the frames of one clip. With `planes` set, so many arrays in a row are the planes of one volume.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rankcast._encode import checks
from rankcast._encode.arrays import Array, Payload, as_array, is_tensor
from rankcast._encode.later import Later, later
from rankcast._encode.pictures import axes, marks, volumes
from rankcast._encode.pictures.volumes import Volume
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import pictures

_REMEMBERED_KEYS = 10_000
_DEFAULTS = pictures.Options()._asdict()
_NEWER = ("mean", "std", "origin", "box_format", "box_units", "skeleton", "planes", "target_boxes", "keypoints")
_MARKS = ("tracks", "boxes", "target_boxes", "keypoints")


class Request:
    """One call's batch and options. Nothing is looked at until `encode`, which only a rank that takes part calls."""

    count: int
    """How many samples the caller passed."""
    sizes: list[pictures.Sizes]
    """The sizes of each array that is kept."""
    volumes: Sequence[Volume] = ()
    """Those that are kept, if the samples are volumes."""
    newer = ""
    """An option in use that the first release does not have."""

    def __init__(
        self, value: Any, key: str, layouts: dict[str, str], *, is_gather: bool, is_video: bool = False, **given: Any
    ) -> None:
        """`layouts` has the layout last inferred for each key. `given` are the call's options, under their names."""
        self.value, self.key, self.layouts = value, key, layouts
        self.is_gather, self.is_video, self.given = is_gather, is_video, given

    def encode(self, share: int | None) -> Payload:
        """Keeps the first `share` samples, or with None all of them."""
        given, options = self.given, {}
        for name, default in _DEFAULTS.items():
            if (value := given.get(name)) is not None and value is not default:
                options[name] = later(pictures.check, name, value)
        layout = None if given["layout"] is None else str(given["layout"]).upper()
        mode, video = options.get("mode", "rgb"), self.is_video
        is_list = not hasattr(self.value, "shape") and is_list_of_pictures(self.value)
        if not video and volumes.is_meant(self.value, layout, given.get("planes")):
            arrays = self._cut(
                self.value if is_list and not is_pil(self.value) else [self.value], layout, share, options
            )
        elif is_list:
            arrays, self.sizes, self.count = _from_list(self.value, share, options, layout, video)
        else:
            array = as_array(self.value)
            remembered = self.layouts.get(self.key)
            found, size = axes.settle(array.shape, mode, video, layout, remembered)
            if layout is None and found != remembered and size.samples:
                if len(self.layouts) >= _REMEMBERED_KEYS:
                    self.layouts.clear()
                self.layouts[self.key] = found
            self.count = size.samples
            if share is not None and share < size.samples:
                array, size = _first(array, found, size, share)
            arrays, self.sizes, options["layouts"] = [array], [size], [found]
        if not self.count:
            if not self.is_gather:
                raise InvalidRecord("the batch is empty; log it only when it has an image")
            self.sizes = []
            return Payload({"layouts": []}, {"batch": []})  # so that the gather does not wait for this rank
        full = _DEFAULTS | options
        if Later not in map(type, grid := (full["nrow"], full["padding"], full["scale"])):  # the renderer checks too
            axes.check_grid(tuple(self.sizes), arrays[0].dtype, mode, *grid, video)
        payload = Payload(options, {"batch": arrays})
        if ("mean" in options or "std" in options) and Later not in (type(full["mean"]), type(full["std"])):
            for size in self.sizes:
                pictures.check_normalisation(size.channels, mode, full["mean"], full["std"])
        self._annotate(payload)
        for name in _NEWER:
            if name in payload.arrays or (name in options and options[name] != _DEFAULTS.get(name)):
                self.newer = self.newer or name
        return payload

    def _cut(self, items: Any, layout: str | None, share: int | None, options: dict[str, Any]) -> list[Array]:
        for name in _MARKS:
            if self.given.get(name) is not None:
                raise InvalidRecord(f"{name} cannot be drawn on a volume; log one slice of it as an image")
        self.volumes, self.count = volumes.cut(items, layout, self.given.get("planes"), share)
        planes = [plane for volume in self.volumes for plane in volume.planes()]
        self.sizes = [pictures.measure(array.shape, found, False) for array, found in planes]
        if planes:
            options.update(layouts=[found for _, found in planes], planes=(each := len(self.volumes[0].cuts)))
            if 1 < each < _DEFAULTS["nrow"]:
                options.setdefault("nrow", each)
        self.newer = "volumes"
        return [array for array, _ in planes]

    def _annotate(self, payload: Payload) -> None:
        given, options = self.given, payload.options
        if (captions := given.get("captions")) is not None:
            cuts = [volume.cuts for volume in self.volumes]
            kept = len(cuts) or sum(size.samples for size in self.sizes)
            options["captions"] = later(marks.captions, captions, self.count, kept, cuts)
        if found := {name: given[name] for name in _MARKS if given.get(name) is not None}:
            frames = [size.frames if self.is_video else None for size in self.sizes for _ in range(size.samples)]
            marks.add(payload, self.count, frames, found)
        has_masks, names = given.get("has_masks"), given.get("class_names")
        if names is not None and (has_masks or "boxes" in found or "target_boxes" in found):
            options["class_names"] = later(lambda names: list(marks.names_by_id(names).items()), names)
            self.newer = self.newer if has_masks else "class_names"


def encode_overview(keys: Any, path: Any) -> Payload:
    options = checks.options(path=path)
    if keys is not None:
        options["keys"] = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
        if not options["keys"] or not all(isinstance(key, str) for key in options["keys"]):
            raise InvalidRecord(f"keys={keys!r:.60} is not valid; pass a list of the keys of pictures")
    return Payload(options, {})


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
    mode = options.get("mode", "rgb")
    items = []
    for item in [value] if is_pil(value) else value:
        if is_pil(item):
            array = from_pil(item, keep_palette=mode == "labels")
            layout = "HWC"[: len(array.shape)]
        else:
            array = as_array(item)
            layout = axes.of_item(array.shape, mode, video, given)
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
