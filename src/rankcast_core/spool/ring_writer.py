"""The writing end of a ring: reserve, copy, publish. A kill in mid-copy leaves nothing visible.

Log calls come from any thread, and from signal handlers that interrupt a log call. So the lock is re-entrant, and
each step that changes shared state contains no function call: CPython runs handlers only at calls and loops.
"""

import contextlib
import itertools
import mmap
import threading
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

from rankcast_core.faults import fault_point
from rankcast_core.io import removal
from rankcast_core.io.atomic_write import replacing
from rankcast_core.io.msgpack_io import packer
from rankcast_core.protocol.records import Identity
from rankcast_core.spool import arena, ring_create
from rankcast_core.spool.folders import Spool, check_room
from rankcast_core.spool.ring_reader import ACKED, CLOSED, EVICTED, HEAD, VERSION, Ring, parcel_name
from rankcast_core.timeouts import TIMEOUTS

_UNPUBLISHED = 1 << 63
_LOG_RESERVE = 64 << 20
_SPARE_DISK = 256 << 20
_TOUCHED_AT_ONCE = 32 << 20


class ParcelSource(Protocol):
    size: int

    def copy_into(self, target: memoryview) -> None: ...

    def pieces(self) -> Iterable[Any]: ...


class RingWriter(Ring):
    def __init__(self, spool: Spool, identity: Identity, buffer_bytes: int | None, overflow_bytes: int) -> None:
        super().__init__(*ring_create.create(spool, identity, buffer_bytes))
        self.accepted = 0
        self.disk_error: OSError | None = None
        self._mutex = threading.RLock()
        self._view = memoryview(self._memory)
        self._pack = packer()

        self._head = 0
        self._room_until = 0  # the log offset up to which a record needs no second look
        self._shift = 0  # from a log offset in this lap of the circle to its place in the file

        self._arena_at = self._log_at + self._log_size
        self._arena_end = len(self._memory)
        self._blocks: deque[list[int]] = deque()  # [position, end position, log offset that frees it], oldest first
        self._reserving = False

        self._overflow_bytes = overflow_bytes
        self._numbers = itertools.count(1)
        self._files: deque[tuple[int, Path, int]] = deque()  # (log offset that frees it, path, size)
        self._spilled = 0
        self._unspilled = 0  # only the reading thread adds to this
        self._disk_retry_at = 0.0

        # A copy into untouched pages takes five times as long, and the first one may come before the sender has run.
        self._touched = min(len(self._memory) // 4, _TOUCHED_AT_ONCE) // mmap.PAGESIZE * mmap.PAGESIZE
        ring_create.touch(self._memory, 0, self._touched)

    def touch(self) -> None:
        """Fault in the pages that the first calls will not need, so that no later call has to."""
        ring_create.touch(self._memory, self._touched, len(self._memory))

    @fault_point("publish a record")
    def append(self, record: bytes, count: int = 1) -> int:
        """Publish a record. Returns the log offset after it, or 0 if there is no room or the ring is closed."""
        size = len(record)
        with self._mutex:
            head = self._head
            end = head + size
            if end <= self._room_until:
                self._memory[head + self._shift : end + self._shift] = record
                self.counters[HEAD] = self._head = end
                self.accepted += count
                return end
            return self._append_at_edge(record, count)

    def _append_at_edge(self, record: bytes, count: int) -> int:
        counters, capacity, size = self.counters, self._log_size, len(record)
        while not counters[CLOSED]:
            head = self._head
            end = head + size
            oldest = max(counters[ACKED], counters[EVICTED])
            if size > capacity:
                return self._append_to_disk(record, count)
            if end - oldest > capacity:
                if not self._evict(oldest, head, b""):
                    return 0
                continue
            at = self._log_at + head % capacity
            first = min(size, self._arena_at - at)
            lap = end - end % capacity
            room_until = min(lap, oldest) + capacity
            if self._head == head:
                self._memory[at : at + first] = record[:first]
                self._memory[self._log_at : self._log_at + size - first] = record[first:]
                self._room_until, self._shift = room_until, self._log_at - lap
                counters[HEAD] = self._head = end
                self.accepted += count
                return end
        return 0

    def _append_to_disk(self, record: bytes, count: int) -> int:
        head = self._head
        end = head + len(record)
        path = self._evict(max(self.counters[ACKED], self.counters[EVICTED]), head, record)
        if path is None:
            return 0
        if self._head != head:  # a signal handler logged meanwhile, and the file claims its offsets
            path.unlink(missing_ok=True)
            return 0
        self._room_until = 0
        self.counters[EVICTED] = end
        self.counters[HEAD] = self._head = end
        self.accepted += count
        return end

    def _evict(self, start: int, head: int, extra: bytes) -> Path | None:
        """Move the unacknowledged log to an overflow file, followed by `extra`."""
        size = head - start + len(extra)
        if not self._disk_has_room(size, self._overflow_bytes):
            return None
        path = self._overflow / f"{self.identity.stream}.{start}-{start + size}.log"
        if not self._spill(path, (self.read_log(start, head - start), extra), size):
            return None
        self._files.append((start + size, path, size))
        if self.counters[EVICTED] < head:
            self.counters[EVICTED] = head
        return path

    def _disk_has_room(self, size: int, budget: int) -> bool:
        return self._spilled - self._unspilled + size <= budget and time.monotonic() >= self._disk_retry_at

    @fault_point("write an overflow file")
    def _spill(self, path: Path, pieces: Iterable[Any], size: int) -> bool:
        try:
            # The daemon's inbox is on this disk. With no room for that, these files could never be delivered.
            check_room(self._overflow, size, spare=_SPARE_DISK, share=1 / 2)
            with replacing(path, draft=f"{self.identity.stream}.{next(self._numbers)}.tmp", mode=0o600) as file:
                file.writelines(pieces)
        except OSError as error:
            # A full disk must not cost every later call a failed write.
            self.disk_error, self._disk_retry_at = error.with_traceback(None), time.monotonic() + TIMEOUTS.disk_retry
            return False
        with self._mutex:
            self._spilled += size
        return True

    def append_parcel(self, fields: tuple[Any, ...], source: ParcelSource) -> int:
        """Copy a parcel, then publish the record `fields` followed by the parcel's place. Returns as `append`."""
        size = source.size
        block = self._reserve(size)
        if block is None:
            return self._append_parcel_to_disk(fields, source)
        end = 0
        try:
            at = block[0]
            source.copy_into(self._view[at : at + size])
            end = self.append(self._pack((*fields, 0, at, size)))
        finally:
            block[2] = end
        return end

    @fault_point("reserve room for a parcel")
    def _reserve(self, size: int) -> list[int] | None:
        with self._mutex:
            if self._reserving:
                return None
            self._reserving = True
            try:
                blocks, acked = self._blocks, self.counters[ACKED]
                while blocks and blocks[0][2] <= acked:
                    blocks.popleft()
                used = (blocks[0][0], blocks[-1][1]) if blocks else None
                if (at := arena.place(size, self._arena_at, self._arena_end, used)) is None:
                    return None
                block = [at, at + size + -size % 64, _UNPUBLISHED]
                blocks.append(block)
                return block
            finally:
                self._reserving = False

    def _append_parcel_to_disk(self, fields: tuple[Any, ...], source: ParcelSource) -> int:
        # Parcels leave part of the budget alone, so that scalars keep flowing after pictures have filled theirs.
        budget = self._overflow_bytes - min(self._overflow_bytes // 16, _LOG_RESERVE)
        if self.counters[CLOSED] or not self._disk_has_room(source.size, budget):
            return 0
        number = next(self._numbers)
        path = self._overflow / parcel_name(self.identity.stream, number)
        if not self._spill(path, source.pieces(), source.size):
            return 0
        end = self.append(self._pack((*fields, number, 0, source.size)))
        if end:
            self._files.append((end, path, source.size))
        else:
            path.unlink(missing_ok=True)
            with self._mutex:
                self._spilled -= source.size
        return end

    @property
    def is_filling(self) -> bool:
        """Whether parcels come faster than the sender's usual pace takes them away."""
        with self._mutex:
            blocks, size = self._blocks, self._arena_end - self._arena_at
            # Small parcels go many to an offer. The blocks lie in a circle, so the newest may end before the oldest.
            is_crowded = len(blocks) > 2 and (blocks[-1][1] - blocks[0][0] - 1) % size > size // 4
        return is_crowded or self._spilled > self._unspilled

    def recent_log(self, size: int) -> bytes:
        """The whole log if it is no longer than `size`, else that much of what has not been acknowledged."""
        return self.read_log(0 if self._head <= min(size, self._log_size) else self.counters[ACKED], size)

    def raise_version(self, version: int) -> None:
        """Call before appending a record of this version."""
        with self._mutex:
            self.counters[VERSION] = max(self.counters[VERSION], version)

    def count(self, counter: int) -> None:
        with self._mutex:
            self.counters[counter] += 1

    @fault_point("take a receipt")
    def acknowledge(self, offset: int) -> None:
        super().acknowledge(offset)
        while self._files and self._files[0][0] <= self.counters[ACKED]:
            _, path, size = self._files.popleft()
            removal.remove([path])
            self._unspilled += size

    def close(self) -> None:
        """Accept nothing more."""
        with self._mutex:
            self._room_until = 0
            self.counters[CLOSED] = 1

    def remove(self) -> None:
        super().remove()
        # A closed Run may be kept for long, and another thread may still be copying, so free the pages but not the map.
        with contextlib.suppress(AttributeError, OSError, ValueError):
            self._memory.madvise(mmap.MADV_REMOVE, self._log_at)
