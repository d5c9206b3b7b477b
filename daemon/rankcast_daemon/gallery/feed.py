"""The page's data: rows appended to numbered scripts, and `head.js`, which says how many of them count.

A row is known by its position in the run, and writing `head.js` is the commit. So an append can be repeated after a
kill, and `rankcast report` can rebuild the feed while a live run's sink adds to it.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rankcast_core import events
from rankcast_daemon.gallery import folder
from rankcast_daemon.gallery.rows import Row, pack, rows_of

CHUNK_BYTES = 512 << 10
"""A page that follows a live run loads the last chunk again at each change, so chunks are kept small."""
_BATCH = 4096
_HEAD = "head.js"


class _Head(NamedTuple):
    build: str
    """Changes when the feed starts over, which tells an open page to do the same."""
    rows: int = 0
    chunk: int = 0
    length: int = 0


def reset(run_dir: Path) -> None:
    with _locked(run_dir) as gallery:
        _start_over(gallery)


def append(run_dir: Path, first: int, rows: Sequence[Row]) -> bool:
    """Store rows that begin at position `first`, leaving out any already stored. False if earlier ones are missing."""
    with _locked(run_dir) as gallery:
        head = _read_head(gallery) or _start_over(gallery)
        if head.rows < first:
            return False
        if new := rows[head.rows - first :]:
            chunk, length = (head.chunk, head.length) if head.length < CHUNK_BYTES else (head.chunk + 1, 0)
            line = folder.call("rows", head.rows, len(new), pack(new))
            _write_at(_chunk(gallery, chunk), length, line)
            _write_head(gallery, _Head(head.build, head.rows + len(new), chunk, length + len(line)))
        return True


def catch_up(run_dir: Path, on_progress: Callable[[int], None] | None = None) -> int:
    """Store all of `events.jsonl` that is missing, and return its number of rows. Progress is in bytes."""
    lines, first = events.scan(run_dir), 0
    while batch := list(islice(lines, _BATCH)):
        rows = rows_of((event for event, _ in batch if event is not None), run_dir)
        if append(run_dir, first, rows):
            first += len(rows)
        else:  # Another process has just reset the feed.
            lines, first = events.scan(run_dir), 0
        if on_progress:
            on_progress(batch[-1][1])
    return first


@contextlib.contextmanager
def _locked(run_dir: Path) -> Iterator[Path]:
    gallery = folder.prepare(run_dir)
    lock = os.open(gallery / ".lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        with contextlib.suppress(OSError):  # Some cluster file systems have no locks; a lone writer needs none.
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield gallery
    finally:
        os.close(lock)


def _chunk(gallery: Path, number: int) -> Path:
    return gallery / f"rows-{number:06}.js"


def _start_over(gallery: Path) -> _Head:
    head = _Head(os.urandom(6).hex())
    _write_head(gallery, head)
    for chunk in gallery.glob(f"rows-{'[0-9]' * 6}.js"):
        chunk.unlink()
    return head


def _read_head(gallery: Path) -> _Head | None:
    """None if the head is missing or damaged, or promises bytes that are not there."""
    try:
        arguments = (gallery / _HEAD).read_text().removeprefix("rankcast.head(").removesuffix(");\n")
        head = _Head(*json.loads(f"[{arguments}]"))
        if any(type(number) is not int or number < 0 for number in head[1:]):
            return None
        return head if not head.length or _chunk(gallery, head.chunk).stat().st_size >= head.length else None
    except (FileNotFoundError, ValueError, TypeError):
        return None


def _write_head(gallery: Path, head: _Head) -> None:
    folder.publish(gallery / _HEAD, folder.call("head", *head))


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
