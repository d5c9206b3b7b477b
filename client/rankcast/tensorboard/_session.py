"""What the writers on one folder share in a process: the run, and the time that their flushes may take."""

from __future__ import annotations

import contextlib
import os
import time
import weakref
from typing import Any

from rankcast._adapters import followed
from rankcast._adapters.arguments import Steps
from rankcast._adapters.lazy_run import LazyRun
from rankcast._api.run import Run
from rankcast._api.types import Ranks
from rankcast_core.runfolder import layout
from rankcast_core.timeouts import TIMEOUTS

_SHARE_OF_TIME = 0.01

_sessions: weakref.WeakValueDictionary[tuple[int, str], Session] = weakref.WeakValueDictionary()


class Session:
    def __init__(self, folder: str, purge_step: int | None) -> None:
        self.run = LazyRun(folder, {"resume_step": purge_step})
        self.run.open()
        self.steps = Steps()
        self.writers: weakref.WeakSet[Any] = weakref.WeakSet()
        """Those that have not been closed."""
        self._was_closed = False
        self._began, self._waited = time.monotonic(), 0.0
        self._mark = self.run.dir / layout.PRIVATE / "writer-on-rank-0"
        # With a daemon's address the folder is not on this host, and rank 0 is taken to have a writer.
        self._has_rank_zero = self.run.rank == 0 or not self.run.dir.is_absolute()
        if self.run.rank == 0 and self.run.world_size > 1 and self.run.dir.is_absolute():
            with contextlib.suppress(OSError):
                self._mark.touch()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"writers": set()}

    @classmethod
    def join(cls, writer: Any, folder: str, purge_step: int | None) -> Session:
        """The folder's session. Writers share one, because a second `init` on a folder would close the first."""
        if followed.run is not None:
            return Followed(followed.run)
        key = os.getpid(), os.path.realpath(folder)
        session = _sessions.get(key)
        if session is None or not _is_there(session.run):
            session = _sessions[key] = cls(folder, purge_step)
        else:
            if not session.run.is_open:  # an earlier writer has finished
                session.steps = Steps()
            session._was_closed = False
            session.run.begin_afresh(purge_step)
        session.writers.add(writer)
        return session

    @property
    def ranks(self) -> Ranks:
        """Who logs what is not a scalar: rank 0, or if that has no writer on this folder, whoever has one."""
        self._has_rank_zero = self._has_rank_zero or self._mark.exists()
        return 0 if self._has_rank_zero else "all"

    @property
    def takes_part(self) -> bool:
        return self.run.takes_part("", self.ranks)

    def flush(self) -> None:
        """Many scripts flush at every step, so waiting has an allowance. Delivery goes on either way."""
        now = time.monotonic()
        if self._waited < TIMEOUTS.writer_allowance + _SHARE_OF_TIME * (now - self._began):
            self.run.flush(TIMEOUTS.writer_flush)
            self._waited += time.monotonic() - now

    def leave(self, writer: Any) -> None:
        """The last writer closes the run, but only once: some scripts log and close at every step."""
        self.writers.discard(writer)
        if self.writers or self._was_closed:
            self.flush()
        else:
            self._was_closed = True
            self.run.close()


class Followed(Session):
    """Under `sync_tensorboard`, a writer logs to the run of `wandb.init`, and leaves it to that to end it."""

    def __init__(self, run: Run) -> None:
        self.run = LazyRun(run.dir, {"enabled": False})
        self.run._opened, self.steps = run._recorder, Steps()

    @property
    def ranks(self) -> Ranks:
        return self.run.rank

    def flush(self) -> None:
        """As in wandb, nothing waits for the run."""

    def leave(self, writer: Any) -> None:
        pass


def _is_there(run: LazyRun) -> bool:
    """Notebooks remove a folder and make a new writer while the old one is still around."""
    return not run.dir.is_absolute() or (run.dir / layout.PRIVATE).exists()
