"""How each rank and each launch ended, as entries of `run.json` and as events."""

from typing import Any

from rankcast_core.protocol import wire
from rankcast_core.runfolder import outcomes
from rankcast_daemon.aggregate.launches import INCOMPLETE, Launch
from rankcast_daemon.aggregate.streams import StreamState


def of_rank(stream: StreamState) -> str | None:
    if stream.outcome:
        return stream.outcome
    if stream.state == wire.CLOSED:
        return outcomes.FINISHED if stream.process.get("pid") else None
    return outcomes.LOST if stream.is_gone else outcomes.RUNNING


def record(launch: Launch, wall_time: float, *, awaits_ranks: bool) -> list[dict[str, Any]]:
    """Bring the launch's entries up to date. Returns an event for each rank that has ended, and last for the launch."""
    events: list[dict[str, Any]] = []
    head = {"launch": launch.number, "time": wall_time}
    pacing = launch.pacing_track() if launch.changed_ranks else None
    for rank, stream in sorted(launch.changed_ranks.items()):
        outcome = of_rank(stream)
        entry = {"rank": rank, "host": "", "pid": 0, "fingerprint": ""} | stream.process | {"outcome": outcome}
        if outcome != outcomes.RUNNING:
            place = pacing and pacing.positions.get(stream.number)
            entry["last_step"] = place[1] if place else stream.last_step
            if outcome and outcome != stream.recorded:
                stream.recorded = outcome
                events.append({"kind": "rank"} | head | entry)
        launch.processes[rank] = entry
    launch.changed_ranks = {}
    if launch.status == INCOMPLETE:  # also when all that is known of it comes from `run.json`
        for rank, entry in launch.processes.items():
            if entry["outcome"] == outcomes.RUNNING:
                launch.processes[rank] = entry | {"outcome": outcomes.LOST}
    launch.outcome = outcomes.of_launch(launch.processes.values())
    if awaits_ranks and launch.outcome == outcomes.FINISHED:
        launch.outcome = outcomes.RUNNING
    launch.has_news = not launch.is_live and (awaits_ranks or bool(launch.busy))
    if not (launch.is_live or launch.has_news) and launch.outcome not in (launch.recorded, None, outcomes.RUNNING):
        launch.recorded = launch.outcome
        events.append({"kind": "end"} | head | {"outcome": launch.outcome})
    return events
