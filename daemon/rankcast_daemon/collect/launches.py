"""A launch is one start of the job. This decides which launch a new stream belongs to."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from rankcast_core import runfolder
from rankcast_core.errors import FormatError
from rankcast_core.records import Identity
from rankcast_daemon.collect.groups import FIRST_POINT_SECONDS, Source, Track

RUNNING, CLOSED, INCOMPLETE = "running", "closed", "incomplete"

_SAME_JOB_SECONDS = 600.0
"""How far apart the ranks of one job may call `init` when none of them is running any more."""


@dataclass(eq=False)
class Launch:
    number: int
    id: str
    started: float
    world_size: int
    resume_step: int | None
    ranks: set[int] = field(default_factory=set)
    status: str = RUNNING
    last_step: int | None = None
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(runfolder.COUNTS, 0))

    timeout: float = 0.0
    sinks: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_announced: bool = True
    """Whether its `launch` event is out. Its other events wait for that."""
    unannounced_config: dict[str, Any] = field(default_factory=dict)
    config_ranks: dict[str, int] = field(default_factory=dict)
    """Which rank set each hyperparameter."""

    opened: float = 0.0
    sources: dict[int, Source] = field(default_factory=dict)
    mains: dict[int, Source] = field(default_factory=dict)
    tracks: dict[str, dict[str, Track]] = field(default_factory=dict)
    """By kind, then key."""
    busy: dict[Track, None] = field(default_factory=dict)
    """The tracks that have groups."""

    def summary(self) -> dict[str, Any]:
        """Its entry in `run.json`."""
        entry = {name: getattr(self, name) for name in _SUMMARY}
        return entry | {"ranks": sorted(self.ranks), "counts": dict(self.counts)}

    @classmethod
    def from_summary(cls, entry: Any) -> Launch:
        """Raises `FormatError`."""
        try:
            if all(type(entry[name]) in types for name, types in _SUMMARY.items()):
                launch = cls(**{name: entry[name] for name in _SUMMARY})
                launch.ranks = set(map(int, entry["ranks"]))
                launch.counts = {name: int(entry["counts"].get(name, 0)) for name in runfolder.COUNTS}
                if 0 < launch.number < 1 << 31 and 0 <= launch.started < 1e12:
                    return launch
        except (TypeError, KeyError, ValueError, AttributeError, OverflowError):
            pass
        raise FormatError(f"a launch in {runfolder.MANIFEST} is damaged; move that file away, or use another folder")

    def event(self) -> dict[str, Any]:
        details = {"id": self.id, "world_size": self.world_size, "resume_step": self.resume_step}
        return {"kind": "launch", "launch": self.number, "time": self.started} | details

    @property
    def is_live(self) -> bool:
        return any(not source.is_gone for source in self.mains.values())

    def update_status(self) -> None:
        if self.is_live:
            self.status = RUNNING
        elif self.mains:
            self.status = CLOSED if all(source.state == CLOSED for source in self.mains.values()) else INCOMPLETE
        elif self.status == RUNNING and all(source.is_gone for source in self.sources.values()):
            self.status = INCOMPLETE


_SUMMARY: dict[str, tuple[type, ...]] = {
    "number": (int,),
    "id": (str,),
    "started": (int, float),
    "world_size": (int,),
    "resume_step": (int, type(None)),
    "ranks": (list,),
    "status": (str,),
    "last_step": (int, type(None)),
    "counts": (dict,),
}


def choose(launches: Iterable[Launch], identity: Identity, told: int, *, is_orphan: bool) -> Launch | None:
    """The launch that this stream belongs to, or None if it begins a new one. `launches` is oldest first.

    Launchers give a job no reliable name, so a stream joins the latest launch if that lacks its rank and agrees with
    it. `told` is the launch that some daemon named for it before, if any.
    """
    everything = list(launches)
    alike = [
        launch
        for launch in everything
        if (launch.world_size, launch.resume_step) == (identity.world_size, identity.resume_step)
    ]
    for launch in alike:
        if launch.number == told and identity.rank in launch.ranks:
            return launch
    lacking = [launch for launch in alike if identity.rank not in launch.ranks]
    recent = [launch for launch in lacking if abs(launch.started - identity.started) < _SAME_JOB_SECONDS]
    if is_orphan and recent:
        return min(recent, key=lambda launch: abs(launch.started - identity.started))
    if not lacking or lacking[-1] is not everything[-1]:
        return None
    latest = lacking[-1]
    # One of its ranks may have died, and been delivered, before this one got through to the daemon.
    overlaps = any(source.clock > identity.started for source in latest.mains.values())
    just_closed = latest.status == CLOSED and abs(latest.started - identity.started) < FIRST_POINT_SECONDS
    is_open = latest.is_live or latest.status == RUNNING or just_closed
    return latest if overlaps or is_open else None
