"""The daemon that a run's first `init` starts. It serves that run alone, and leaves when the run is written out."""

import contextlib
import logging
import os
from pathlib import Path

from rankcast_core.io.locks import Lock
from rankcast_core.protocol.records import Identity
from rankcast_core.spool import inbox_folder
from rankcast_core.spool.folders import Spool
from rankcast_core.transport import dead_rings
from rankcast_daemon.admin import drain
from rankcast_daemon.app import json_logging
from rankcast_daemon.app.advertise import Advertiser
from rankcast_daemon.base.settings import Settings
from rankcast_daemon.server.loop import Server

_OF_A_BOUND_RANK = (
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "SLURM_STEP_ID",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_CPU_BIND",
)
"""Not SLURM_PROCID: a plain batch script has that too, and its cores are all that the job was given."""

log = logging.getLogger("rankcast")


class SingleRunScope:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self.advertiser: Advertiser | None = None

    def folder(self, run: str) -> Path:
        return self._run_dir  # other hosts may have it mounted under another name

    def owns(self, identity: Identity) -> bool:
        return identity.address is None and identity.run == str(self._run_dir)

    def on_leaving(self, keeps_inbox: bool) -> None:
        # While an inbox is kept, the daemon record keeps the launch with this host.
        if self.advertiser is not None:
            self.advertiser.stop(remove_record=not keeps_inbox)


def main(run_dir: Path, lock_fd: int) -> None:
    os.set_inheritable(lock_fd, False)
    json_logging.configure()
    _leave_the_ranks_core()
    spool, scope = Spool.find(), SingleRunScope(run_dir)
    server = Server(Settings(), spool, scope)
    collector = server.collector
    server.drain_on_signals()
    collector.open(run_dir, Lock(lock_fd))
    collector.admits_runs = False
    server.listen(f"ipc://{spool.socket(run_dir)}")
    displaced: list[bool] = []
    scope.advertiser = Advertiser(
        server, run_dir, inbox_folder.id_of(spool.inbox_dir(run_dir)) or "", lambda: displaced.append(True)
    )
    leftovers = _abandoned_runs(spool, run_dir)

    def is_over() -> bool:
        if leftovers and (run := collector.runs.get(run_dir)):
            run.state.notices.post(f"{dead_rings.advice(leftovers)}.")
            leftovers.clear()
        return (collector.is_idle and not collector.is_refusing) or bool(displaced)

    server.serve(is_over)
    if displaced:
        log.warning("a daemon on another host has taken over the run")


def _abandoned_runs(spool: Spool, run_dir: Path) -> list[str]:
    """Other runs whose daemon and ranks all died here. Their sinks may need their own environment, so we only tell."""
    names = [left.run for left in drain.find(spool)[0] if left.address is None]
    names = list(dict.fromkeys(names + dead_rings.left_behind(spool.rings())))
    return [name for name in names if name != str(run_dir) and not spool.is_served(Path(name))]


def _leave_the_ranks_core() -> None:
    """mpirun and srun bind each rank to a core, and we have inherited one's. A cgroup's limit still holds."""
    if hasattr(os, "sched_setaffinity") and any(name in os.environ for name in _OF_A_BOUND_RANK):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, range(os.cpu_count() or 1))
