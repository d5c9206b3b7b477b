"""A run's events in memory. Plain scalars are numpy columns, which come from the index as far as that is good."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rankcast_core.runfolder import events, index, layout, system
from rankcast_core.runfolder.events import Event

_ROW = np.dtype([(name, f"<{code}") for name, code in zip(index.ROW_FIELDS, index.ROW.format[1:], strict=True)])
VALUE, MIN, MAX, VALUES_AT, RANKS = range(5)
"""A chunk's columns, in order. The last is two int32: the ranks of the minimum and of the maximum."""


class Columns:
    def __init__(self, run_dir: Path) -> None:
        buffer, chunks = _load(run_dir)
        self.words: NDArray[np.float64] = buffer.view("<f8")
        """All chunks. A point is known by the place of its value here."""
        self.lists: list[tuple[str, ...]] = []
        self.others: list[tuple[int, Event]] = []
        """With the number of rows that come before each."""
        self.damaged = 0
        self.size = chunks[-1][1].end if chunks else 0
        """How much of the events this is."""
        self._numbers: dict[bytes, int] = {}
        tables, places = [np.empty(0, _ROW)], [np.empty((3, 0), np.int64)]
        count = 0
        for at, header in chunks:
            meta = msgspec.msgpack.decode(buffer[at : at + header.meta_bytes].data, type=index.Meta)
            at += header.meta_bytes + -header.meta_bytes % 8  # noqa: PLW2901
            table = buffer[at : at + header.rows * _ROW.itemsize].view(_ROW)
            first = (at + table.nbytes) // 8
            numbers = [self._number(bytes(packed)) for packed in meta.lists]
            widths = np.array([len(self.lists[number]) for number in numbers], np.int64)[table["list"]]
            table["list"] = np.array(numbers, np.int32)[table["list"]]
            place = np.empty((3, header.rows), np.int64)
            place[0], place[1] = first + widths.cumsum() - widths, header.points * (header.columns > 1)
            place[2] = first + header.points * header.columns + table["order_length"].cumsum() - table["order_length"]
            tables.append(table)
            places.append(place)
            for before, start, end in meta.gaps:
                self._read_gap(run_dir, count + before, start, end)
            count += header.rows
        self.rows: dict[str, NDArray[Any]] = {
            name: np.concatenate([it[name] for it in tables]) for name in index.ROW_FIELDS
        }
        self.first, self.stride, self._order_at = np.concatenate(places, axis=1)
        """For each row: its first point, and how far on each further column is, or 0 if its chunk has no extremes."""

    def _number(self, packed: bytes) -> int:
        if packed not in self._numbers:
            self._numbers[packed] = len(self.lists)
            self.lists.append(tuple(msgspec.msgpack.decode(packed)))
        return self._numbers[packed]

    def _read_gap(self, run_dir: Path, before: int, start: int, end: int) -> None:
        for event, _ in events.scan(run_dir, start, end, skip=(system.LINE_START,)):
            if event is None:
                self.damaged += 1
            else:
                self.others.append((before, event))

    def each_row(self, start: int, end: int) -> Iterator[tuple[int, tuple[str, ...], int, tuple[int, ...], int]]:
        """The launch, keys, step, order and `beside` of these rows."""
        numbers = self.words.view("<i8").data
        fields = [self.rows[name][start:end].tolist() for name in ("launch", "list", "step", "beside", "order_length")]
        for launch, keys, step, beside, length, at in zip(*fields, self._order_at[start:end].tolist(), strict=True):
            yield launch, self.lists[keys], step, tuple(numbers[at : at + length]), beside


def _load(run_dir: Path, most: int | None = None) -> tuple[NDArray[np.uint8], list[tuple[int, index.Header]]]:
    """One buffer of chunks for all events, and where each one's body is. At `most` so many come from the index."""
    with contextlib.ExitStack() as stack:
        stored, size, file = [], 0, None
        with contextlib.suppress(OSError):
            file, log = (stack.enter_context(open(run_dir / name, "rb")) for name in (layout.INDEX, layout.EVENTS))
            stored = index.matching(file, log)[:most]
        if stored:
            size = stored[-1][0] + index.HEADER_BYTES + stored[-1][1].body_bytes
        rest = [chunk.pack() for chunk in index.parsed(run_dir, stored[-1][1].end if stored else 0)]
        buffer = np.empty(size + sum(map(len, rest)), np.uint8)
        with contextlib.suppress(OSError):
            if file is not None:
                file.readinto(buffer[:size].data)
    chunks = [(at + index.HEADER_BYTES, header) for at, header in stored]
    for count, (at, header) in enumerate(chunks):
        if header.crc != header.checksum(buffer[at : at + header.body_bytes].data):
            del buffer, rest
            return _load(run_dir, count)
    rest.reverse()
    while rest:  # each is freed as it is copied
        packed = rest.pop()
        buffer[size : size + len(packed)] = np.frombuffer(packed, np.uint8)
        chunks.append((size + index.HEADER_BYTES, index.header_at(packed, 0)))
        size += len(packed)
    return buffer, chunks
