"""File locks. The kernel drops one however its process ends, so a held lock also says "this process is alive"."""

from __future__ import annotations

import errno
import fcntl
import os
from pathlib import Path

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)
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
        # The last holder may have removed the path between our open and our lock.
        if lock._acquire(mode | fcntl.LOCK_NB) and lock.is_at(path):
            return lock
        lock.release()
        return None

    @classmethod
    def create(cls, path: Path, *, wait: bool = True) -> Lock:
        """Lock a file that is there only to be locked. Without `wait`, raises `BlockingIOError` if it is held.

        Some cluster file systems have no locks. There it is always granted, which is right for a lone writer.
        """
        lock = cls(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666))
        if not lock._acquire(fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), granted=_NO_LOCKS):
            raise BlockingIOError(errno.EWOULDBLOCK, "it is locked", str(path))
        return lock

    def _acquire(self, mode: int, granted: tuple[int, ...] = ()) -> bool:
        try:
            fcntl.flock(self.fd, mode)
        except OSError as error:
            if error.errno not in granted:
                self.release()
                if not isinstance(error, BlockingIOError):
                    raise
        return self in _held

    def is_at(self, path: Path) -> bool:
        """False once the file has been deleted, when this lock keeps nobody out."""
        try:
            return os.path.samestat(os.fstat(self.fd), os.stat(path))
        except OSError:
            return False

    def __enter__(self) -> Lock:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @classmethod
    def is_free(cls, path: Path) -> bool:
        if lock := cls.take(path, fcntl.LOCK_SH):  # shared, so that two who ask do not take each other for a holder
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
