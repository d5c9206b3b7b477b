"""Removing a large file without waiting for the disk, which can take a second to free its blocks."""

import contextlib
import os
import threading

LARGE = 1 << 20
_closers = threading.Semaphore(32)
"""Each holds a thread and a descriptor. With none left, the caller waits for the disk after all."""


def unlink(path: str) -> None:
    """The name is gone on return. The blocks are freed when the last descriptor is closed, which a thread does."""
    with contextlib.suppress(OSError):
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            os.unlink(path)
        finally:
            _close(fd)


def _close(fd: int) -> None:
    def close() -> None:
        try:
            os.close(fd)
        finally:
            _closers.release()

    if os.fstat(fd).st_size < LARGE or not _closers.acquire(blocking=False):
        os.close(fd)
        return
    try:
        threading.Thread(target=close, name="rankcast-unlink", daemon=True).start()
    except RuntimeError:  # no thread can be started
        close()
