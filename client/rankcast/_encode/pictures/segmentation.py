"""The payload of `segmentation`: that of its images, and arrays `target` and `prediction` with a C,H,W for each."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from rankcast._encode.arrays import Array, Payload, as_array, is_tensor, plain_tensor
from rankcast._encode.pictures.images import Request, from_pil, is_list_of_pictures, is_pil
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import pictures

_COPIED_SCORES = 16 << 20
"""Up to this many CPU scores are copied whole, which is quicker than an argmax. More would crowd the ring."""


def encode_segmentation(request: Request, masks: Mapping[str, Any], share: int | None) -> Payload:
    options, arrays = payload = request.encode(share)
    if all(value is None for value in masks.values()):
        raise InvalidRecord("it has no masks; pass prediction, target or both")
    if not request.sizes:
        return payload
    for size, array in zip(request.sizes, arrays["batch"], strict=True):
        pictures.check_photograph(
            size, pictures.tiles_per_sample(size.channels, array.dtype, options.get("mode", "rgb"))
        )
    for role, value in masks.items():
        if value is not None:
            items = _per_image(role, value, request, options)
            large = sum(math.prod(item.shape) for item in items) > _COPIED_SCORES
            arrays[role] = [_reduced(item, large) for item in items]
    return payload


def _per_image(role: str, value: Any, request: Request, options: Mapping[str, Any]) -> list[Any]:
    """A C,H,W for each image, or for each plane of each volume."""
    last, classes = options["layouts"][0].endswith("C"), options.get("num_classes")
    if volumes := request.volumes:
        return [
            plane
            for item, volume in zip(
                _per_sample(role, value, request.count, len(volumes), "D,H,W"), volumes, strict=True
            )
            for plane in volume.planes_of(_classes_first(role, item, tuple(volume.space.values()), last, classes))
        ]
    images = [(size.height, size.width) for size in request.sizes for _ in range(size.samples)]
    items = _per_sample(role, value, request.count, len(images), "H,W")
    return [_classes_first(role, item, image, last, classes) for item, image in zip(items, images, strict=True)]


def _viewed(value: Any) -> Any:
    """A tensor or a numpy array."""
    if is_tensor(value):
        return plain_tensor(value)
    if is_pil(value):
        return from_pil(value, keep_palette=True).data
    array = as_array(value)
    return np.asarray(value) if array.dtype == "bfloat16" else array.data


def _per_sample(role: str, value: Any, count: int, kept: int, space: str) -> list[Any]:
    if is_pil(value) or not is_list_of_pictures(value):
        value = _viewed(value)
        more = len(shape := tuple(value.shape)) - len(space.split(","))
        if not 0 <= more <= 2:
            raise InvalidRecord(f"{role} has the shape {shape}; pass class ids N,{space} or scores N,C,{space}")
        if more == 0 or (more == 1 and count == 1):
            value = value[None]
    if len(value) not in (count, kept):
        raise InvalidRecord(f"{role} has {len(value)} masks for {count} images; pass one for each image")
    return [_viewed(value[index]) for index in range(kept)]


def _classes_first(role: str, mask: Any, image: tuple[int, ...], last: bool, classes: int | None) -> Any:
    """The class axis is where the images' channels are, unless the image's size or `num_classes` says otherwise."""
    shape = tuple(mask.shape)
    if len(shape) - len(image) not in (0, 1) or 0 in shape:
        space = "H,W" if len(image) == 2 else "D,H,W"
        raise InvalidRecord(f"{role} has the shape {shape} for one image; pass class ids {space} or scores C,{space}")
    if len(shape) == len(image):
        return mask[None]
    for if_first, if_last in (
        (shape[1:] == image, shape[:-1] == image),
        (shape[0] == classes, shape[-1] == classes),
        (shape[0] == 1, shape[-1] == 1),
    ):
        if if_first != if_last:
            last = if_last
            break
    return (mask.movedim(-1, 0) if is_tensor(mask) else np.moveaxis(mask, -1, 0)) if last else mask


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
