"""The index beside `events.jsonl`: its plain scalars as columns, in chunks that each cover a stretch of that file.

Nothing depends on it. A chunk counts only if its own checksum and that of its stretch are right, and whatever no chunk
covers is read from the events. `docs/formats.md` has the layout.
"""

import math
import os
import struct
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
from isal.isal_zlib import crc32

from rankcast_core import limits
from rankcast_core.runfolder import rows, system
from rankcast_core.runfolder.rows import Row

CHUNK_BYTES = 4 << 20
"""Of events. A reader of a live run parses at most about this much."""
MAGIC = b"rankidx1"
_HEADER = struct.Struct("<8sQQqQIIIIII")
ROW = struct.Struct("<iiqddiiii")
ROW_FIELDS = ("launch", "list", "step", "time", "weight", "ranks", "beside", "order_length", "rank")
"""`list` numbers the chunk's key lists. `rank` is the first in `order`, or -1."""


class Header(NamedTuple):
    magic: bytes
    start: int
    end: int
    modified: int
    """The `stamp` of `events.jsonl`, if it then ended here and all chunks were checked against it. Or 0."""
    body_bytes: int
    events_crc: int
    crc: int
    """Of the body, and of this header with a 0 here."""
    meta_bytes: int
    rows: int
    points: int
    columns: int
    """1, or 5 with the extremes."""

    def pack(self) -> bytes:
        return _HEADER.pack(*self)

    def checksum(self, body: bytes | memoryview) -> int:
        return int(crc32(body, crc32(self._replace(crc=0).pack())))


HEADER_BYTES = _HEADER.size


class Meta(msgspec.Struct, array_like=True):
    lists: list[msgspec.Raw]
    gaps: list[tuple[int, int, int]]
    """The stretches of other lines: how many of the chunk's rows come before, and the start and end."""


class Chunk:
    """Collects rows from byte `start` of the events on."""

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self._lists: dict[tuple[str, ...], int] = {}
        self._gaps: list[tuple[int, int, int]] = []
        self._rows: list[bytes] = []
        self._orders, self._values = array("q"), array("d")
        self._extremes: tuple[array[float], array[float], array[int], array[int]] | None = None

    def skip_to(self, offset: int) -> None:
        if offset > self.end:
            self._gaps.append((len(self._rows), self.end, offset))
            self.end = offset

    def leave_out_figures(self, events: BinaryIO) -> None:
        """Readers find system figures without the index, and so need not look at stretches that have nothing else."""
        self._gaps = [gap for gap in self._gaps if not system.has_only_figures(events, *gap[1:])]

    def add(self, found: list[Row], start: int, end: int) -> None:
        self.skip_to(start)
        self.end = end
        for row in found:
            number = self._lists.setdefault(row.keys, len(self._lists))
            weight, order = row.ranks if row.weight is None else row.weight, row.order
            rank = order[0] if order and 0 <= order[0] < limits.WORLD_SIZE else -1
            self._rows.append(
                ROW.pack(row.launch, number, row.step, row.time, weight, row.ranks, row.beside, len(order), rank)
            )
            self._orders.extend(order)
            if self._extremes or max([line.min_rank for line in row.lines]) >= 0:
                self._add_extremes(row.lines)
            self._values.fromlist(row.values)

    def _add_extremes(self, lines: list[rows.Line]) -> None:
        if self._extremes is None:
            count = len(self._values)
            self._extremes = (
                *(array("d", [math.nan]) * count for _ in "ab"),
                array("q", [-1]) * count,
                array("i", [-1, -1]) * count,
            )  # type: ignore[assignment]
        assert self._extremes is not None
        lowest, highest, places, ranks = self._extremes
        lowest.fromlist([float(line.min) for line in lines])
        highest.fromlist([float(line.max) for line in lines])
        places.fromlist([line.values_at for line in lines])
        ranks.fromlist([rank for line in lines for rank in (line.min_rank, line.max_rank)])

    def pack(self, events_crc: int = 0, modified: int = 0) -> bytes:
        meta = msgspec.msgpack.encode(Meta([msgspec.Raw(msgspec.msgpack.encode(it)) for it in self._lists], self._gaps))
        columns = (self._values, *(self._extremes or ()))
        body = b"".join((meta, bytes(-len(meta) % 8), *self._rows, *columns, self._orders))
        sizes = len(meta), len(self._rows), len(self._values), len(columns)
        header = Header(MAGIC, self.start, self.end, modified, len(body), events_crc, 0, *sizes)
        return header._replace(crc=header.checksum(body)).pack() + body


def headers(file: BinaryIO) -> Iterator[tuple[int, Header]]:
    """The chunks that follow on from each other and are whole, each with its place. Their checksums are not checked."""
    at, end, size = 0, 0, os.fstat(file.fileno()).st_size
    while at + HEADER_BYTES <= size:
        header = header_at(os.pread(file.fileno(), HEADER_BYTES, at).ljust(HEADER_BYTES), 0)
        following = at + HEADER_BYTES + header.body_bytes
        if header.magic != MAGIC or not end == header.start <= header.end or following > size or following % 8:
            return
        yield at, header
        at, end = following, header.end


def header_at(buffer: bytes | memoryview, at: int) -> Header:
    return Header._make(_HEADER.unpack_from(buffer, at))


def events_crc(events: BinaryIO, start: int, end: int) -> int:
    """-1 if the file stops short of `end`."""
    crc, buffer = 0, memoryview(bytearray(min(end - start, 256 << 10)))
    while start < end:
        if not (size := os.preadv(events.fileno(), [buffer[: end - start]], start)):
            return -1
        crc, start = crc32(buffer[:size], crc), start + size
    return int(crc)


def stamp(status: os.stat_result) -> int:
    """A tool that rewrites a file may set its modification time back, but cannot do that to its change time."""
    return (status.st_mtime_ns + status.st_ctime_ns) % (1 << 63)


def matching(file: BinaryIO, events: BinaryIO) -> list[tuple[int, Header]]:
    """The first chunks, as far as they were made from these events. An unchanged size and time count as proof."""
    found, now = list(headers(file)), os.fstat(events.fileno())
    if found and (found[-1][1].end, found[-1][1].modified) == (now.st_size, stamp(now)):
        return found
    for count, (_, header) in enumerate(found):
        if header.events_crc != events_crc(events, header.start, header.end):
            return found[:count]
    return found


def intact(file: BinaryIO, events: BinaryIO) -> Iterator[tuple[int, Header, bytes]]:
    """Those of `matching`, each with its body, up to the first whose own checksum is wrong."""
    for at, header in matching(file, events):
        body = os.pread(file.fileno(), header.body_bytes, at + HEADER_BYTES)
        if header.crc != header.checksum(body):
            return
        yield at, header, body


def parsed(run_dir: Path, start: int, until: float = math.inf) -> Iterator[Chunk]:
    """Chunks for the events from `start` on, to about `until`. The last one may be small or empty."""
    chunk = Chunk(start)
    for item, end in rows.scan(run_dir, start) if start < until else ():
        if isinstance(item, list):
            chunk.add(item, start, end)
        if (start := end) >= until:
            break
        if end - chunk.start >= CHUNK_BYTES:
            chunk.skip_to(end)
            yield chunk
            chunk = Chunk(end)
    chunk.skip_to(start)
    yield chunk
