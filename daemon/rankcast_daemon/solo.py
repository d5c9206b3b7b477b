"""The daemon that a run's first `init` starts. It serves that run alone, and leaves when the run is written out.

Started as `python -m rankcast_daemon.solo RUN_DIR FD`, where FD holds the lock on the run's home.
"""

from __future__ import annotations

import logging
import os
import sys
from pathlib import Path

from rankcast_core.endpoint import home_id
from rankcast_core.locks import Lock
from rankcast_core.records import Identity
from rankcast_core.spool import Spool
from rankcast_daemon import drain, logs
from rankcast_daemon.beacon import Beacon
from rankcast_daemon.collect.server import Server
from rankcast_daemon.settings import Settings

log = logging.getLogger("rankcast")


class OneRun:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self.beacon: Beacon | None = None

    def folder(self, run: str) -> Path:
        return self._run_dir  # other hosts may have it mounted under another name

    def owns(self, identity: Identity) -> bool:
        return identity.address is None and identity.run == str(self._run_dir)

    def on_leaving(self, keeps_inbox: bool) -> None:
        # While an inbox is kept, the note keeps the launch with this host.
        if self.beacon is not None:
            self.beacon.stop(remove_note=not keeps_inbox)


def main(run_dir: Path, lock_fd: int) -> None:
    os.set_inheritable(lock_fd, False)
    logs.configure()
    _leave_the_ranks_core()
    spool, scope = Spool.find(), OneRun(run_dir)
    server = Server(Settings(), spool, scope)
    collector = server.collector
    server.drain_on_signals()
    collector.open(run_dir, Lock(lock_fd))
    collector.admits_runs = False
    server.listen(f"ipc://{spool.socket(run_dir)}")
    displaced: list[bool] = []
    scope.beacon = Beacon(server, run_dir, home_id(spool.home(run_dir)) or "", lambda: displaced.append(True))
    leftovers = _abandoned_runs(spool, run_dir)

    def is_over() -> bool:
        if leftovers and (run := collector.runs.get(run_dir)):
            run.ledger.notices.post(
                f"{leftovers.pop()} left records on this host that were never delivered; run `rankcast drain`."
            )
            leftovers.clear()
        return (collector.is_idle and not collector.is_refusing) or bool(displaced)

    server.serve(is_over)
    if displaced:
        log.warning("a daemon on another host has taken over the run")


def _abandoned_runs(spool: Spool, run_dir: Path) -> list[str]:
    """Other runs whose daemon and ranks all died here. Their sinks may need their own environment, so we only tell."""
    names = [left.run for left in drain.find(spool)[0] if left.address is None]
    return [name for name in names if name != str(run_dir) and not spool.is_served(Path(name))]


def _leave_the_ranks_core() -> None:
    """mpirun binds each rank to a core, and we have inherited one's."""
    if hasattr(os, "sched_setaffinity") and ("OMPI_COMM_WORLD_RANK" in os.environ or "PMI_RANK" in os.environ):
        os.sched_setaffinity(0, range(os.cpu_count() or 1))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
