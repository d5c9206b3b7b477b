"""Reading a stream's log. Nothing in it is trusted: a record is checked here, or it goes no further."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import msgpack

from rankcast_core import limits, packing, wire
from rankcast_core.errors import FormatError
from rankcast_core.records import CONFIG, PARCEL, PARCEL_KINDS, REDUCTIONS, SCALAR, SCALARS

_LARGEST_PARCEL = 2 * limits.RECORD_BYTES
_are_numbers = frozenset({float, int}).issuperset
_MOST_GOOD_KEYS = 10_000
_good_keys: set[str] = set()


def split(log: bytes | memoryview) -> Iterator[tuple[Any, int]]:
    """Each whole record, unchecked, with where it ends. Raises `FormatError` where the bytes stop making sense."""
    unpacker = msgpack.Unpacker(
        read_size=max(len(log), 64),
        max_buffer_size=wire.FRAME_BYTES,
        max_array_len=packing.LONGEST,
        max_map_len=packing.LONGEST,
    )
    try:
        unpacker.feed(log)
        for record in unpacker:
            yield record, unpacker.tell()
    except (ValueError, TypeError, msgpack.BufferFull) as error:
        raise FormatError(f"the stream's log is damaged ({type(error).__name__})") from None


def check(record: Any, world_size: int) -> list[Any]:
    """The record, with SCALAR spelled as SCALARS and a config parsed. Raises `FormatError`."""
    try:
        kind, step, time, *rest = record
        if type(kind) is type(step) is int and -limits.STEP <= step <= limits.STEP and 0 <= time < 1e12:
            if kind == SCALAR:
                key, value = rest
                if _is_key(key) and type(value) is float:
                    return [SCALARS, step, time, {key: value}, "mean", 1, None]
            elif kind == SCALARS:
                values, reduce, weight, members = rest
                if (
                    _are_keys(values)
                    and _are_numbers(map(type, values.values()))
                    and reduce in REDUCTIONS
                    and 0 <= weight < float("inf")
                    and _are_members(members, world_size)
                ):
                    return record  # type: ignore[no-any-return]
            elif kind == PARCEL:
                key, parcel_kind, members, *place = rest
                if (
                    _is_key(key)
                    and parcel_kind in PARCEL_KINDS
                    and _are_members(members, world_size)
                    and len(place) == 3
                    and all(type(n) is int and 0 <= n < 1 << 62 for n in place)
                    and 0 < place[2] <= _LARGEST_PARCEL
                ):
                    return record  # type: ignore[no-any-return]
            elif kind == CONFIG:
                (text,) = rest
                config = json.loads(text)
                if type(config) is dict and _depth(config) <= limits.NESTING + 1:
                    json.dumps(config, allow_nan=False, ensure_ascii=False).encode()
                    return [CONFIG, step, time, config]
    except (ValueError, TypeError, AttributeError, RecursionError):
        pass
    raise FormatError("it is not a record that this daemon knows; use the same rankcast on both sides")


def _are_keys(values: dict[Any, Any]) -> bool:
    """Every rank sends the same keys at every step, so they are checked once."""
    if not _good_keys.issuperset(values):
        if not all(map(_is_key, values)):
            return False
        if len(_good_keys) < _MOST_GOOD_KEYS:
            _good_keys.update(values)
    return bool(values)


def _is_key(key: Any) -> bool:
    return type(key) is str and 0 < len(key) <= limits.KEY_CHARACTERS


def _are_members(members: Any, world_size: int) -> bool:
    if members is None:
        return True
    return type(members) is list and bool(members) and all(type(r) is int and 0 <= r < world_size for r in members)


def _depth(value: Any) -> int:
    if type(value) is dict:
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if type(value) is list else 0
