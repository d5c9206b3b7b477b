"""The ring file: a stream's shared memory and its spool in one. It outlives a killed rank.

    counters | identity | log | arena

The log is a circle of small records, addressed by offsets that only grow. The arena holds parcels. What fits neither
is in overflow files: `<stream>.<number>.parcel`, and `<stream>.<start>-<end>.log` for a stretch of the log.
The writer holds a lock on the file for as long as it lives. This module reads; `ring_writer` writes.
"""

import contextlib
import mmap
import os
import re
from pathlib import Path

from rankcast_core.errors import FormatError, NewerFormat
from rankcast_core.faults import fault_point
from rankcast_core.io import removal
from rankcast_core.io.locks import Lock
from rankcast_core.protocol import records
from rankcast_core.protocol.records import Identity
from rankcast_core.runfolder import outcomes

SIGNATURE = int.from_bytes(b"rankring", "little")
COUNTER_BYTES = 128

# The counters, each a native 64-bit word that is stored in one instruction.
MAGIC, VERSION, IDENTITY_SIZE, LOG_AT, LOG_SIZE = range(5)
"""`VERSION` is the newest version among the records, so an older rankcast delivers a ring for as long as it can."""
HEAD = 5
"""The end of the log. Storing it publishes a record."""
EVICTED = 6
"""The log below this offset is in overflow files."""
ACKED = 7
DROPPED, REJECTED = 8, 9
CLOSED = 10
ADOPTED = 11
"""Set once the writer is dead and another process holds the lock."""
LAUNCH = 12
OUTCOME = 13
"""An index into `OUTCOMES`. It is a counter because a full ring has no room for a record."""
STAGED = 14
"""Records that were accepted and are still on their way from a GPU. If the writer is dead, they are dropped."""
OUTCOMES = ("", outcomes.FAILED, outcomes.INTERRUPTED)

_LONGEST_IDENTITY = 1 << 20
_Stretch = tuple[int, int, str]


def parcel_name(stream: str, number: int) -> str:
    return f"{stream}.{number}.parcel"


