"""The page's data: rows appended to numbered scripts, and `head.js`, which says how many of them count.

A row is known by its position in the run, and writing `head.js` is the commit. So an append can be repeated after a
kill, and `rankcast report` can rebuild the feed while a live run's sink adds to it.
"""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rankcast_core.io.locks import Lock
from rankcast_core.runfolder.cuts import Table
from rankcast_core.runfolder.rows import scan
from rankcast_daemon.sinks.base import as_event
from rankcast_daemon.sinks.gallery import scripts
from rankcast_daemon.sinks.gallery.indexer import Indexer
from rankcast_daemon.sinks.gallery.rows import Row, pack, rows_of

CHUNK_BYTES = 512 << 10
"""A page that follows a live run loads the last chunk again at each change, so chunks are kept small."""
_BATCH_BYTES = 512 << 10
_LOCK = ".lock"


class _Head(NamedTuple):
    build: str
    """Changes when the feed starts over, which tells an open page to do the same."""
    rows: int = 0
    chunk: int = 0
    length: int = 0


def reset(run_dir: Path) -> None:
    gallery = scripts.prepare(run_dir)
    with Lock.create(gallery / _LOCK):
        _start_over(gallery)
        for table in gallery.glob(f"table-{'[0-9a-f]' * 16}.js"):
            table.unlink()


def append(run_dir: Path, first: int, rows: Sequence[Row]) -> bool:
    """Store rows that begin at position `first`, leaving out any already stored. False if earlier ones are missing."""
    gallery = scripts.prepare(run_dir)
    with Lock.create(gallery / _LOCK):
        head = _read_head(gallery) or _start_over(gallery)
        if head.rows < first:
            return False
        if new := rows[head.rows - first :]:
            chunk, length = (head.chunk, head.length) if head.length < CHUNK_BYTES else (head.chunk + 1, 0)
            line = scripts.call("rows", head.rows, len(new), pack(new))
            _write_at(_chunk(gallery, chunk), length, line)
            scripts.write(gallery, "head", head.build, head.rows + len(new), chunk, length + len(line))
        return True


def write_cuts(run_dir: Path, table: Table) -> None:
    """Tell the page from which step each launch's points are superseded."""
    scripts.write(scripts.prepare(run_dir), "cuts", json.dumps([[*name, step] for name, step in table.items()]))


def catch_up(run_dir: Path, indexer: Indexer, on_progress: Callable[[int], None] = lambda _: None) -> int:
    """Store all of `events.jsonl` that is missing, and return its number of rows. Progress is in bytes."""
    first = offset = 0
    while True:
        batch, start = [], offset
        for item, end in scan(run_dir, start):
            if isinstance(item, list):
                indexer.add(item, offset, end)
            batch += [] if item is None else [as_event(item, offset, end)]
            if (offset := end) - start >= _BATCH_BYTES:
                break
        if offset == start:
            return first
        rows = rows_of(batch, run_dir)
        # If that fails, another process has just reset the feed.
        first, offset = (first + len(rows), offset) if append(run_dir, first, rows) else (0, 0)
        on_progress(offset)


def _chunk(gallery: Path, number: int) -> Path:
    return gallery / f"rows-{number:06}.js"


def _start_over(gallery: Path) -> _Head:
    head = _Head(os.urandom(6).hex())
    scripts.write(gallery, "head", *head)
    for chunk in gallery.glob(f"rows-{'[0-9]' * 6}.js"):
        chunk.unlink()
    return head


def _read_head(gallery: Path) -> _Head | None:
    """None if the head is missing or damaged, or promises bytes that are not there."""
    try:
        arguments = (gallery / "head.js").read_text().removeprefix("rankcast.head(").removesuffix(");\n")
        head = _Head(*json.loads(f"[{arguments}]"))
        if any(type(number) is not int or number < 0 for number in head[1:]):
            return None
        return head if not head.length or _chunk(gallery, head.chunk).stat().st_size >= head.length else None
    except (FileNotFoundError, ValueError, TypeError):
        return None


def _write_at(path: Path, offset: int, line: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666), "wb", buffering=0) as file:
        file.seek(offset)
        end = offset
        try:
            rest = memoryview(line)
            while rest:
                rest = rest[file.write(rest) :]
            end += len(line)
        finally:
            # Half a line, from a full disk now or a kill before, would be a syntax error that hides the whole chunk.
            file.truncate(end)
