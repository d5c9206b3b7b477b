"""Reading `events.jsonl` with its scalars in rows, which is many times quicker than making an event of each.

A row is the neighbouring lines that differ only in key and values. Any line that is not a plain new point, as the
daemon writes it, goes to `events.decode`. So both ways of reading agree on every file.
"""

import os
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from rankcast_core import limits
from rankcast_core.runfolder import events, layout
from rankcast_core.runfolder.events import Event

_Number = float | Literal["NaN", "Infinity", "-Infinity"]
_Small = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]
_Rank = Annotated[int, msgspec.Meta(ge=0, lt=limits.WORLD_SIZE)]
_Large = Annotated[int, msgspec.Meta(ge=-limits.STEP, le=limits.STEP)]
BLOCK_BYTES, _LARGEST_BLOCK = 512 << 10, 32 << 20
"""What is read at once. A block grows to hold a whole row, since whoever takes rows is quick at those that repeat."""


class Line(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    kind: Literal["scalar"]
    launch: _Small
    step: _Large
    key: str
    time: float
    ranks: _Small
    value: _Number
    min: _Number = 0.0
    max: _Number = 0.0
    min_rank: _Rank = -1
    max_rank: _Rank = -1
    values_at: _Large = -1
    reduce: str = "mean"
    weight: float = None  # type: ignore[assignment]  # left out, but never null
    order: tuple[_Large, ...] = ()
    beside: _Small = 0
    seq: int = 0


class Row(NamedTuple):
    launch: int
    step: int
    time: float
    ranks: int
    reduce: str
    weight: float | None
    order: tuple[int, ...]
    beside: int
    keys: tuple[str, ...]
    values: list[float]
    lines: list[Line]


_new, _key, _value = tuple.__new__, attrgetter("key"), attrgetter("value")
_decode = msgspec.json.Decoder(Line).decode
_shared = attrgetter(*Row._fields[: Row._fields.index("keys")])


def scan(run_dir: Path, start: int = 0) -> Iterator[tuple[list[Row] | Event | None, int]]:
    """As `events.scan`, but a stretch of plain scalars comes as one list of rows."""
    try:
        file = open(run_dir / layout.EVENTS, "rb", buffering=0)  # noqa: SIM115
    except FileNotFoundError:
        return
    with file:
        size = BLOCK_BYTES
        while True:
            begun, block = start, os.pread(file.fileno(), size, start)
            is_last, texts = len(block) < size, block.split(b"\n")[:-1]
            if not texts and not is_last and (long_line := next(events.scan(run_dir, start), None)):
                yield long_line
                start = long_line[1]
            at = 0
            for lines in _stretches(texts):
                if not lines:
                    yield events.decode(texts[at], run_dir), (start := start + len(texts[at]) + 1)
                    at += 1
                    continue
                rows, end = _rows(lines), at + len(lines)
                may_be_cut = end == len(texts) and not is_last
                if may_be_cut and (rows[1:] or at or size < _LARGEST_BLOCK):
                    end -= len(rows.pop().lines)  # the next block begins with that row
                if rows:
                    yield rows, (start := start + sum(map(len, texts[at:end])) + end - at)
                at = end
            if is_last or (start == begun and not texts):
                return
            size *= 4 if start == begun else 1


def _stretches(texts: list[bytes]) -> Iterator[list[Line]]:
    """Neighbouring plain lines, and an empty list for each other line."""
    remaining = iter(texts)
    while True:
        lines: list[Line] = []
        try:
            lines.extend(map(_decode, remaining))  # what came before an error stays in the list
        except (ValueError, RecursionError, msgspec.DecodeError):
            yield from (lines, []) if lines else ([],)
        else:
            yield from (lines,) if lines else ()
            return


def _rows(lines: list[Line]) -> list[Row]:
    rows = []
    for shared, group in groupby(lines, _shared):
        own = list(group)
        rows.append(_new(Row, (*shared, tuple(map(_key, own)), list(map(float, map(_value, own))), own)))
    return rows
