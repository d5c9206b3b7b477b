"""File locks that say "this process is alive": the kernel drops them however the process ends."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path

_held: set[Lock] = set()


class Lock:
    """An exclusive lock on a file or folder, which forked children do not share."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        _held.add(self)

    @classmethod
    def take(cls, path: Path, mode: int = fcntl.LOCK_EX) -> Lock | None:
        """The lock, or None if it is held or `path` is gone."""
        try:
            lock = cls(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
        except FileNotFoundError:
            return None
        try:
            fcntl.flock(lock.fd, mode | fcntl.LOCK_NB)
            # The last holder may have removed the path between our open and our lock.
            if os.path.samestat(os.fstat(lock.fd), os.stat(path)):
                return lock
        except (BlockingIOError, FileNotFoundError):
            pass
        except OSError:
            lock.release()
            raise
        lock.release()
        return None

    @classmethod
    def is_free(cls, path: Path) -> bool:
        lock = cls.take(path, fcntl.LOCK_SH)  # shared, so that two who ask do not take each other for a holder
        if lock is not None:
            lock.release()
        return lock is not None

    def release(self) -> None:
        """Close our descriptor. A child process that was handed it keeps the lock."""
        if self in _held:
            _held.discard(self)
            os.close(self.fd)


def _release_in_child() -> None:
    # An inherited descriptor would keep a dead parent looking alive.
    for lock in list(_held):
        lock.release()


os.register_at_fork(after_in_child=_release_in_child)
