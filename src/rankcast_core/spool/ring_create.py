"""Making a ring file whose every page exists.

A sparse mapping on a full `/dev/shm` kills the process with SIGBUS, and the first write to an untouched page costs
more than the copy itself. So the file is allocated here, and its pages are touched before they are needed.
"""

import contextlib
import mmap
import os
import sys
import time
from pathlib import Path

from rankcast_core.io.locks import Lock
from rankcast_core.protocol.records import Identity
from rankcast_core.spool import ring_reader
from rankcast_core.spool.folders import Spool
from rankcast_core.timeouts import TIMEOUTS

DEFAULT_BYTES = 128 << 20
SMALLEST_BYTES = 4096

_LARGEST_LOG = 4 << 20
_WORTH_SHARED_MEMORY = 1 << 20
_ON_DISK_BYTES = 32 << 20
_STRETCH_BYTES = 1 << 20
_MADV_POPULATE_READ = 22


def create(spool: Spool, identity: Identity, size: int | None) -> tuple[Path, Lock, mmap.mmap]:
    """A locked, mapped, empty ring of `size` bytes, or with None of what shared memory can spare. Raises `OSError`."""
    # Each place is (folder, bytes, how many times that must be free). DataLoader and NCCL need shared memory too.
    if size is not None:
        places = [(spool.memory, size, 2), (spool.disk, size, 2)]
    else:
        share = min(DEFAULT_BYTES, _free(spool.memory) // 8)
        places = [(spool.memory, max(share, _WORTH_SHARED_MEMORY), 8), (spool.disk, _ON_DISK_BYTES, 2)]
    for folder, wanted, margin in places:
        if wanted * margin <= _free(folder):
            with contextlib.suppress(OSError):
                return _create(folder, identity, wanted)
    return _create(spool.disk, identity, min(size or _WORTH_SHARED_MEMORY, _WORTH_SHARED_MEMORY))


def _free(folder: Path) -> int:
    usage = os.statvfs(folder)
    return usage.f_bavail * usage.f_frsize


def _create(folder: Path, identity: Identity, size: int) -> tuple[Path, Lock, mmap.mmap]:
    packed = identity.pack()
    log_at = -(-(ring_reader.COUNTER_BYTES + len(packed)) // 4096) * 4096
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
        counters = memoryview(memory)[: ring_reader.COUNTER_BYTES].cast("Q")
        counters[ring_reader.MAGIC], counters[ring_reader.VERSION] = ring_reader.SIGNATURE, 1
        counters[ring_reader.IDENTITY_SIZE], counters[ring_reader.LOG_AT] = len(packed), log_at
        counters[ring_reader.LOG_SIZE] = min(size // 8, _LARGEST_LOG) // 64 * 64
        memory[ring_reader.COUNTER_BYTES : ring_reader.COUNTER_BYTES + len(packed)] = packed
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


def touch(memory: mmap.mmap, start: int, end: int) -> None:
    """Fault in pages without changing them, and without the GIL. `start` is a multiple of the page size."""
    import ctypes

    import numpy as np  # not at the top, since the collector has no other use for it

    pages, madvise = np.frombuffer(memory, np.uint8)[:end], ctypes.CDLL(None).madvise
    # Linux 5.14 and later do it in half the time. The process can map no memory meanwhile, so each stretch is short.
    while start < end and sys.platform == "linux":
        stretch = pages[start : start + _STRETCH_BYTES]
        if madvise(ctypes.c_void_p(stretch.ctypes.data), ctypes.c_size_t(stretch.size), _MADV_POPULATE_READ):
            break
        start += stretch.size
    pages[start :: mmap.PAGESIZE].max(initial=0)


def remove_abandoned(spool: Spool) -> None:
    """Delete the rings of processes that were killed while they made them."""
    signature = ring_reader.SIGNATURE.to_bytes(8, sys.byteorder)
    for folder in spool.folders:
        for draft in folder.glob("[0-9a-f]" * 32 + ".new"):
            with contextlib.suppress(OSError):
                if time.time() - draft.stat().st_mtime > TIMEOUTS.abandoned_draft and (lock := Lock.take(draft)):
                    with lock:  # A draft holds zeros until it gets its signature.
                        if signature.startswith(os.read(lock.fd, 8).rstrip(b"\0")):
                            draft.unlink()
