"""Users' tensors as plain memory, and the one copy that a log call makes.

torch is never imported here: a value can only be a tensor if the caller has imported it.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rankcast._encode.sharded import is_dtensor
from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol import parcel

_NAMES = {stored: name for name, stored in parcel.STORED.items() if name != "bfloat16"}
_COMPLEX = "it holds complex numbers; log its abs() or its real part"


class Array:
    """A view of the caller's value. `data` is a numpy array, or a detached torch tensor if it is not on the CPU.

    `dtype` is a name in `parcel.STORED`. For bfloat16, a numpy `data` holds the raw bits as int16.
    """

    __slots__ = ("data", "dtype", "shape")

    def __init__(self, data: Any, dtype: str) -> None:
        self.data = data
        self.dtype = dtype
        self.shape: tuple[int, ...] = tuple(data.shape)

    def __getitem__(self, index: Any) -> Array:
        return Array(self.data[index], self.dtype)

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * parcel.STORED[self.dtype].itemsize

    def number(self) -> float:
        """Its one value, once it is on the host."""
        return float((self.data.astype(np.int32) << 16).view(np.float32) if self.dtype == "bfloat16" else self.data)

    @property
    def on_device(self) -> bool:
        return not isinstance(self.data, (np.ndarray, np.generic))


class Payload(NamedTuple):
    """What an encoder makes of a call, and what the kind's renderer is given."""

    options: dict[str, Any]
    """Plain msgpack data."""
    arrays: dict[str, list[Array]]


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_on_device(value: Any) -> bool:
    return is_tensor(value) and not (value.is_cpu or value.is_meta)


def as_array(value: Any) -> Array:
    """View a tensor, an array or nested numbers. Ordinary dense values are not copied."""
    if type(value) is not np.ndarray:
        if is_tensor(value):
            return _from_tensor(value)
        if isinstance(value, list | tuple) and value and is_tensor(value[0]):
            return _from_tensor(_stack(value))
        try:
            value = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InvalidRecord(f"it is not one rectangular array ({error}); pass a tensor or an array") from error
    name = _NAMES.get(value.dtype)
    if name is not None:
        return Array(value, name)
    if value.dtype.name == "bfloat16":
        return Array(value.view(np.int16), "bfloat16")
    if value.dtype.kind in "iuf":
        name = value.dtype.name if value.dtype.name in parcel.STORED else "float64"
        return Array(value.astype(name), name)
    if value.dtype.kind == "c":
        raise InvalidRecord(_COMPLEX)
    found = type(value.flat[0]).__name__ if value.size else value.dtype.name
    raise InvalidRecord(f"it holds {found}, not numbers; pass a tensor or an array of numbers")


def _stack(tensors: Any) -> Any:
    try:
        return sys.modules["torch"].stack([plain_tensor(tensor) for tensor in tensors])
    except (RuntimeError, AttributeError) as error:
        raise InvalidRecord(f"its items do not stack ({error}); pass one tensor") from error


def is_plain_on_cpu(value: Any) -> bool:
    """Whether this is an ordinary tensor whose memory holds its values as they are."""
    torch = sys.modules.get("torch")
    return bool(
        torch is not None
        and type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.is_cpu
        and value.layout is torch.strided
        and not (value.is_neg() or value.is_nested or value.is_quantized)
    )


class _Memory:
    """Lets numpy view a CPU tensor. After `Tensor.numpy()` the storage can never be resized, which breaks FSDP."""

    def __init__(self, tensor: Any, dtype: np.dtype[Any]) -> None:
        self._tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape),
            "typestr": dtype.str,
            "strides": tuple(stride * dtype.itemsize for stride in tensor.stride()),
            "data": (tensor.data_ptr(), True),
        }


def _from_tensor(tensor: Any) -> Array:
    if not is_plain_on_cpu(tensor) or tensor.is_complex():
        tensor = plain_tensor(tensor)
    else:
        _check_memory(tensor)
    name = str(tensor.dtype).removeprefix("torch.")
    if name not in parcel.STORED:
        tensor, name = tensor.detach().float(), "float32"  # the 8-bit floats
    if not tensor.numel():
        return Array(np.empty(tensor.shape, parcel.STORED[name]), name)
    if not tensor.is_cpu:
        return Array(tensor, name)
    if not tensor.data_ptr():
        raise InvalidRecord("it has no memory, as while a model is being traced; log it outside the traced code")
    return Array(np.asarray(_Memory(tensor, parcel.STORED[name])), name)


