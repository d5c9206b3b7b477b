"""Numbers in all the shapes that people pass them, as one flat mapping."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rankcast import _checks
from rankcast._arrays import is_tensor, plain_tensor
from rankcast._cuda import is_cuda
from rankcast_core import limits, records
from rankcast_core.errors import InvalidRecord

MOST_VALUES = 1 << 16


class Flat:
    """The good values of one call by key, and what was wrong with the others."""

    def __init__(self, *, keeps_cuda: bool) -> None:
        self._keeps_cuda = keeps_cuda
        self.values: dict[str, Any] = {}
        self.errors: list[tuple[Any, Exception]] = []
        self._left = MOST_VALUES

    def add(self, key: Any, value: Any, depth: int = 0) -> None:
        """Raises `InvalidRecord` only for a call that is past a limit as a whole."""
        self._left -= 1
        if self._left < 0:
            raise InvalidRecord(f"it has more than {MOST_VALUES} values; log a histogram of them")
        if depth > limits.NESTING:
            raise InvalidRecord(f"it is nested past the limit of {limits.NESTING}, or contains itself; flatten it")
        try:
            key = _checks.key(key)
            if type(value) is not float:
                value = self._unwrap(value)
        except Exception as error:
            self.errors.append((key, error))
            return
        if isinstance(value, list | tuple):
            for index, item in enumerate(value):
                self.add(f"{key}_{index}", item, depth + 1)
        elif type(value) is not float and isinstance(value, Mapping):
            self.add_all(value, f"{key}/", depth + 1)
        elif value is not None:
            self.values[key] = value

    def add_all(self, mapping: Mapping[Any, Any], prefix: str, depth: int = 1) -> None:
        for name, item in mapping.items():
            self.add(prefix + name if isinstance(name, str) else f"{prefix}{name}", item, depth)

    def _unwrap(self, value: Any) -> Any:
        if is_tensor(value) or isinstance(value, np.ndarray):
            size = math.prod(value.shape)
            if size != 1 and (len(value.shape) != 1 or not 0 < size <= MOST_VALUES):
                raise InvalidRecord(
                    f"it has shape {tuple(value.shape)}, not one number or a row of them; reduce it first, as with "
                    ".mean(), or log it with histogram() or images()"
                )
            if is_tensor(value):
                value = plain_tensor(value)
                if self._keeps_cuda and is_cuda(value):
                    return value.reshape(()) if size == 1 else list(value)
            return number(value.item()) if size == 1 else value.tolist()
        if value is None or isinstance(value, list | tuple | Mapping):
            return value
        return number(value)


def number(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise InvalidRecord(f"it is the text {value!r:.40}, not a number; convert it, or log it with text()")
    if isinstance(value, complex | np.complexfloating):
        raise InvalidRecord("it is a complex number; log its abs() or its real part")
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except (TypeError, ValueError):
        raise InvalidRecord(f"it is a {type(value).__name__}, not a number; pass a number or a tensor") from None


def check_weight(weight: Any) -> float:
    try:
        checked = number(weight.item() if is_tensor(weight) else weight)
    except (InvalidRecord, RuntimeError):
        checked = math.nan
    if not 0 <= checked < math.inf:
        raise InvalidRecord(f"weight is {weight!r:.40}; give one finite number, 0 or more, such as the batch's size")
    return checked


def check_reduce(reduce: Any) -> None:
    if not isinstance(reduce, str) or reduce not in (*records.REDUCTIONS, "each"):
        raise InvalidRecord(f"reduce is {reduce!r:.40}; use one of {', '.join(records.REDUCTIONS)} or each")
