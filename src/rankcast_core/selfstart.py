"""Finding a run's own daemon, and starting it if this rank is the first to need it.

On one host the lock on the run's home decides who starts it. Between hosts the note in the run folder does. A launch
stays with the host that it began on, because what the daemon has acknowledged is in that host's inbox.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from rankcast_core import runfolder
from rankcast_core.endpoint import HOME_ID, KNOCK, STALE_SECONDS, Endpoint, Note, home_id
from rankcast_core.locks import Lock
from rankcast_core.spool import Spool

LOG = "daemon.log"
RUN_NAME = "run"
"""In the run's home: the path of the run folder."""

_LONG_STALE_SECONDS = 300  # judged against another host's clock, hence the margin


class SelfStarted:
    def __init__(self, spool: Spool, run_dir: Path) -> None:
        self._spool, self._run_dir, self._home = spool, run_dir, spool.home(run_dir)
        self._starts = 0
        self._next_start = 0.0
        self._watched: tuple[Note, float] | None = None
        self._serving_home: str | None = None
        self._attempts = 0

    def locate(self) -> Endpoint | None:
        note = Note.read(self._run_dir)
        if note is not None and note.home != home_id(self._home):
            if note.home == self._serving_home or not self._is_stale(note):
                return self._elsewhere(note)
        else:
            self._watched = None
        if time.monotonic() >= self._next_start and (lock := take_home(self._spool, self._run_dir)):
            try:
                if not self._claim(note):
                    discard_home_if_unused(self._home)
                    return None
                self._start(lock)
            finally:
                lock.release()
        socket = self._spool.socket(self._run_dir)
        return Endpoint(f"ipc://{socket}") if socket.exists() else None

    def reached(self) -> None:
        self._starts, self._next_start = 0, 0.0
        if self._watched is not None:
            self._serving_home = self._watched[0].home
            self._attempts -= 1

    def advice(self) -> str:
        if self._watched is not None:
            tried = ", ".join(self._watched[0].addresses) or "no address yet"
            return (
                f"the daemon of {self._run_dir} is on another host and does not answer ({tried}); set RANKCAST_HOST "
                "there to an address that this host can reach, or run `rankcast daemon` and set RANKCAST_ADDRESS"
            )
        return f"the daemon of {self._run_dir} does not answer; its log is {self._home / LOG}"

    def _is_stale(self, note: Note) -> bool:
        if self._watched is None or self._watched[0] != note:
            self._watched = (note, time.monotonic())
        unchanged = time.monotonic() - self._watched[1]
        return unchanged > STALE_SECONDS or (unchanged > 2 and time.time() - note.touched > _LONG_STALE_SECONDS)

    def _elsewhere(self, note: Note) -> Endpoint | None:
        self._watched = self._watched or (note, time.monotonic())
        if not note.addresses or note.keys is None:
            (self._run_dir / runfolder.PRIVATE / KNOCK).touch()
            return None
        self._attempts += 1
        return Endpoint(note.addresses[(self._attempts - 1) % len(note.addresses)], note.keys)

    def _claim(self, seen: Note | None) -> bool:
        """Make the note name this host. `seen` is what it was: absent, ours or stale."""
        ours = Note(home_id(self._home) or "")
        if seen is not None and seen.home == ours.home:
            return True
        try:
            if seen is None:
                ours.write(self._run_dir, replace=False)
                return True
            return self._take_over(seen, ours)
        except FileExistsError:
            return False

    def _take_over(self, stale: Note, ours: Note) -> bool:
        claim = Note.path(self._run_dir).with_suffix(".claim")
        with contextlib.suppress(FileNotFoundError):
            if time.time() - claim.stat().st_mtime > _LONG_STALE_SECONDS:
                claim.unlink()
        claim.touch(exist_ok=False)
        try:
            if Note.read(self._run_dir) != stale:
                return False
            ours.write(self._run_dir, replace=True)
            self._watched = None
            return True
        finally:
            claim.unlink(missing_ok=True)

    def _start(self, lock: Lock) -> None:
        self._next_start = time.monotonic() + min(0.1 * 2**self._starts, 30)
        self._starts = min(self._starts + 1, 10)
        self._spool.socket(self._run_dir).unlink(missing_ok=True)
        with open(self._home / LOG, "ab") as log:
            detach(self._spool, ["rankcast_daemon.solo", str(self._run_dir), str(lock.fd)], log.fileno(), (lock.fd,))


def take_home(spool: Spool, run_dir: Path) -> Lock | None:
    """Become the run's one writer on this host, or return None if there is one."""
    home = spool.home(run_dir)
    home.mkdir(0o700, parents=True, exist_ok=True)
    lock = Lock.take(home)
    if lock is not None and home_id(home) is None:
        try:
            (home / RUN_NAME).write_bytes(os.fsencode(run_dir))
            (home / HOME_ID).write_text(os.urandom(16).hex())
        except OSError:
            lock.release()
            raise
    return lock


def run_of(home: Path) -> Path | None:
    """The run folder that a home belongs to."""
    try:
        return Path(os.fsdecode((home / RUN_NAME).read_bytes()))
    except OSError:
        return None


def discard_home_if_unused(home: Path) -> None:
    """Call with the home's lock held."""
    if set(os.listdir(home)) <= {HOME_ID, RUN_NAME}:
        for name in os.listdir(home):
            (home / name).unlink()
        home.rmdir()


def detach(spool: Spool, module: list[str], log: int = subprocess.DEVNULL, fds: tuple[int, ...] = ()) -> None:
    """Run `python -m` in a session of its own, as nobody's descendant, holding none of our pipes.

    Launchers end a failed job by process group, by pid or by descent, and wait for its pipes to close. SIGTERM is
    ignored until the module has installed its own handler.
    """
    environment = os.environ | spool.environment() | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("WANDB_SERVICE", None)  # the trainer's own W&B process, which ends with it
    for name in ("PYTHONPATH", "RANKCAST_KEYS"):
        if paths := environment.get(name):
            environment[name] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    subprocess.run(
        ["/bin/sh", "-c", 'trap "" TERM HUP; "$@" &', "sh", sys.executable, "-m", *module],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        cwd="/",
        env=environment,
        pass_fds=fds,
        start_new_session=True,
    )
