"""The quick path for a call that is just like the key's last one, as nearly all in a training loop are.

Python runs slowly right after a training step or a large copy, with the CPU's caches cold. So when a CPU tensor has
the same form and options as last time, its checks and its header are reused, and only the bytes are copied.
"""

from __future__ import annotations

import ctypes
from typing import Any

from rankcast._encode.arrays import ParcelLayout, is_plain_on_cpu
from rankcast_core.protocol import parcel

_IMMUTABLE = frozenset({str, int, float, bool, type(None)})
_Values = tuple[Any, ...]


class CachedLayout:
    """How the last call's parcel was made from its tensor."""

    __slots__ = ("form", "header", "item_size", "kind", "length", "options", "route", "size")

    def __init__(self, tensor: Any, options: _Values, route: _Values, layout: ParcelLayout) -> None:
        self.kind, self.form = type(tensor), (tensor.shape, tensor.stride(), tensor.dtype, True, False)
        self.options, self.item_size = options, tensor.element_size()
        self.route = route
        """The record's key, kind and ranks."""
        self.header, self.size, self.length = layout.header, layout.size, layout.copies[0][2]

    @classmethod
    def of(cls, tensor: Any, options: _Values, route: _Values, layout: ParcelLayout) -> CachedLayout | None:
        """None unless the parcel is one stretch of the tensor's memory, from its start."""
        if len(layout.copies) != 1 or not is_plain_on_cpu(tensor) or not _is_immutable(options):
            return None
        data = layout.copies[0][0]
        if not data.flags.c_contiguous or data.ctypes.data != tensor.data_ptr():
            return None
        return cls(tensor, options, route, layout)

    def apply(self, tensor: Any, options: _Values) -> CachedParcel | None:
        """None unless the call is like the cached one, and the tensor's memory is still there."""
        try:
            if (
                type(tensor) is self.kind
                and (tensor.shape, tensor.stride(), tensor.dtype, tensor.is_cpu, tensor.is_neg()) == self.form
                and options == self.options
                and tensor.storage_offset() * self.item_size + self.length <= tensor.untyped_storage().nbytes()
                and (address := tensor.data_ptr())
            ):
                return CachedParcel(self, address)
        except (RuntimeError, ValueError, TypeError):
            pass  # the general path says what is wrong
        return None


class CachedParcel:
    """A `ParcelSource` for a repeated call. The caller keeps the tensor alive."""

    __slots__ = ("_address", "_cached", "size")

    def __init__(self, cached: CachedLayout, address: int) -> None:
        self._cached, self._address, self.size = cached, address, cached.size

    def copy_into(self, target: memoryview) -> None:
        header = self._cached.header
        target[: len(header)] = header
        ctypes.memmove(ctypes.byref(ctypes.c_char.from_buffer(target), len(header)), self._address, self._cached.length)

    def pieces(self) -> tuple[Any, ...]:
        length = self._cached.length
        content = (ctypes.c_char * length).from_address(self._address)
        return self._cached.header, content, bytes(parcel.aligned(length) - length)


def _is_immutable(value: Any) -> bool:
    return all(map(_is_immutable, value)) if type(value) is tuple else type(value) in _IMMUTABLE
