"""Whether a rank's own scalars have just gone wrong. It reads their records, whichever call made them."""

import functools
from array import array
from typing import Any, NamedTuple

from rankcast_core.protocol import key_lists, records
from rankcast_core.protocol.records import Trouble
from rankcast_core.schema import signs

_MOST_CURVES = 64
"""Watched for spikes. Each costs a log call a few microseconds."""
_BY_ROLE: dict[str | None, Trouble] = {signs.LOSS: Trouble.LOSS, signs.GRADIENT: Trouble.GRADIENT}


class Cause(NamedTuple):
    trouble: Trouble
    key: str
    step: int


def scalars_of(record: list[Any]) -> tuple[tuple[str, ...], Any]:
    """A record's keys, and its one value or its packed values. Those with no weight are left out."""
    kind, _, _, *fields = record
    if kind == records.SCALAR:
        return (fields[0],), fields[1]
    if kind == records.ROW and fields[3] > 0:
        return key_lists.unpack(fields[0]).keys, fields[1]
    if kind == records.SCALARS and fields[2] > 0:
        return tuple(fields[0]), array("d", fields[0].values()).tobytes()
    return (), b""


class Judge:
    """A key that stays wrong is one cause. It can give another once it has been right."""

    def __init__(self) -> None:
        self._nonfinite: set[str] = set()
        self._leaping: dict[str, int] = {}
        self._curves: dict[str, signs.RecentRange] = {}

    def causes(self, record: list[Any]) -> list[Cause]:
        """Those that begin with this record, the gravest first."""
        step, (keys, values) = record[1], scalars_of(record)
        watched = _watched(record[3] if record[0] == records.ROW and keys else keys)
        found, bad = [], {keys[index] for index, _ in signs.nonfinite(values)}
        if bad or self._nonfinite:
            found = [Cause(_BY_ROLE.get(signs.role(key), Trouble.OTHER), key, step) for key in bad - self._nonfinite]
            self._nonfinite.difference_update(keys)
            self._nonfinite.update(bad)
        numbers = memoryview(values).cast("d") if type(values) is bytes else (values,)
        for index in watched:
            if keys[index] not in bad and self._begins_spike(keys[index], numbers[index]):
                found.append(Cause(Trouble.SPIKE, keys[index], step))
        return sorted(found)

    def _begins_spike(self, key: str, value: float) -> bool:
        if (curve := self._curves.get(key)) is None:
            # Gradient norms by layer leave room for the losses.
            if len(self._curves) >= (_MOST_CURVES if signs.role(key) == signs.LOSS else _MOST_CURVES // 2):
                return False
            curve = self._curves[key] = signs.RecentRange()
        leaps = self._leaping[key] = self._leaping.get(key, 0) + 1 if curve.is_leap(value) else 0
        if not 0 < leaps < signs.NEW_LEVEL:  # a spike must not widen the range for the next
            curve.add(value)
        return leaps == 1


@functools.lru_cache(256)
def _watched(keys: tuple[str, ...] | bytes) -> list[int]:
    """Which of a row's keys may spike, losses first."""
    names = key_lists.unpack(keys).keys if isinstance(keys, bytes) else keys
    indexes = [index for index, name in enumerate(names) if signs.may_spike(name)]
    return sorted(indexes, key=lambda index: signs.role(names[index]) != signs.LOSS)[:_MOST_CURVES]
