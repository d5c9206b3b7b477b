"""Arithmetic on a part's content: a float for one key, and packed float64 for a row of keys."""

import functools
import operator
from array import array
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

from rankcast_core.schema.reductions import Combine

Picker = Callable[[Any], Any]


def paired(combine: Combine, old: Any, new: Any) -> Any:
    """Also for the lists of parcels, which a sum joins."""
    if type(old) is not bytes:
        return combine(old, new)
    return array("d", map(combine, array("d", old), array("d", new))).tobytes()


def each(change: Combine, content: Any, weight: float) -> Any:
    if type(content) is not bytes:
        return change(content, weight)
    return array("d", map(change, array("d", content), repeat(weight))).tobytes()


def packed(content: Any) -> bytes:
    return content if type(content) is bytes else array("d", [content]).tobytes()


def picker(indexes: Sequence[int]) -> Picker:
    """Gives the content of these keys from that of a row."""
    first, count = indexes[0], len(indexes)
    if count == 1:
        return _picker_of_one(first)
    if list(indexes) == list(range(first, first + count)):
        return operator.itemgetter(slice(8 * first, 8 * (first + count)))
    pick = operator.itemgetter(*indexes)
    return lambda row: array("d", pick(array("d", row))).tobytes()


@functools.cache
def _picker_of_one(index: int) -> Picker:
    """Shared, since every route of keys that have parted holds one for each."""
    return lambda row: memoryview(row).cast("d")[index]
