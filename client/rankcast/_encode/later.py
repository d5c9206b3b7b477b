"""Values that cannot be known until tensors have come from a device, such as captions made of a GPU's labels.

An encoder reads no such tensor. It leaves an `Array` of it in its payload, or a `Later`. The recorder then brings all
of a call's arrays to the host at once, which replaces their `data`, and asks `now` for the values.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rankcast._encode.arrays import Array, Payload, as_array, is_on_device, is_tensor
from rankcast_core import limits

_PLAIN = frozenset({str, int, float, bool, type(None)})


class Later:
    """`finish(*args)`, with tensors on the CPU in place of those on a device. The others are copied now."""

    __slots__ = ("_args", "_finish", "_value", "arrays")

    def __init__(self, finish: Callable[..., Any], *args: Any) -> None:
        self.arrays: list[Array] = []
        self._finish: Callable[..., Any] | None = finish
        self._args = _mapped(self._hold, args)

    def _hold(self, value: Any) -> Any:
        if isinstance(value, Later):
            self.arrays += value.arrays
        elif is_tensor(value) or isinstance(value, np.ndarray):
            if not is_on_device(value):
                return _as_tensor(as_array(value)) if is_tensor(value) else value.copy()
            self.arrays.append(value := as_array(value))
        return value

    def value(self) -> Any:
        if self._finish is not None:
            args = _mapped(lambda it: _as_tensor(it) if isinstance(it, Array) else now(it), self._args)
            self._value, self._finish = self._finish(*args), None
        return self._value


def later(finish: Callable[..., Any], *args: Any) -> Any:
    """`finish(*args)` at once, unless something in them is on a device. `finish` itself must hold no such tensor."""
    is_known = _PLAIN.issuperset(map(type, args)) or not _awaits(args, 0)
    return finish(*args) if is_known else Later(finish, *args)


def now(value: Any) -> Any:
    """What a `Later`, or a payload with some among its options, comes to."""
    if isinstance(value, Payload) and Later in map(type, value.options.values()):
        return Payload({name: now(option) for name, option in value.options.items()}, value.arrays)
    return value.value() if isinstance(value, Later) else value


def arrays_of(*values: Any) -> list[Array]:
    """Those of the payloads and `Later`s among these values, each once."""
    found: list[Array] = []
    for value in values:
        if isinstance(value, Later):
            found += value.arrays
        elif isinstance(value, Payload):
            found += [array for group in value.arrays.values() for array in group]
            found += [array for it in value.options.values() if type(it) is Later for array in it.arrays]
    return list(dict.fromkeys(found))


def _awaits(value: Any, depth: int) -> bool:
    if type(value) in _PLAIN:
        return False
    if isinstance(value, list | tuple | Mapping) and depth < limits.NESTING:
        items = [*value, *value.values()] if isinstance(value, Mapping) else value
        return not _PLAIN.issuperset(map(type, items)) and any(_awaits(item, depth + 1) for item in items)
    return isinstance(value, Later) or is_on_device(value)


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        return {_mapped(change, name): _mapped(change, item) for name, item in value.items()}
    return [_mapped(change, item) for item in value] if isinstance(value, list | tuple) else change(value)


def _as_tensor(array: Array) -> Any:
    torch = sys.modules["torch"]
    return torch.from_numpy(np.array(array.data)).view(getattr(torch, array.dtype))
