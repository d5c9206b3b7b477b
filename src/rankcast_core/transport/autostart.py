"""Finding a run's own daemon, and starting it if this rank is the first to need it.

On one host the lock on the run's inbox folder decides who starts it, and between hosts the daemon record does.
A launch stays with the host that it began on, because what the daemon has acknowledged is in that host's inbox.
"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from rankcast_core import env
from rankcast_core.io.backoff import Backoff
from rankcast_core.io.locks import Lock
from rankcast_core.runfolder import layout
from rankcast_core.schema import wandb_settings
from rankcast_core.spool import inbox_folder
from rankcast_core.spool.folders import Spool
from rankcast_core.timeouts import TIMEOUTS
from rankcast_core.transport.discovery import TCP_REQUEST, DaemonRecord, Endpoint


class SelfStarted:
    def __init__(self, spool: Spool, run_dir: Path, *, for_a_job: bool = True) -> None:
        self._variables = {wandb_settings.OF_A_JOB: "1"} if for_a_job else {}
        self._spool, self._run_dir, self._inbox_dir = spool, run_dir, spool.inbox_dir(run_dir)
        self._backoff = Backoff(0.1, 30)
        self._next_start = 0.0
        self._watched: tuple[DaemonRecord, float] | None = None
        self._serving_inbox: str | None = None
        self._attempts = 0
        self.has_taken_over = False
        """From a dead daemon whose inbox is not on this host."""

    def locate(self) -> Endpoint | None:
        record = DaemonRecord.read(self._run_dir)
        if record is not None and record.inbox_id != inbox_folder.id_of(self._inbox_dir):
            if record.inbox_id == self._serving_inbox or not self._is_stale(record):
                return self._elsewhere(record)
        else:
            self._watched = None
        if time.monotonic() >= self._next_start and (lock := self._spool.lock_inbox(self._run_dir)):
            try:
                if not self._claim(record):
                    inbox_folder.discard_if_unused(self._inbox_dir)
                    return None
                self._start(lock)
            finally:
                lock.release()
        socket = self._spool.socket(self._run_dir)
        return Endpoint(f"ipc://{socket}") if socket.exists() else None

    def take_over(self) -> Lock | None:
        """Become the run's writer in place of a dead daemon. None if one is alive, which can take seconds to tell."""
        record = DaemonRecord.read(self._run_dir)
        while record and record.inbox_id != inbox_folder.id_of(self._inbox_dir) and not self._is_stale(record):
            time.sleep(TIMEOUTS.offer)
            if DaemonRecord.read(self._run_dir) != record:
                return None
        lock = self._spool.lock_inbox(self._run_dir)
        if lock is not None and not self._claim(record):
            inbox_folder.discard_if_unused(self._inbox_dir)
            lock.release()
            return None
        return lock

    def reached(self) -> None:
        self._backoff.reset()
        self._next_start = 0.0
        if self._watched is not None:
            self._serving_inbox = self._watched[0].inbox_id
            self._attempts -= 1

    def advice(self) -> str:
        if self._watched is not None:
            tried = ", ".join(self._watched[0].addresses) or "no address yet"
            return (
                f"the daemon of {self._run_dir} is on another host and does not answer ({tried}); set RANKCAST_HOST "
                "there to an address that this host can reach, or run `rankcast daemon` and set RANKCAST_ADDRESS"
            )
        return f"the daemon of {self._run_dir} does not answer; its log is {self._inbox_dir / inbox_folder.LOG}"

    def _is_stale(self, record: DaemonRecord) -> bool:
        if self._watched is None or self._watched[0] != record:
            self._watched = (record, time.monotonic())
        unchanged = time.monotonic() - self._watched[1]
        is_old = time.time() - record.touched > TIMEOUTS.long_stale_record
        return unchanged > (2 * TIMEOUTS.heartbeat if is_old else TIMEOUTS.stale_record)

    def _elsewhere(self, record: DaemonRecord) -> Endpoint | None:
        self._watched = self._watched or (record, time.monotonic())
        if not record.addresses or record.keys is None:
            (self._run_dir / layout.PRIVATE / TCP_REQUEST).touch()
            return None
        self._attempts += 1
        return Endpoint(record.addresses[(self._attempts - 1) % len(record.addresses)], record.keys)

    def _claim(self, seen: DaemonRecord | None) -> bool:
        """Make the daemon record name this host. `seen` is what it was: absent, ours or stale."""
        ours = DaemonRecord(inbox_folder.id_of(self._inbox_dir) or "")
        if seen is not None and seen.inbox_id == ours.inbox_id:
            return True
        try:
            if seen is None:
                ours.write(self._run_dir, replace=False)
                return True
            return self._take_over(seen, ours)
        except FileExistsError:
            return False

    def _take_over(self, stale: DaemonRecord, ours: DaemonRecord) -> bool:
        claim = DaemonRecord.path(self._run_dir).with_suffix(".claim")
        with contextlib.suppress(FileNotFoundError):
            if time.time() - claim.stat().st_mtime > TIMEOUTS.long_stale_record:
                claim.unlink()
        claim.touch(exist_ok=False)
        try:
            if DaemonRecord.read(self._run_dir) != stale:
                return False
            ours.write(self._run_dir, replace=True)
            self._watched, self.has_taken_over = None, True
            return True
        finally:
            claim.unlink(missing_ok=True)

    def _start(self, lock: Lock) -> None:
        self._next_start = time.monotonic() + self._backoff.next()
        self._spool.socket(self._run_dir).unlink(missing_ok=True)
        with open(self._inbox_dir / inbox_folder.LOG, "ab") as log:
            module = ["rankcast_daemon.solo", str(self._run_dir), str(lock.fd)]
            detach(module, self._spool.environment() | self._variables, log.fileno(), (lock.fd,))


def detach(module: list[str], variables: dict[str, str], log: int, fds: tuple[int, ...]) -> None:
    """Run `python -m` in a session of its own, as nobody's descendant, holding none of our pipes.

    Launchers end a failed job by process group, by pid or by descent, and wait for its pipes to close. SIGTERM is
    ignored until the module has installed its own handler.
    """
    environment = os.environ | wandb_settings.environment() | variables
    environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("WANDB_SERVICE", None)  # the trainer's own W&B process, which ends with it
    for name in ("PYTHONPATH", env.KEYS.name):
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
