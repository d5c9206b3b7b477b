"""A segmentation parcel's ids, scores and one-hots, as class ids."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core.schema import pictures
from rankcast_core.schema.pictures import NAN_CLASS

IGNORED = -1


def class_ids(masks: Sequence[NDArray[Any]], options: pictures.Options) -> list[NDArray[np.int64]]:
    """Each mask is C,H,W. The ids are `IGNORED`, `NAN_CLASS` or a class."""
    if not all(mask.ndim == 3 and mask.size for mask in masks):
        raise ValueError("masks are not classes by height by width")
    binary = [mask for mask in masks if len(mask) == 1 and mask.dtype.kind == "f"]
    threshold = options.threshold
    if threshold is None:
        is_logit = any((((mask < 0) | (mask > 1)) & ~_is(mask, options.ignore_index)).any() for mask in binary)
        threshold = 0 if is_logit else 0.5
    return [_ids(mask, threshold, options.ignore_index) for mask in masks]


def looks_like_ids(mask: NDArray[Any], ignore_index: int | None) -> bool:
    """Whether one float channel holds more whole numbers than a binary mask would."""
    if mask.dtype.kind != "f" or len(mask) != 1 or not (mask == np.rint(mask)).all():
        return False
    return bool(mask.min() >= 0 and len(np.unique(mask[~_is(mask, ignore_index)])) > 2)


def _is(values: NDArray[Any], number: int | None) -> NDArray[np.bool_]:
    return np.zeros(values.shape, bool) if number is None else np.asarray(values == number)


def _ids(mask: NDArray[Any], threshold: float, ignore_index: int | None) -> NDArray[np.int64]:
    if len(mask) > 1:
        ids = pictures.best_class(mask).astype(np.int64)
    elif mask.dtype.kind == "f":
        ids = (mask[0] > np.float64(threshold)).astype(np.int64)
        ids[np.isnan(mask[0])] = NAN_CLASS
        ids[_is(mask[0], ignore_index)] = IGNORED
    else:
        ids = mask[0].astype(np.int64)
    ids[_is(ids, ignore_index) | ((ids < 0) & (ids != NAN_CLASS))] = IGNORED
    return ids
