"""A run's series of event files, which hold each record exactly once however often the writer is killed.

The same events always give the same bytes under the same names. So a replay compares instead of writing until it has
passed what is already there, and completes a torn record. A TensorBoard that is running never sees a file shrink.
"""

import functools
import operator
import os
import re
import struct
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from typing import Any

import google_crc32c

from rankcast_core.io.atomic_write import replace_file
from rankcast_daemon.sinks.base import StartOver

FOLDER = "tensorboard"
_DRAFT = ".rankcast-draft"
"""TensorBoard reads any file with "tfevents" in its name, so a draft must not be named after its target."""
_STEM = r"events\.out\.tfevents\.\d+\.rankcast-[0-9a-f]{8}"
OURS = re.compile(rf"{_STEM}\.\d{{5,}}|{re.escape(_DRAFT)}")
_BUFFER_BYTES = 1 << 20
_MASK = 0xA282EAD8
_LENGTH, _CRC = struct.Struct("<Q"), struct.Struct("<I")


def checksum(data: bytes) -> bytes:
    """The masked CRC-32C that follows a record's length, and its content."""
    crc = google_crc32c.value(data)
    return _CRC.pack(((crc >> 15 | crc << 17) + _MASK) & 0xFFFFFFFF)


@functools.lru_cache(maxsize=256)
def _head(size: int) -> bytes:
    length = _LENGTH.pack(size)
    return length + checksum(length)


def frame(payload: bytes) -> bytes:
    return b"".join((_head(len(payload)), payload, checksum(payload)))


class RowFramer:
    """Frames a record for each key of a row. Each is a shared head, the key's own body, and four bytes of value."""

    def __init__(self, bodies: list[bytes]) -> None:
        self._bodies, self._frames = bodies, (-1, bodies)
        count = len(bodies)
        self._values = struct.Struct("4s" * count)
        self._checksums = struct.Struct(f"<{count}Q"), struct.Struct("4s4x" * count)
        self._ones = int.from_bytes(_LENGTH.pack(1) * count, "little")

    def frame(self, head: bytes, values: bytes) -> bytes:
        if len(values) == 4:
            return frame(head + self._bodies[0] + values)
        if self._frames[0] != len(head):
            self._frames = len(head), [_head(len(head) + len(body) + 4) for body in self._bodies]
        tails = list(map(operator.add, self._bodies, self._values.unpack(values)))
        crcs = self._checksums[0].pack(*map(google_crc32c.extend, repeat(google_crc32c.value(head)), tails))
        # `checksum` for all at once, as the 64-bit digits of one integer. Only the low half of each is kept.
        both = int.from_bytes(crcs, "little")
        masked = ((both | both << 32) >> 15 & self._ones * 0xFFFFFFFF) + self._ones * _MASK
        pieces = [head] * (4 * len(tails))
        pieces[0::4], pieces[2::4] = self._frames[1], tails
        pieces[3::4] = self._checksums[1].unpack(masked.to_bytes(len(crcs), "little"))
        return b"".join(pieces)


def _changed(content: bytes, change: Callable[[bytes], bytes]) -> bytearray:
    result, at = bytearray(content), 0
    while at + 16 <= len(content) and (end := at + 16 + _LENGTH.unpack_from(content, at)[0]) <= len(content):
        payload = content[at + 12 : end - 4]
        if checksum(payload) == content[end - 4 : end] and (changed := change(payload)) is not payload:
            result[at:end] = frame(changed)
        at = end
    return result


