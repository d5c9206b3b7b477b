"""A parcel holds one log call's options and arrays: everything but scalars travels as one.

    u32 header length | msgpack header | arrays, each starting at a multiple of 64

The header is `[options, {name: [[dtype, shape, axes, offset], ...]}]`. An array is stored in the order that it had in
memory, so that a channels-last batch is still one straight copy: `shape` is the stored shape, `axes` is the
transposition that restores the caller's (or nil), and `offset` counts from the first array.

Only the client and the render workers look inside a parcel.
"""

import math
import struct
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from rankcast_core.errors import FormatError
from rankcast_core.io.msgpack_io import packer

ALIGNMENT = 64
LENGTH = struct.Struct("<I")
_pack = packer(unicode_errors="replace")

STORED: dict[str, np.dtype[Any]] = {
    name: np.dtype(name)
    for name in (
        *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
        *("float16", "float32", "float64"),
    )
}
"""The dtypes that travel, and how numpy holds their bits."""
STORED["bfloat16"] = np.dtype("int16")


@dataclass(frozen=True)
class Parcel:
    """The arrays are read-only views that may have any strides. bfloat16 has been widened to float32."""

    options: dict[str, Any]
    arrays: dict[str, list[NDArray[Any]]]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def pack_header(options: dict[str, Any], specs: dict[str, list[Any]]) -> bytes:
    """Everything that comes before the first array."""
    body: bytes = _pack((options, specs))
    return (LENGTH.pack(len(body)) + body).ljust(aligned(LENGTH.size + len(body)), b"\0")


def unpack(buffer: memoryview) -> Parcel:
    """Open a parcel without copying it. Raises `FormatError` for any damage."""
    try:
        (length,) = LENGTH.unpack_from(buffer)
        options, specs = msgpack.unpackb(buffer[LENGTH.size : LENGTH.size + length], strict_map_key=False)
        data = buffer[aligned(LENGTH.size + length) :].toreadonly()
        return Parcel(dict(options), {name: [_view(data, *spec) for spec in group] for name, group in specs.items()})
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, struct.error) as error:
        raise FormatError(f"the record is damaged ({error!r})") from error


def _view(data: memoryview, dtype: str, shape: list[int], axes: list[int] | None, offset: int) -> NDArray[Any]:
    if not all(type(n) is int and n >= 0 for n in (offset, *shape)):
        raise ValueError("a size is negative or not an integer")
    array: NDArray[Any] = np.frombuffer(data, STORED[dtype], math.prod(shape), offset).reshape(shape)
    if dtype == "bfloat16":
        wide = array.view(np.uint16).astype(np.uint32)
        wide <<= 16
        array = wide.view(np.float32)
    return array if axes is None else array.transpose(axes)