def plain_tensor(tensor: Any) -> Any:
    """A detached, dense, real tensor of the same values, on the same device."""
    torch = sys.modules["torch"]
    tensor = tensor.detach()
    if is_dtensor(tensor):  # gathering it would be a collective
        if any(placement.is_partial() for placement in tensor.placements):
            raise InvalidRecord("it is a DTensor that has only this rank's part of a result; log its .full_tensor()")
        tensor = tensor.to_local()
    if hasattr(tensor, "trigger_wait"):  # the result of a functional collective, which holds the real tensor
        tensor = tensor.trigger_wait()
    if tensor.is_meta:
        raise InvalidRecord("it is on the meta device and has no values; log it after it is materialised")
    if tensor.is_complex():
        raise InvalidRecord(_COMPLEX)
    if tensor.is_nested:
        raise InvalidRecord("it is a nested tensor; pass list(tensor.unbind())")
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        check_size(tensor.numel() * tensor.element_size())
        tensor = tensor.to_dense()
    _check_memory(tensor)
    return tensor.resolve_neg()


def _check_memory(tensor: Any) -> None:
    """Reading a tensor whose storage has been freed would crash the job."""
    try:
        held = tensor.untyped_storage().nbytes()
    except RuntimeError:  # a tensor subclass with no storage of its own
        return
    last = tensor.storage_offset() + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    if tensor.numel() and (last + 1) * tensor.element_size() > held:
        raise InvalidRecord("its memory has been freed, as when FSDP has resharded it; log it while it is gathered")


def check_size(size: int) -> None:
    if size > limits.RECORD_BYTES:
        raise InvalidRecord(
            f"it is {size / 2**30:.1f} GiB, past the limit of 2 GiB for one record; log a slice, or use max_images"
        )


class ParcelLayout:
    """A `ParcelSource` for any payload: its header, and where each array will be copied to."""

    __slots__ = ("copies", "header", "size")

    def __init__(self, payload: Payload) -> None:
        options, arrays = payload
        self.copies: list[tuple[Any, int, int]] = []  # each array with its offset and size
        specs: dict[str, list[Any]] = {}
        offset = 0
        for name, group in arrays.items():
            specs[name] = []
            for array in group:
                data, axes = _in_memory_order(array)
                size = array.size
                specs[name].append((array.dtype, tuple(data.shape), axes, offset))
                if size:
                    self.copies.append((data, offset, size))
                offset += parcel.aligned(size)
        check_size(offset)
        self.header = parcel.pack_header(options, specs)
        self.size = len(self.header) + offset

    def copy_into(self, target: memoryview) -> None:
        start = len(self.header)
        target[:start] = self.header
        for data, offset, size in self.copies:
            if isinstance(data, np.ndarray):
                np.ndarray(data.shape, data.dtype, target, start + offset)[...] = data
            else:
                window = target[start + offset : start + offset + size]
                sys.modules["torch"].frombuffer(window, dtype=data.dtype).view(data.shape).copy_(data)

    def pieces(self) -> Iterator[Any]:
        """The same bytes as `copy_into` writes, for a file."""
        yield self.header
        for data, _, size in self.copies:
            dense = data if isinstance(data, np.ndarray) else _from_tensor(data.cpu()).data
            yield np.ascontiguousarray(dense).reshape(-1).view(np.uint8)
            yield bytes(parcel.aligned(size) - size)


def _in_memory_order(array: Array) -> tuple[Any, list[int] | None]:
    """The data, transposed so that it copies in one sweep, and the transposition that undoes that."""
    data = array.data
    if array.on_device:
        return data, None
    data = np.asarray(data)
    if data.flags.c_contiguous:
        return data, None
    order = sorted(range(data.ndim), key=lambda axis: -abs(data.strides[axis]))
    return data.transpose(order), [order.index(axis) for axis in range(data.ndim)]
