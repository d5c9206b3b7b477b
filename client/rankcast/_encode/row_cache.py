"""The quick path for `scalars`: a mapping with the same keys as before needs only its values packed."""

import functools
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from rankcast._encode.arrays import Array
from rankcast._process import device
from rankcast_core.protocol import key_lists, parcel

NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.float16, np.int64, np.int32})
_are_numbers = NUMBERS.issuperset


class RowForm(NamedTuple):
    """Of a mapping whose every item was one number under one key."""

    keys: tuple[str, ...]
    packed_keys: bytes
    pack_values: Any

    @classmethod
    def of(cls, keys: tuple[str, ...]) -> "RowForm":
        return cls(keys, key_lists.of(keys).packed, struct.Struct(f"<{len(keys)}d").pack)


def numbers(values: Any, tensor_type: Any) -> Iterable[Any] | None:
    """None unless each is a number or a plain CPU tensor. Reading them raises if a tensor is not one real number."""
    types = set(map(type, values))
    if _are_numbers(types):
        return values  # type: ignore[no-any-return]
    types.discard(tensor_type)
    if tensor_type and device.test_of_use()() and not all(it.is_cpu for it in values if type(it) is tensor_type):
        return None
    if not types and _are_safe(values, tensor_type):
        return map(tensor_type.item, values)
    return [item(value) if type(value) is tensor_type else value for value in values] if _are_numbers(types) else None


def device_numbers(values: Any, tensor_type: Any) -> list[Any] | None:
    """The values with an `Array` for each tensor. None unless those are plain, have no axes and are on a device."""
    tensors = [value for value in values if type(value) is tensor_type]
    if not (tensors and _are_numbers(set(map(type, values)) - {tensor_type})):
        return None
    if any(it.ndim or it.is_cpu for it in tensors) or not all(map(tensor_type.data_ptr, tensors)):
        return None
    if not _are_safe(tensors, tensor_type):
        return None
    return [Array(it, _dtype_name(it.dtype)) if type(it) is tensor_type else float(it) for it in values]


@functools.cache
def _dtype_name(dtype: Any) -> str:
    if (name := str(dtype).removeprefix("torch.")) not in parcel.STORED:
        raise ValueError("it needs the general path")
    return name


def _are_safe(tensors: Any, tensor_type: Any) -> bool:
    """Whether `item`'s check is needless: none is a view, or all lie in the last one's memory, as after `unbind`."""
    last = next(reversed(tensors))
    if not last.storage_offset():
        return not any(map(tensor_type.storage_offset, tensors))
    storage, addresses = last.untyped_storage(), sorted(map(tensor_type.data_ptr, tensors))
    return bool(addresses[0] - (start := storage.data_ptr()) >= 0 and addresses[-1] - start < storage.nbytes())


def item(tensor: Any) -> Any:
    """torch raises for a tensor that has no memory at all, but crashes on a view past the end of what is left."""
    if not tensor.is_cpu:
        raise RuntimeError("reading it would wait")
    if (offset := tensor.storage_offset()) and offset * tensor.element_size() >= tensor.untyped_storage().nbytes():
        raise RuntimeError("its memory has been freed")
    return tensor.item()
