"""What the writers on one folder share in a process: the run, and the time that their flushes may take."""

from __future__ import annotations

import contextlib
import os
import time
import weakref
from typing import Any

from rankcast._adapting import Steps
from rankcast._late import LateRun
from rankcast._types import Ranks
from rankcast_core import runfolder

_FLUSH_SECONDS = 10.0
_FREE_SECONDS = 5.0
_SHARE_OF_TIME = 0.01

_sessions: weakref.WeakValueDictionary[tuple[int, str], Session] = weakref.WeakValueDictionary()


class Session:
    def __init__(self, folder: str, purge_step: int | None) -> None:
        self.run = LateRun(folder, {"resume_step": purge_step})
        self.run._open()
        self.steps = Steps()
        self.writers: weakref.WeakSet[Any] = weakref.WeakSet()
        """Those that have not been closed."""
        self._was_closed = False
        self._began, self._waited = time.monotonic(), 0.0
        self._mark = self.run.dir / runfolder.PRIVATE / "writer-on-rank-0"
        # With a daemon's address the folder is not on this host, and rank 0 is taken to have a writer.
        self._has_rank_zero = self.run.rank == 0 or not self.run.dir.is_absolute()
        if self.run.rank == 0 and self.run.world_size > 1 and self.run.dir.is_absolute():
            with contextlib.suppress(OSError):
                self._mark.touch()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"writers": set()}

    @classmethod
    def join(cls, writer: Any, folder: str, purge_step: int | None) -> Session:
        """A second `init` on a folder would close the first, but torch allows any number of writers."""
        key = os.getpid(), os.path.realpath(folder)
        session = _sessions.get(key)
        if session is None or not _is_there(session.run):
            session = _sessions[key] = cls(folder, purge_step)
        else:
            if session.run._run is None:  # an earlier writer has finished, and this one starts afresh
                session.run._resume_step, session.steps = None, Steps()
            session.run._first_step, session._was_closed = None, False
            session.run._begin(purge_step)
        session.writers.add(writer)
        return session

    @property
    def ranks(self) -> Ranks:
        """Who logs what is not a scalar: rank 0, or if that has no writer on this folder, whoever has one."""
        self._has_rank_zero = self._has_rank_zero or self._mark.exists()
        return 0 if self._has_rank_zero else "all"

    @property
    def takes_part(self) -> bool:
        return self.run._open()._takes_part("", self.ranks)

    def flush(self) -> None:
        """Many scripts flush at every step, so waiting has an allowance. Delivery goes on either way."""
        now = time.monotonic()
        if self._waited < _FREE_SECONDS + _SHARE_OF_TIME * (now - self._began):
            self.run.flush(_FLUSH_SECONDS)
            self._waited += time.monotonic() - now

    def leave(self, writer: Any) -> None:
        """A script that logs after closing may do so at every step, so the reopened run stays open until exit."""
        self.writers.discard(writer)
        if self.writers or self._was_closed:
            self.flush()
        else:
            self._was_closed = True
            self.run.close()


def _is_there(run: LateRun) -> bool:
    """Notebooks remove a folder and make a new writer while the old one is still around."""
    return not run.dir.is_absolute() or (run.dir / runfolder.PRIVATE).exists()
