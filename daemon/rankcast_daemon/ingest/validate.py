"""Reading a stream's log. Nothing in it is trusted: a record is checked here, or it goes no further."""

import contextlib
import json
import math
from array import array
from collections.abc import Iterator
from typing import Any

import msgpack

from rankcast_core import limits
from rankcast_core.errors import FormatError
from rankcast_core.io import msgpack_io
from rankcast_core.protocol import key_lists, records, wire
from rankcast_core.protocol.records import KeptRecord, ParcelRecord, ScalarsRecord
from rankcast_core.runfolder import alerts
from rankcast_core.schema.kinds import KINDS
from rankcast_core.schema.reductions import REDUCTIONS
from rankcast_daemon.ingest import system_facts

_UNREADABLE = (ValueError, TypeError, msgpack.BufferFull)
_LARGEST_PARCEL = 2 * limits.RECORD_BYTES
_are_numbers = frozenset({float, int}).issuperset
_LONGEST_FACT, _MOST_TOLD_KEYS = 16_000, 100


def check_offer(offer: wire.Offer) -> None:
    counts = (offer.start, offer.end, offer.launch, offer.dropped, offer.rejected, offer.flushed)
    if not (
        min(counts) >= 0
        and max(counts) < 1 << 53
        and offer.start + len(offer.log) <= offer.end
        and len(offer.log) <= wire.LOG_BYTES
        and offer.state in (wire.OPEN, wire.CLOSED, wire.DEAD)
    ):
        raise ValueError("the offer contradicts itself")


def split(log: bytes | memoryview) -> Iterator[tuple[Any, int]]:
    """Each whole record, unchecked, with where it ends. Raises `FormatError` where the bytes stop making sense.

    A record that has a clear end but cannot be read, such as one past a limit, is given as None.
    """
    start = 0
    try:
        unpacker = _unpacker(log)
        for record in unpacker:
            start = unpacker.tell()
            yield record, start
    except _UNREADABLE:
        yield from _split_slowly(log, start)


def _split_slowly(log: bytes | memoryview, begin: int) -> Iterator[tuple[Any, int]]:
    """Finds each record's end before it reads the record, since an unpacker cannot go on after an error."""
    start = begin
    try:
        ends = _unpacker(log[begin:])
        while True:
            ends.skip()
            end, record = begin + ends.tell(), None
            with contextlib.suppress(*_UNREADABLE):
                record = msgpack_io.unpack(log[start:end])
            yield record, end
            start = end
    except msgpack.OutOfData:
        return
    except _UNREADABLE as error:
        raise FormatError(f"the stream's log is damaged ({type(error).__name__})") from None


def _unpacker(log: bytes | memoryview) -> Any:
    unpacker = msgpack.Unpacker(
        read_size=max(len(log), 64),
        max_buffer_size=wire.FRAME_BYTES,
        max_array_len=msgpack_io.LONGEST,
        max_map_len=msgpack_io.LONGEST,
    )
    unpacker.feed(log)
    return unpacker


def check(raw: Any, world_size: int) -> records.Record:
    """Raises `FormatError`. Fields that a later version has added at the end are ignored."""
    try:
        kind, step, time, *rest = raw
        if type(kind) is type(step) is int and -limits.STEP <= step <= limits.STEP and 0 <= time < 1e12:
            if kind == records.SCALAR and type(rest[1]) is float:
                return ScalarsRecord(step, time, key_lists.of((rest[0],)), rest[1])
            if kind in (records.ROW, records.SCALARS) and (row := _row(kind, step, time, rest, world_size)):
                return row
            if kind == records.PARCEL and _is_good_parcel(parcel := ParcelRecord(step, time, *rest[:6]), world_size):
                return parcel
            if kind == records.KEPT and _is_good_batch(batch := KeptRecord(step, time, *rest[:7])):
                return batch
            if kind == records.FACTS and "system" in rest[0]:
                return system_facts.check(rest[0]["system"], time)
            if kind == records.FACTS:
                return _facts(rest[0], time)
            if kind == records.CONFIG:
                config, about = map(json.loads, [*rest, "{}"][:2] if rest else ())
                if type(config) is type(about) is dict and _depth([[config], about]) <= limits.NESTING + 3:
                    json.dumps([config, about], allow_nan=False, ensure_ascii=False).encode()
                    return records.ConfigRecord(config, about)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        pass
    raise FormatError("it is not a record that this daemon knows; use the same rankcast on both sides")


def _facts(facts: dict[str, Any], time: float) -> records.FactsRecord:
    ending = facts.get("ending", {})
    keys = [list(filter(key_lists.is_key, facts.get(name, [])[:_MOST_TOLD_KEYS])) for name in ("skipped", "partial")]
    texts = {name: ending[name][:_LONGEST_FACT] for name in ("error", "traceback") if type(ending.get(name)) is str}
    partial = dict.fromkeys(keys[1], parts) if type(parts := facts.get("parts")) is int and parts > 1 else {}
    record = records.FactsRecord(texts and texts | {"ended": time}, keys[0], partial)
    if (death := facts.get("death")) and type(death["stream"]) is str:
        status = death["status"] if type(death["status"]) is int and abs(death["status"]) < 256 else None
        record = record._replace(death=(death["stream"], status, time))
    if (alert := facts.get("alert")) and type(alert["message"]) is str and alert["level"] in alerts.LEVELS:
        record = record._replace(alert=(alert["message"][: limits.ALERT_CHARACTERS], alert["level"], time))
    return record


def _row(kind: int, step: int, time: float, fields: list[Any], world_size: int) -> ScalarsRecord | None:
    if kind == records.SCALARS:
        if not _are_numbers(map(type, fields[0].values())):
            return None
        row = ScalarsRecord.of(step, time, *fields[:4])
    else:
        packed, values, *rest = fields[:5]
        if type(packed) is not bytes or type(values) is not bytes:
            return None
        keys = key_lists.unpack(packed)
        if len(values) != 8 * len(keys.keys):
            return None
        row = ScalarsRecord(step, time, keys, values if len(values) > 8 else array("d", values)[0], *rest)
    is_good = row.reduce in REDUCTIONS and 0 <= row.weight < math.inf and _are_members(row.members, world_size)
    return row if is_good else None


def _is_good_parcel(record: ParcelRecord, world_size: int) -> bool:
    return record.kind in KINDS and _are_members(record.members, world_size) and _has_key_and_place(record)


def _is_good_batch(record: KeptRecord) -> bool:
    are_whole = type(record.number) is type(record.trouble) is type(record.since) is int
    return are_whole and 0 <= record.trouble < len(records.Trouble) and _has_key_and_place(record)


def _has_key_and_place(record: ParcelRecord | KeptRecord) -> bool:
    return (
        key_lists.is_key(record.key)
        and all(type(n) is int and 0 <= n < 1 << 62 for n in (record.file, record.position, record.size))
        and 0 < record.size <= _LARGEST_PARCEL
    )


def _are_members(members: Any, world_size: int) -> bool:
    if members is None:
        return True
    return type(members) is list and bool(members) and all(type(r) is int and 0 <= r < world_size for r in members)


def _depth(value: Any) -> int:
    if type(value) is dict:
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if type(value) is list else 0
