"""A run's series of event files, which hold each record exactly once however often the writer is killed.

The same events always give the same bytes under the same names. So a replay compares instead of writing until it has
passed what is already there, and completes a torn record. A TensorBoard that is running never sees a file shrink.
"""

from __future__ import annotations

import functools
import os
import re
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import google_crc32c

from rankcast_daemon.sinks.replay import StartOver

FOLDER = "tensorboard"
_DRAFT = ".rankcast-draft"
"""TensorBoard reads any file with "tfevents" in its name, so a draft must not be named after its target."""
_STEM = r"events\.out\.tfevents\.\d+\.rankcast-[0-9a-f]{8}"
OURS = re.compile(rf"{_STEM}\.\d{{5,}}|{re.escape(_DRAFT)}")
_BUFFER_BYTES = 1 << 20
_LENGTH, _CRC = struct.Struct("<Q"), struct.Struct("<I")


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return _CRC.pack(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.lru_cache(maxsize=256)
def _head(size: int) -> bytes:
    length = _LENGTH.pack(size)
    return length + _checksum(length)


def frame(payload: bytes) -> bytes:
    return b"".join((_head(len(payload)), payload, _checksum(payload)))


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

    def rotate(self) -> None:
        self._drain()
        self._cut(self._size)
        self._tops.append(None)
        self._size = 0
        self.append(self._header)

    def replace_first(self, payloads: Sequence[bytes]) -> None:
        self._replace(self._path(0), b"".join(map(frame, (self._header, *payloads))))

    def rewrite(self, from_step: int, change: Callable[[bytes], bytes]) -> None:
        """Pass the records of full files that reach `from_step` through `change`, which must keep their length."""
        for index, top in enumerate(self._tops[:-1], 1):
            path = self._path(index)
            if top is None or top < from_step or not path.is_file():
                continue
            content, at = bytearray(path.read_bytes()), 0
            while at + 16 <= len(content) and (end := at + 16 + _LENGTH.unpack_from(content, at)[0]) <= len(content):
                payload = bytes(content[at + 12 : end - 4])
                if _checksum(payload) == content[end - 4 : end] and (changed := change(payload)) is not payload:
                    content[at:end] = frame(changed)
                at = end
            self._replace(path, content)
            self._tops[index - 1] = from_step - 1

    def _path(self, index: int) -> Path:
        return self._folder / f"{self._stem}.{index:05d}"

    def _replace(self, path: Path, content: bytes | bytearray) -> None:
        draft = self._folder / _DRAFT
        draft.unlink(missing_ok=True)
        with open(draft, "xb") as file:
            file.write(content)
        os.replace(draft, path)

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
                self._cut(self._size)
                self._remove_later_files()
                done = 0
            while done < len(data):
                done += os.pwrite(fd, memoryview(data)[done:], self._size + done)
        finally:
            os.close(fd)
        self._size += len(data)
        self._buffer, self._buffered = [], 0

    def trim(self) -> None:
        """Drop what an earlier writer left beyond the last event, such as the events of a file that was cut short."""
        self._drain()
        self._cut(self._size)
        self._remove_later_files()

    def _cut(self, size: int) -> None:
        path = self._path(len(self._tops))
        if path.stat().st_size > size:
            os.truncate(path, size)

    def _remove_later_files(self) -> None:
        for path in self._folder.glob(f"{self._stem}.*"):
            if OURS.fullmatch(path.name) and int(path.suffix[1:]) > len(self._tops):
                path.unlink()
