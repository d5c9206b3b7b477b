"""Keeps the index of `events.jsonl` up to date. It runs in the gallery's exporter, which every run has."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from rankcast_core.io.locks import Lock
from rankcast_core.runfolder import index, layout
from rankcast_core.runfolder.rows import Row


class Indexer:
    """Several may work on one folder, as when `rankcast report` runs beside a daemon."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._chunk: index.Chunk | None = None
        """The rows since the last chunk that was stored."""
        self._size = 0

    def add(self, rows: list[Row], start: int, end: int) -> None:
        """Take the rows between two offsets. What is missing before them is read from the events."""
        if self._chunk is None:
            with self._files() as (file, events):
                self._catch_up(file, events, list(index.headers(file)), start)
        assert self._chunk is not None
        if start >= self._chunk.end:
            self._chunk.add(rows, start, end)
        if self._chunk.end - self._chunk.start >= index.CHUNK_BYTES:
            with self._files() as (file, events):
                if file.seek(0, os.SEEK_END) == self._size:
                    self._store(file, events, self._chunk)
                else:
                    self._chunk = None

    def finish(self) -> None:
        """Check, mend and complete the index. Until the events change, readers need not check them again."""
        with contextlib.suppress(FileNotFoundError), self._files() as (file, events):
            before = os.fstat(events.fileno())
            good = [(at, header) for at, header, _ in index.intact(file, events)]
            if good and (good[-1][1].end, good[-1][1].modified) == (before.st_size, index.stamp(before)):
                return
            self._catch_up(file, events, good, before.st_size)
            assert self._chunk is not None
            self._store(file, events, self._chunk, index.stamp(before) * (self._chunk.end == before.st_size))

    @contextlib.contextmanager
    def _files(self) -> Iterator[tuple[BinaryIO, BinaryIO]]:
        with (
            open(self._run_dir / layout.EVENTS, "rb") as events,
            Lock.create(self._run_dir / layout.INDEX) as lock,
            open(lock.fd, "r+b", closefd=False) as file,
        ):
            yield file, events

    def _catch_up(self, file: BinaryIO, events: BinaryIO, good: list[tuple[int, index.Header]], until: int) -> None:
        """Drop what follows the `good` chunks, and index the events from there. The last chunk stays in memory."""
        # A small last chunk is made again, so that many short launches do not leave many of them.
        while good and (
            (header := good[-1][1]).end - header.start < index.CHUNK_BYTES
            or header.events_crc != index.events_crc(events, header.start, header.end)
        ):
            good.pop()
        self._size = file.truncate(good[-1][0] + index.HEADER_BYTES + good[-1][1].body_bytes if good else 0)
        last = None
        for chunk in index.parsed(self._run_dir, good[-1][1].end if good else 0, until):
            if last is not None:
                self._store(file, events, last)
            last = chunk
        self._chunk = last

    def _store(self, file: BinaryIO, events: BinaryIO, chunk: index.Chunk, modified: int = 0) -> None:
        self._chunk = None  # so that a write that fails is followed by a fresh look at the file
        if (crc := index.events_crc(events, chunk.start, chunk.end)) >= 0:
            chunk.leave_out_figures(events)
            file.seek(self._size)
            self._size += file.write(chunk.pack(crc, modified))
            file.flush()
            self._chunk = index.Chunk(chunk.end)