class Ring:
    """The reading end. One thread reads while the writer writes, and takes no lock that a log call could hold."""

    def __init__(self, path: Path, lock: Lock, memory: mmap.mmap) -> None:
        self.path = path
        self._lock = lock
        self._memory = memory
        self.counters = counters = memoryview(memory)[:COUNTER_BYTES].cast("Q")
        self._log_at, self._log_size = counters[LOG_AT], counters[LOG_SIZE]
        if not (
            COUNTER_BYTES + counters[IDENTITY_SIZE] <= self._log_at < self._log_at + self._log_size <= len(memory)
            and counters[ACKED] <= counters[HEAD] < 1 << 53
            and max(counters[DROPPED], counters[REJECTED], counters[LAUNCH], counters[STAGED]) < 1 << 52
            and counters[HEAD] - max(counters[ACKED], counters[EVICTED]) <= self._log_size
        ):
            raise _damaged(path)
        self.packed_identity = memory[COUNTER_BYTES : COUNTER_BYTES + counters[IDENTITY_SIZE]]
        self.identity = Identity.unpack(self.packed_identity)
        self._overflow = Path(self.identity.overflow_folder)

    @staticmethod
    def adopt(path: Path) -> "Ring | None":
        """Take over the ring of a dead writer. None if it is in use or gone. Raises `FormatError`."""
        if not Lock.is_free(path):
            return None
        try:
            inspect(path)
            with open(path, "r+b") as file:
                memory = mmap.mmap(file.fileno(), 0)
        except FileNotFoundError:
            return None
        # Marked before it is locked, so that nobody takes the adopter for a writer that is alive.
        memoryview(memory)[:COUNTER_BYTES].cast("Q")[ADOPTED] = 1
        if (lock := Lock.take(path)) is None:
            return None
        try:
            return Ring(path, lock, memory)
        except BaseException:
            lock.release()
            raise

    def read_log(self, start: int, size: int) -> bytes:
        """Up to `size` published bytes from `start`. They may end in mid-record, and stop where a file is lost."""
        end = min(start + size, self.counters[HEAD])
        pieces: list[bytes] = []
        stretches: list[_Stretch] = []
        while start < end:
            piece = self._read_circle(start, end - start)
            if start < self.counters[EVICTED]:  # checked after the read: the writer evicts before it overwrites
                piece = _read_evicted(stretches, start, end)
                piece = piece or _read_evicted(stretches := self._stretches(), start, end)
            if not piece:
                break
            pieces.append(piece)
            start += len(piece)
        return b"".join(pieces)

    def _read_circle(self, start: int, size: int) -> bytes:
        at = start % self._log_size
        return self._memory[self._log_at + at : self._log_at + min(at + size, self._log_size)]

    def next_stored(self, start: int) -> int:
        """Where the log can be read again, after a stretch at `start` that is lost."""
        return min([low for low, _, _ in self._stretches() if low > start] + [self.counters[EVICTED]])

    def _stretches(self) -> list[_Stretch]:
        name = re.compile(rf"{self.identity.stream}\.(\d+)-(\d+)\.log")
        matches = (name.fullmatch(found) for found in self._overflow_names())
        return [(int(match[1]), int(match[2]), f"{self._overflow}/{match[0]}") for match in matches if match]

    def _overflow_names(self) -> list[str]:
        try:
            return [name for name in os.listdir(self._overflow) if name.startswith(f"{self.identity.stream}.")]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def read_parcel(self, number: int, position: int, size: int) -> bytes:
        """Part of a parcel, for a daemon that cannot reach our files. Short if the file is lost."""
        try:
            path = self._overflow / parcel_name(self.identity.stream, number) if number else self.path
            with open(path, "rb") as file:
                return os.pread(file.fileno(), size, position)
        except FileNotFoundError:
            return self._memory[position : position + size] if number == 0 else b""

    def acknowledge(self, offset: int) -> None:
        """The daemon has made the log durable up to `offset`."""
        if self.counters[ACKED] < offset <= self.counters[HEAD]:
            self.counters[ACKED] = offset

    @fault_point("remove a ring")
    def remove(self) -> None:
        """Delete the stream. The ring goes last, so that a kill leaves no file without it."""
        ours = re.compile(rf"{self.identity.stream}\.(\d+\.(parcel|tmp)|\d+-\d+\.log)")
        removal.remove([*(self._overflow / name for name in filter(ours.fullmatch, self._overflow_names())), self.path])
        self.release()

    def release(self) -> None:
        """Leave the stream for someone else to deliver."""
        self._lock.release()


def _read_evicted(stretches: list[_Stretch], start: int, end: int) -> bytes:
    for low, high, path in stretches:
        if low <= start < high:
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                if piece := os.pread(file.fileno(), min(end, high) - start, start - low):
                    return piece
    return b""


def inspect(path: Path) -> tuple[Identity, memoryview]:
    """A ring's identity and a copy of its counters, with no lock taken. Raises `FormatError` or `OSError`."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        counters = memoryview((file.read(COUNTER_BYTES) or b"").ljust(COUNTER_BYTES, b"\0")).cast("Q")
        if counters[MAGIC] == SIGNATURE:
            if counters[VERSION] > records.VERSION:
                raise NewerFormat(f"the ring {path}", counters[VERSION], records.VERSION)
            with contextlib.suppress(FormatError):
                identity = Identity.unpack(file.read(min(counters[IDENTITY_SIZE], _LONGEST_IDENTITY)))
                if identity.stream == path.stem:
                    return identity, counters
    raise _damaged(path)


def peek(path: Path) -> tuple[Identity, memoryview] | None:
    """As `inspect`, or None if the ring cannot be read."""
    try:
        return inspect(path)
    except (OSError, FormatError):
        return None


def _damaged(path: Path) -> FormatError:
    return FormatError(f"the ring {path} is damaged and cannot be delivered; delete it")
