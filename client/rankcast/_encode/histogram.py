"""The payload of `histogram`: the arrays `values`, which the renderer pools and counts, or `counts` and `edges`."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rankcast._encode import checks
from rankcast._encode.arrays import Array, Payload, as_array, is_on_device, is_tensor
from rankcast._encode.later import Later
from rankcast._encode.sharded import Callers, Spread, dtensor_type, is_dtensor, is_sharded
from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema.pictures import BINS, DEFAULT_BINS

_NOTHING = Array(np.empty(0, np.float32), "float32")
"""Sent in place of a copy, so that the point does not wait for this rank."""
WHOLE_TYPES: set[type] = {np.ndarray}
"""Types of array that have been seen to be no DTensor, so that a skipped call need not look at them again."""


def find_shards(values: Any) -> tuple[Any, bool]:
    """The values, still unread, and whether a sharded DTensor is among them. Ranks that log nothing run this too."""
    if type(values) is not list and is_tensor(values) and not is_dtensor(values):
        WHOLE_TYPES.add(type(values))
    if (kind := dtensor_type()) is None:
        return values, False
    if isinstance(values, Iterator):
        # Making its items may be work, so only the first is made.
        first = next((item for item in values if item is not None), None)
        return itertools.chain([first], values), is_sharded(first)
    return values, _has_shards(values, kind, 0)


def _has_shards(values: Any, kind: type, depth: int) -> bool:
    if hasattr(values, "shape") or not hasattr(values, "__len__") or isinstance(values, str | bytes):
        return is_sharded(values)
    if isinstance(values, Mapping):
        return depth < limits.NESTING and any(_has_shards(item, kind, depth + 1) for item in values.values())
    return _are_arrays(values) and kind in map(type, values) and any(map(is_sharded, values))


def _are_arrays(values: Any) -> bool:
    return any(
        value is None or is_tensor(value) or isinstance(value, np.ndarray) for value in itertools.islice(values, 1)
    )


def named(key: str, mapping: Mapping[Any, Any], depth: int = 1) -> Iterator[tuple[str, Any]]:
    """A mapping's values under `key/name`. Raises `InvalidRecord`."""
    if depth > limits.NESTING:
        raise InvalidRecord(f"it is nested past the limit of {limits.NESTING}, or contains itself; flatten it")
    for name, item in mapping.items():
        if isinstance(item, Mapping):
            yield from named(f"{key}/{name}", item, depth + 1)
        elif item is not None:
            yield f"{key}/{name}", item


def encode_histogram(
    values: Any, bins: Any, rank: int, world_size: int, ranks: Any, is_chosen: bool, _share: int | None
) -> Payload | Later:
    """`is_chosen` is false if the user left `ranks` out, and so means the model's values, each of them once."""
    options = {} if bins is DEFAULT_BINS else checks.options(bins=bins)
    items = [values]
    if not hasattr(values, "shape") and hasattr(values, "__iter__") and not isinstance(values, str | bytes):
        items = [list(values)]
        if isinstance(values, tuple | list) and _may_be_binned(values):
            if any(map(is_on_device, values)):  # only its values can tell
                return Later(encode_histogram, values, bins, rank, world_size, ranks, is_chosen, None)
            if binned := _binned(values):
                return Payload({}, binned)
        if _are_arrays(items[0]):
            items = [item for item in items[0] if item is not None]
    arrays = []
    for item in items:
        array = as_array(item)
        if is_dtensor(item):
            if not is_chosen and ranks == 0 and is_sharded(item):
                raise InvalidRecord("it is an iterator in which sharded tensors follow others; pass a list")
            spread = Spread(item)
            is_copy = not spread.is_here or spread.is_copy(Callers(rank, world_size, checks.ranks(ranks, world_size)))
        else:
            is_copy = rank != 0 and not is_chosen
        arrays.append(_NOTHING if is_copy else array)
    return Payload(options, {"values": arrays})


def _may_be_binned(pair: Any) -> bool:
    if len(pair) != 2 or not all(getattr(item, "ndim", isinstance(item, list | tuple)) == 1 for item in pair):
        return False
    return not any(map(is_dtensor, pair)) and 0 < len(pair[0]) == len(pair[1]) - 1


def _binned(pair: Any) -> dict[str, list[Array]] | None:
    """The arrays of what `np.histogram` or `torch.histogram` returns, or None if this is no such pair."""
    counts, edges = (np.array(item.tolist() if is_tensor(item) else item, np.float64) for item in pair)
    if not ((counts >= 0).all() and (edges[1:] > edges[:-1]).all()):
        return None
    if not ((counts == np.rint(counts)) & (counts < 2**53)).all():
        raise InvalidRecord(
            "it is a pair of counts and edges whose counts are not whole; leave out density and weights"
        )
    if len(counts) > BINS or not np.isfinite(edges).all():
        raise InvalidRecord(f"it is a pair of counts and edges; give finite edges, and at most {BINS} bins")
    return {"counts": [as_array(counts.astype(np.int64))], "edges": [as_array(edges)]}
