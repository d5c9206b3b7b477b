"""Numbers in all the shapes that people pass them, as one flat mapping."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from rankcast._encode import checks
from rankcast._encode.arrays import is_on_device, is_tensor, plain_tensor
from rankcast._encode.later import Later, later
from rankcast._encode.sharded import Callers, Spread, is_dtensor
from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema.reductions import REDUCTIONS

MOST_VALUES = limits.SCALARS_IN_A_CALL
PUBLIC_REDUCTIONS = [*(name for name, reduction in REDUCTIONS.items() if reduction.is_public), "each"]

_KEPT_AS_THEY_ARE = (list, tuple, Later, Mapping)

Route = tuple[str, tuple[int, ...] | None]
"""What the values of one record share: a reduction, and the ranks that take part."""
Row = tuple[Route, dict[str, Any]]


class FlatScalars:
    """The good values of one call by key, and what was wrong with the others."""

    def __init__(self, *, defers: bool) -> None:
        self._defers = defers  # a value on a device becomes a `Later`, since reading it waits
        self.values: dict[str, Any] = {}
        self.errors: list[tuple[Any, Exception]] = []
        self._spreads: dict[str, Spread] = {}
        self._left = MOST_VALUES

    def add(self, key: Any, value: Any, depth: int = 0) -> None:
        """Raises `InvalidRecord` only for a call that is past a limit as a whole."""
        self._left -= 1
        if self._left < 0:
            raise InvalidRecord(f"it has more than {MOST_VALUES} values; log a histogram of them")
        if depth > limits.NESTING:
            raise InvalidRecord(f"it is nested past the limit of {limits.NESTING}, or contains itself; flatten it")
        try:
            key = checks.key(key)
            if type(value) is not float:
                if is_tensor(value) and is_dtensor(value):
                    return self._add_held(key, value)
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
            self._keep(key, value)

    def _keep(self, key: str, value: Any) -> None:
        if key in self.values:
            self._spreads.pop(key, None)
            cause = "the call has two values for this key, and the later one took its place; rename one of them"
            self.errors.append((key, InvalidRecord(cause)))
        self.values[key] = value

    def _add_held(self, key: str, tensor: Any) -> None:
        """What this rank holds of a DTensor, under the keys that the whole would have."""
        size, spread, local = _size(tensor), Spread(tensor), tensor.detach().to_local()
        if not spread.is_here or not local.numel():
            return
        names = [key] if size == 1 else [checks.key(f"{key}_{index}") for index in spread.indices(size)]
        if len(names) != local.numel():
            raise InvalidRecord("it is a DTensor whose shards are not cut evenly; log its .full_tensor() on every rank")
        if len(names) > self._left + 1:
            raise InvalidRecord(f"it takes the call past {MOST_VALUES} values; log a histogram of them")
        self._left -= len(names) - 1
        items = self._unwrap(local)
        for name, item in zip(names, items if isinstance(items, list) else [items], strict=True):
            self._keep(name, item)
            self._spreads[name] = spread

    def parts(self, key: str) -> int:
        """Past 1, the key's value means nothing without the other ranks' parts."""
        return self._spreads[key].parts if key in self._spreads else 1

    def by_route(self, reduce: str, is_weighted: bool, callers: Callers) -> list[Row]:
        """The values, as one mapping for each record. Only DTensors make more than one.

        Keys share a row only if they need equally many parts, since the daemon writes a row whole or not at all.
        """
        usual = reduce, _frozen(callers.members)
        if not self._spreads:
            return [(usual, self.values)] if self.values else []
        routes: dict[tuple[Route, int], dict[str, Any]] = {}
        route_of = functools.cache(lambda spread: spread.route(reduce, is_weighted, callers))
        for key, value in self.values.items():
            if (spread := self._spreads.get(key)) is None:
                routes.setdefault((usual, 1), {})[key] = value
                continue
            try:
                factor, fold, members = route_of(spread)
            except InvalidRecord as error:
                self.errors.append((key, error))
                continue
            # A factor of 0 marks a copy of another rank's value. It must add 0, and infinity times 0 is NaN.
            scaled = later(operator.mul, value, factor) if factor else 0.0
            routes.setdefault(((fold, _frozen(members)), spread.parts), {})[key] = scaled
        return [(route, values) for (route, _), values in routes.items()]

    def add_all(self, mapping: Mapping[Any, Any], prefix: str, depth: int = 1) -> None:
        for name, item in mapping.items():
            self.add(prefix + name if isinstance(name, str) else f"{prefix}{name}", item, depth)

    def _unwrap(self, value: Any) -> Any:
        if is_tensor(value) or isinstance(value, np.ndarray):
            size = _size(value)
            if is_tensor(value):
                value = plain_tensor(value)
                if self._defers and is_on_device(value):
                    row = Later(lambda tensor: list(map(number, tensor.reshape(-1).tolist())), value)
                    items = [Later(operator.getitem, row, index) for index in range(size)]
                    return items[0] if size == 1 else items
            return number(value.item()) if size == 1 else value.tolist()
        if value is None or isinstance(value, _KEPT_AS_THEY_ARE):
            return value
        return number(value)


def _size(array: Any) -> int:
    size: int = math.prod(array.shape)
    if size != 1 and (len(array.shape) != 1 or not 0 < size <= MOST_VALUES):
        raise InvalidRecord(
            f"it has shape {tuple(array.shape)}, not one number or a row of them; reduce it first, as with "
            ".mean(), or log it with histogram() or images()"
        )
    return size


def _frozen(members: list[int] | None) -> tuple[int, ...] | None:
    return None if members is None else tuple(members)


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
    weight = checks.readable("weight", weight)
    try:
        checked = number(weight.item() if is_tensor(weight) else weight)
    except (InvalidRecord, RuntimeError):
        checked = math.nan
    if not 0 <= checked < math.inf:
        raise InvalidRecord(f"weight is {weight!r:.40}; give one finite number, 0 or more, such as the batch's size")
    return checked


def check_reduce(reduce: Any) -> None:
    if not isinstance(reduce, str) or reduce not in PUBLIC_REDUCTIONS:
        raise InvalidRecord(
            f"reduce is {reduce!r:.40}; use one of {', '.join(PUBLIC_REDUCTIONS[:-1])} or {PUBLIC_REDUCTIONS[-1]}"
        )
