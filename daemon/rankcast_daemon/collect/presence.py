"""Who is still there: which streams have fallen silent, who hears the notices, and what `rankcast status` shows."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from rankcast_core import wire
from rankcast_daemon.collect.groups import FIRST_POINT_SECONDS, SILENT_SECONDS, Source
from rankcast_daemon.collect.launches import Launch
from rankcast_daemon.collect.ledger import Ledger

_LOST_SECONDS = 60.0
_CHILD_MEMORY_SECONDS = 60.0
_LONELY_SECONDS = 60.0


def review(ledger: Ledger, rings: Container[str], now: float, *, is_draining: bool) -> None:
    """Give up on silent streams. `rings` are the streams that have a ring on this host."""
    latest = max(ledger.launches, default=0)
    for launch in ledger.launches.values():
        # A newer launch is the sign that silent ranks on other hosts are dead, as after an elastic restart.
        patience = SILENT_SECONDS if is_draining or launch.number < latest else max(launch.timeout, _LOST_SECONDS)
        for source in launch.sources.values():
            silence = now - source.heard_at
            if source.state != wire.OPEN or silence <= SILENT_SECONDS:
                continue
            if source.is_local and source.stream not in rings:
                source.state = wire.DEAD
            elif source.is_lost or silence <= patience:
                continue
            else:
                source.is_lost = True
            ledger.touch(source)
            launch.update_status()
        if launch.is_live and now - launch.opened > _LONELY_SECONDS:
            warn_if_split(ledger, launch)


def warn_if_split(ledger: Ledger, launch: Launch) -> None:
    if 0 not in launch.ranks and launch.mains:
        ledger.notices.once(
            ("split", launch.number),
            "rank 0 has not joined this run. Every rank must pass the same run_dir, so keep the time out of its name. "
            "Hosts that share no file system need one `rankcast daemon`, named by RANKCAST_ADDRESS on every rank.",
        )


def forget_children(ledger: Ledger, progress: dict[int, tuple[int, int]], now: float) -> None:
    for source in list(ledger.sources.values()):
        is_over = source.is_child and source.state != wire.OPEN and now - source.heard_at > _CHILD_MEMORY_SECONDS
        is_delivered = is_over and progress.get(source.number) == (source.received, source.offset)
        if is_delivered and not any(source.number in group.parts for group in ledger.groups()):
            ledger.forget(source)


def awaits_ranks(launch: Launch, now: float) -> bool:
    """Whether ranks that have not called `init` yet are still to be expected."""
    return bool(launch.mains) and len(launch.ranks) < launch.world_size and now < launch.opened + FIRST_POINT_SECONDS


def audience(ledger: Ledger, dismissed: Container[int], now: float) -> Source | None:
    """Rank zero of the latest launch, or the lowest rank that is listening if it is not."""
    for launch in reversed(ledger.launches.values()):
        if 0 not in launch.ranks and awaits_ranks(launch, now):
            return None
        for rank in sorted(launch.mains):
            source = launch.mains[rank]
            if source.state != wire.DEAD and source.number not in dismissed and now - source.heard_at < SILENT_SECONDS:
                return source
    return None


def describe(ledger: Ledger, now: float) -> list[dict[str, Any]]:
    """A row for each rank of the latest launch, and of earlier ones that are still running."""
    latest = max(ledger.launches, default=0)
    return [
        {
            "launch": launch.number,
            "rank": rank,
            "state": "silent" if s.state == wire.OPEN and now - s.heard_at > SILENT_SECONDS else s.state,
            "last_step": s.last_step,
            "lag_steps": 0 if s.last_step is None else furthest - s.last_step,
            "lag_bytes": s.unread_bytes,
            "silent_seconds": round(now - s.heard_at, 1),
            "accepted": s.received,
            "dropped": s.dropped,
            "rejected": s.rejected,
        }
        for launch in ledger.launches.values()
        if launch.number == latest or launch.is_live
        for furthest in [max((s.last_step for s in launch.mains.values() if s.last_step is not None), default=0)]
        for rank, s in sorted(launch.mains.items())
    ]
