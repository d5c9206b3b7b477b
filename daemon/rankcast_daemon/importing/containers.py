"""The records in TensorBoard's and W&B's files, each with its offset, read in bounded memory.

Both formats have checksums. So after damage the next sound record can be found, and the rest of the file is read.
"""

import functools
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from rankcast_core import limits
from rankcast_daemon.importing.report import Report
from rankcast_daemon.sinks.tensorboard.event_files import checksum

Records = Iterator[tuple[int, bytes]]
WANDB_MAGIC = b":W&B"

_WINDOW = 1 << 20
_TF_HEAD = struct.Struct("<Q4s")
_TF_LENGTH = re.compile(rb"(?!\0{4})(?=.{4}\0{4})", re.DOTALL)
_BLOCK, _CHUNK_HEAD = 32768, struct.Struct("<IHB")
_WHOLE, _FIRST, _LAST = 1, 2, 4
_CHUNK_START = re.compile(rb"(?=.{5}[\0-\x7f][\1\2])", re.DOTALL)


def is_event_file(head: bytes) -> bool:
    """From a file's first bytes."""
    return _tf_length(head[: _TF_HEAD.size]) is not None


def tensorboard_records(path: Path, report: Report) -> Records:
    """A record is its length, a checksum of that, the content, and a checksum of the content."""
    with open(path, "rb") as file:
        at, size = 0, os.fstat(file.fileno()).st_size
        while at < size:
            if (content := _tf_record(file, size - at)) is not None:
                yield at, content
                at += len(content) + 16
            else:
                sound = _next_sound(file, at + 1, size, _TF_LENGTH, lambda at: _tf_record(file, size - at))
                _report_gap(report, path, at, sound, size)
                at = file.seek(sound)


@functools.lru_cache(1024)
def _tf_length(head: bytes) -> int | None:
    if len(head) < _TF_HEAD.size:
        return None
    length, crc = _TF_HEAD.unpack(head)
    return length if crc == checksum(head[:8]) and length <= limits.RECORD_BYTES else None


def _tf_record(file: BinaryIO, room: int) -> bytes | None:
    if (length := _tf_length(file.read(_TF_HEAD.size))) is None or length + 16 > room:
        return None
    content = file.read(length)
    return content if file.read(4) == checksum(content) else None


def wandb_records(path: Path, report: Report) -> Records:
    """After a header of 7 bytes, a record is one or more chunks. No chunk crosses the end of a block."""
    with open(path, "rb") as file:
        at, size = file.seek(7), os.fstat(file.fileno()).st_size
        start, parts = at, list[bytes]()
        while at < size:
            if (left := _BLOCK - at % _BLOCK) < _CHUNK_HEAD.size:
                at = file.seek(at + left)
                continue
            start, chunk = start if parts else at, _chunk(file, at)
            if chunk is None or (chunk[0] in (_WHOLE, _FIRST)) == bool(parts):
                sound = _next_sound(file, at, size, _CHUNK_START, lambda at: _chunk(file, at))
                _report_gap(report, path, start, sound, size)
                at, parts = file.seek(sound), []
                continue
            parts.append(chunk[1])
            at += _CHUNK_HEAD.size + len(chunk[1])
            if chunk[0] in (_WHOLE, _LAST):
                yield start, b"".join(parts)
                parts = []
        if parts:
            _report_gap(report, path, start, size, size)


def _chunk(file: BinaryIO, at: int) -> tuple[int, bytes] | None:
    if len(head := file.read(_CHUNK_HEAD.size)) < _CHUNK_HEAD.size:
        return None
    crc, length, kind = _CHUNK_HEAD.unpack(head)
    if not _WHOLE <= kind <= _LAST or at % _BLOCK + _CHUNK_HEAD.size + length > _BLOCK:
        return None
    content = file.read(length)
    return (kind, content) if zlib.crc32(content, zlib.crc32(head[-1:])) == crc else None


def _next_sound(file: BinaryIO, start: int, size: int, likely: re.Pattern[bytes], read: Callable[[int], object]) -> int:
    """The first place from `start` on that looks `likely` and where `read` finds a record, or else `size`."""
    for window in range(start, size, _WINDOW):
        for found in likely.finditer(os.pread(file.fileno(), _WINDOW + 8, window)):
            if (at := window + found.start()) < size and read(file.seek(at)) is not None:
                return at
    return size


def _report_gap(report: Report, path: Path, start: int, end: int, size: int) -> None:
    if end < size:
        report.damage.append(f"{path} is damaged from byte {start:,} to {end:,}; the records after that were read")
    elif start == 0 and size >= 1 << 6:
        report.damage.append(f"{path} has no sound record; it is damaged, or is not an event file")
    else:
        cause = "the writer was stopped, or is still at work"
        report.notes.append(f"{path} ends in an unfinished record ({size - start:,} bytes), as when {cause}")


def text_lines(path: Path, report: Report) -> Records:
    with open(path, "rb") as file:
        at = 0
        for line in file:
            if not line.endswith(b"\n") and not line.rstrip().endswith(b"}"):
                report.notes.append(f"{path} ends in an unfinished line")
            elif line.strip():
                yield at, line
            at += len(line)
