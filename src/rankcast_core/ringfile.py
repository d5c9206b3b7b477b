"""Making a ring file whose every page exists.

A sparse mapping on a full `/dev/shm` kills the process with SIGBUS, and the first write to an untouched page costs
more than the copy itself. So the file is allocated here, and the sender's first job is `RingWriter.touch`.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import time
from pathlib import Path

from rankcast_core import ring
from rankcast_core.locks import Lock
from rankcast_core.records import Identity
from rankcast_core.spool import Spool

DEFAULT_BYTES = 128 << 20
SMALLEST_BYTES = 4096

_LARGEST_LOG = 4 << 20
_WORTH_SHARED_MEMORY = 1 << 20
_ON_DISK_BYTES = 32 << 20
_ABANDONED_SECONDS = 60


def create(spool: Spool, identity: Identity, size: int | None) -> tuple[Path, Lock, mmap.mmap]:
    """A locked, mapped, empty ring of `size` bytes, or with None of what shared memory can spare. Raises `OSError`."""
    for folder, fitting in _places(spool, size):
        with contextlib.suppress(OSError):
            return _create(folder, identity, fitting)
    return _create(spool.disk, identity, min(size or _WORTH_SHARED_MEMORY, _WORTH_SHARED_MEMORY))


def _places(spool: Spool, size: int | None) -> list[tuple[Path, int]]:
    # DataLoader and NCCL need shared memory too, so take a fraction of what is free.
    if size is not None:
        places = [(spool.memory, size, 2), (spool.disk, size, 2)]
    else:
        share = min(DEFAULT_BYTES, _free(spool.memory) // 8)
        places = [(spool.memory, max(share, _WORTH_SHARED_MEMORY), 8), (spool.disk, _ON_DISK_BYTES, 2)]
    return [(folder, wanted) for folder, wanted, margin in places if wanted * margin <= _free(folder)]


def _free(folder: Path) -> int:
    usage = os.statvfs(folder)
    return usage.f_bavail * usage.f_frsize


def _create(folder: Path, identity: Identity, size: int) -> tuple[Path, Lock, mmap.mmap]:
    packed = identity.pack()
    log_at = -(-(ring.COUNTER_BYTES + len(packed)) // 4096) * 4096
    draft = folder / f"{identity.stream}.new"
    lock = None
    try:
        with open(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "r+b") as file:
            # The lock has a descriptor of its own: a mapping inherited by a forked child would keep this one's.
            lock = Lock.take(draft)
            if lock is None:
                raise FileExistsError(f"{draft} is in use")
            _allocate(file.fileno(), log_at + size)
            memory = mmap.mmap(file.fileno(), 0)
        counters = memoryview(memory)[: ring.COUNTER_BYTES].cast("Q")
        counters[ring.MAGIC], counters[ring.VERSION] = ring.SIGNATURE, ring.FORMAT_VERSION
        counters[ring.IDENTITY_SIZE], counters[ring.LOG_AT] = len(packed), log_at
        counters[ring.LOG_SIZE] = min(size // 8, _LARGEST_LOG) // 64 * 64
        memory[ring.COUNTER_BYTES : ring.COUNTER_BYTES + len(packed)] = packed
        return draft.rename(draft.with_suffix(".ring")), lock, memory
    except BaseException:
        draft.unlink(missing_ok=True)
        if lock is not None:
            lock.release()
        raise


def _allocate(fd: int, size: int) -> None:
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(fd, 0, size)
        return
    zeros = bytes(1 << 20)
    while size > 0:
        size -= os.write(fd, zeros[:size])


def remove_abandoned(spool: Spool) -> None:
    """Delete the rings of processes that were killed while they made them."""
    for folder in spool.folders:
        for draft in folder.glob("*.new"):
            with contextlib.suppress(OSError):
                if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS and (lock := Lock.take(draft)):
                    draft.unlink()
                    lock.release()
