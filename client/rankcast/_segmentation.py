"""The cargo of `segmentation`: that of its images, and arrays `target` and `prediction` with a C,H,W for each."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rankcast import _pictures
from rankcast._annotations import as_text, plain
from rankcast._arrays import Array, Cargo, as_array, is_tensor, plain_tensor
from rankcast_core import pictures
from rankcast_core.errors import InvalidRecord

_COPIED_SCORES = 16 << 20
"""On the CPU a copy is quicker than an argmax, until it would crowd the ring and go to disk."""


def cargo(request: _pictures.Request, masks: Mapping[str, Any], class_names: Any, share: int | None) -> Cargo:
    options, arrays = request.cargo(share)
    if all(value is None for value in masks.values()):
        raise InvalidRecord("it has no masks; pass prediction, target or both")
    if not request.sizes:
        return options, arrays
    for size, array in zip(request.sizes, arrays["batch"], strict=True):
        pictures.check_photograph(
            size, pictures.tiles_per_sample(size.channels, array.dtype, options.get("mode", "rgb"))
        )
    images = [(size.height, size.width) for size in request.sizes for _ in range(size.samples)]
    last = options["layouts"][0].endswith("C")
    for role, value in masks.items():
        if value is not None:
            items = _per_sample(role, value, request.count, len(images))
            large = sum(math.prod(item.shape) for item in items) > _COPIED_SCORES
            arrays[role] = [
                _reduced(_classes_first(role, item, image, last, options.get("num_classes")), large)
                for item, image in zip(items, images, strict=True)
            ]
    if class_names is not None:
        options["class_names"] = list(names_by_id(class_names).items())
    return options, arrays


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


def _viewed(value: Any) -> Any:
    """A tensor or a numpy array."""
    if is_tensor(value):
        return plain_tensor(value)
    if _pictures.is_pil(value):
        return _pictures.from_pil(value, keep_palette=True).data
    array = as_array(value)
    return np.asarray(value) if array.dtype == "bfloat16" else array.data


def _per_sample(role: str, value: Any, count: int, kept: int) -> list[Any]:
    if _pictures.is_pil(value) or not _pictures.is_list_of_pictures(value):
        value = _viewed(value)
        shape = tuple(value.shape)
        if not 2 <= len(shape) <= 4:
            raise InvalidRecord(f"{role} has the shape {shape}; pass class ids N,H,W or scores N,C,H,W")
        if len(shape) == 2 or (len(shape) == 3 and count == 1):
            value = value[None]
    if len(value) not in (count, kept):
        raise InvalidRecord(f"{role} has {len(value)} masks for {count} images; pass one for each image")
    return [_viewed(value[index]) for index in range(kept)]


def _classes_first(role: str, mask: Any, image: tuple[int, int], last: bool, classes: int | None) -> Any:
    """The class axis is where the images' channels are, unless the image's size or `num_classes` says otherwise."""
    shape = tuple(mask.shape)
    if len(shape) not in (2, 3) or 0 in shape:
        raise InvalidRecord(f"{role} has the shape {shape} for one image; pass class ids H,W or scores C,H,W")
    if len(shape) == 2:
        return mask[None]
    for if_first, if_last in (
        (shape[1:] == image, shape[:2] == image),
        (shape[0] == classes, shape[2] == classes),
        (shape[0] == 1, shape[2] == 1),
    ):
        if if_first != if_last:
            last = if_last
            break
    return mask.swapaxes(0, 2).swapaxes(1, 2) if last else mask


def _reduced(mask: Any, large: bool) -> Array:
    array = as_array(mask)
    if len(mask) == 1 or not (large or array.on_device):
        return array
    return as_array((best_class(mask) if is_tensor(mask) else pictures.best_class(mask))[None])


def best_class(scores: Any) -> Any:
    """`pictures.best_class` for a tensor, on its own device and without waiting for it."""
    torch = sys.modules["torch"]
    if scores.is_floating_point() and scores.element_size() == 1:
        scores = scores.float()
    best, ids = scores.max(dim=0)
    if scores.is_floating_point():
        return ids.to(torch.int32).masked_fill(best.isnan(), pictures.NAN_CLASS)
    return ids.to(torch.int32).masked_fill(best < 0, -1)
