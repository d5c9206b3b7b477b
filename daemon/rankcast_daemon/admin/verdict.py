"""What `rankcast diagnose` reports. It comes from the run folder, which it does not change."""

import contextlib
import dataclasses
import time
from pathlib import Path
from typing import Any

import numpy as np

from rankcast_core.runfolder import alerts, layout, outcomes
from rankcast_core.runfolder.history import Contents
from rankcast_core.spool.folders import Spool
from rankcast_core.transport.connection import Unreachable
from rankcast_daemon.admin.status_client import RunningDaemon, ask_status
from rankcast_daemon.aggregate.launches import Launch

_LAST_POINTS = 64
_RANK_FIELDS = ("rank", "host", "pid", "outcome", "last_step", "error", "traceback", "exit_status")


def of_folder(run_dir: Path) -> dict[str, Any]:
    """Raises `OSError` or `ValueError` if it is not a run."""
    layout.require_run(run_dir)
    manifest, contents = outcomes.judged(layout.read_manifest(run_dir), time.time()), Contents(run_dir)
    launches = [Launch.from_summary(entry).summary() for entry in manifest["launches"]]
    launch = outcomes.deciding(launches) if launches else {"number": 0, "world_size": 0}
    found = alerts.in_order(contents.alerts)
    own = [alert for alert in found if alert.launch == launch["number"] and alert.level != alerts.INFO]
    # One that the job got over did not end it, and neither did a slow rank.
    first = min(
        own, key=lambda alert: (alert.resolved, alert.kind == alerts.USER, alert.kind == alerts.STRAGGLER), default=None
    )
    return {
        "dir": str(run_dir),
        "launch": launch["number"],
        "world_size": launch["world_size"],
        **({"optional_ranks": True} if launch.get("optional_ranks") else {}),
        "outcome": launch.get("outcome"),
        "verdict": first and dataclasses.asdict(first),
        "alerts": list(map(dataclasses.asdict, found)),
        "kept": [
            {"key": key, "step": it.step, "rank": it.rank, "path": str(it.path.relative_to(run_dir))}
            for key, batches in contents.kept.items()
            for it in batches
            if it.launch == launch["number"]
        ],
        "ranks": _ranks(run_dir, launch, contents),
    }


def _ranks(run_dir: Path, launch: dict[str, Any], contents: Contents) -> list[dict[str, Any]]:
    """`run.json` lists only some ranks, and the events only those that have ended."""
    unlisted = {"outcome": outcomes.RUNNING if launch.get("outcome") == outcomes.RUNNING else None}
    ranks = {rank: {"rank": rank} | unlisted for rank in launch.get("ranks", ())}
    for entry in [*contents.endings.get(launch["number"], ()), *outcomes.processes_of(launch)]:
        if type(rank := entry.get("rank")) is int:
            ranks[rank] = ranks.get(rank, {}) | entry
    if any(entry.get("last_step") is None for entry in ranks.values()):
        for rank, step in (_live_steps(run_dir, launch["number"]) or _stored_steps(launch, contents)).items():
            if rank in ranks and ranks[rank].get("last_step") is None:
                ranks[rank]["last_step"] = step
    return [{name: entry.get(name) for name in _RANK_FIELDS} for _, entry in sorted(ranks.items())]


def _live_steps(run_dir: Path, launch: int) -> dict[int, int]:
    with contextlib.suppress(Unreachable, OSError):
        if (spool := Spool.find()).is_served(run_dir):
            runs = ask_status(RunningDaemon(spool, run_dir), timeout=2)["runs"]
            return {row["rank"]: row["last_step"] for run in runs for row in run["ranks"] if row["launch"] == launch}
    return {}


def _stored_steps(launch: dict[str, Any], contents: Contents) -> dict[int, int]:
    """By the launch's key that has most points."""
    curves = contents.curves
    if (key := max(launch.get("last_steps", ()), key=curves.count, default=None)) is None:
        return {}
    found = curves.select(key)
    found = found.only(curves.column(found, "launch") == launch["number"])
    steps, values = curves.by_rank(found.only(np.arange(len(found.rows))[::-1] < _LAST_POINTS))
    return {int(rank): int(steps[at]) for at, rank in zip(*(~np.ma.getmaskarray(values)).nonzero(), strict=True)}