class Series:
    """Files 1, 2, … are appended to in turn. File 0, which TensorBoard reads first, is replaced whole."""

    def __init__(self, folder: Path, header: bytes, file_bytes: int, stem: str, tops: list[Any], size: int) -> None:
        self._folder, self._header, self._file_bytes, self._stem = folder, header, file_bytes, stem
        self._tops = tops or [None]
        """For each file, its highest step."""
        self._size = size
        self._buffer: list[bytes] = []
        self._buffered = 0
        if not re.fullmatch(_STEM, stem):
            raise StartOver
        if size == 0:
            self.append(header)
        self._drain()

    def state(self) -> dict[str, Any]:
        self._drain()
        return {"stem": self._stem, "tops": self._tops, "size": self._size}

    def append(self, payload: bytes, step: int | None = None) -> None:
        if step is not None:
            if self._size + self._buffered >= self._file_bytes:
                self.rotate()
            if (top := self._tops[-1]) is None or step > top:
                self._tops[-1] = step
        record = frame(payload)
        self._buffer.append(record)
        self._buffered += len(record)
        if self._buffered >= _BUFFER_BYTES:
            self._drain()

    def append_framed(self, records: bytes, step: int) -> bool:
        """Several records at once. False, with nothing done, if the file would fill up among them."""
        if self._size + self._buffered + len(records) >= self._file_bytes:
            return False
        if (top := self._tops[-1]) is None or step > top:
            self._tops[-1] = step
        self._buffer.append(records)
        self._buffered += len(records)
        return True

    def rotate(self) -> None:
        self._drain()
        self._cut()
        self._tops.append(None)
        self._size = 0
        self.append(self._header)

    def replace_first(self, payload: bytes) -> None:
        replace_file(self._path(0), frame(self._header) + frame(payload), draft=_DRAFT)

    def rewrite(self, from_step: int, change: Callable[[bytes], bytes]) -> None:
        """Pass the records of files that reach `from_step` through `change`, which must keep their length.

        A file is replaced whole. So the current one is closed first, since a TensorBoard that follows it would stay on
        the old copy.
        """
        self._drain()
        for index, top in enumerate(list(self._tops), 1):
            path, is_current = self._path(index), index == len(self._tops)
            if top is None or top < from_step or not path.is_file():
                continue
            content = path.read_bytes()[: self._size if is_current else None]
            if (changed := _changed(content, change)) != content:
                if is_current:
                    self.rotate()
                replace_file(path, changed, draft=_DRAFT)

    def _path(self, index: int) -> Path:
        return self._folder / f"{self._stem}.{index:05d}"

    def _drain(self) -> None:
        """Opens the file anew each time: writes to one that was deleted would succeed, and be lost."""
        data = b"".join(self._buffer)
        first = self._size == 0 and len(self._tops) == 1
        if first:
            self._folder.mkdir(exist_ok=True)
        flags = os.O_RDWR | os.O_NOFOLLOW | (0 if self._size else os.O_CREAT)
        try:
            fd = os.open(self._path(len(self._tops)), flags, 0o666)
        except FileNotFoundError:
            raise StartOver from None
        try:
            ahead = os.fstat(fd).st_size - self._size
            if ahead < 0:
                raise StartOver
            there = os.pread(fd, min(ahead, len(data)), self._size) if ahead else b""
            done = len(there)
            if not data.startswith(there):
                self._drop_the_rest()
                done = 0
            elif done < len(data) and self._path(len(self._tops) + 1).exists():
                self._drop_later_files()  # an earlier writer closed this file sooner, so those hold what follows here
            while done < len(data):
                done += os.pwrite(fd, memoryview(data)[done:], self._size + done)
        finally:
            os.close(fd)
        self._size += len(data)
        self._buffer, self._buffered = [], 0

    def trim(self) -> None:
        """Drop what an earlier writer left beyond the last event, such as the events of a file that was cut short."""
        self._drain()
        self._drop_the_rest()

    def _cut(self) -> None:
        path = self._path(len(self._tops))
        if path.stat().st_size > self._size:
            os.truncate(path, self._size)

    def _drop_the_rest(self) -> None:
        self._cut()
        self._drop_later_files()

    def _drop_later_files(self) -> None:
        for path in self._folder.glob(f"{self._stem}.*"):
            if OURS.fullmatch(path.name) and int(path.suffix[1:]) > len(self._tops):
                path.unlink()
