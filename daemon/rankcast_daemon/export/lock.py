"""The lock that lets one process at a time write a run's sink and move its cursor."""

from __future__ import annotations

import errno
import fcntl
import os
from pathlib import Path

from rankcast_daemon.export.cursor import private_file

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


class Lock:
    """Held until `close` or the end of the process. Where the file system has no locks, it is always granted."""

    def __init__(self, run_dir: Path, sink: str, *, wait: bool) -> None:
        self._path = private_file(run_dir, sink, "lock")
        self._path.parent.mkdir(exist_ok=True)
        self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:
            if error.errno in _NO_LOCKS:
                return
            self.close()
            if isinstance(error, BlockingIOError):
                raise ValueError(f"sink {sink!r} of {run_dir} is being written now; wait for that to end") from None
            raise

    def is_in_place(self) -> bool:
        """False once the folder has been deleted, when this lock keeps nobody out."""
        try:
            return os.path.samestat(os.stat(self._path), os.fstat(self._fd))
        except FileNotFoundError:
            return False

    def close(self) -> None:
        os.close(self._fd)
