"""What `rankcast status` is told about a run's ranks."""

from collections.abc import Iterator
from typing import Any

from rankcast_core.protocol import wire
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.aggregate.tracks import Track
from rankcast_daemon.diagnose import stacks

_MOST_GROUPS = 12


def describe_ranks(state: RunState, now: float) -> list[dict[str, Any]]:
    """A row for each rank of the latest launch, and of earlier ones that are still running."""
    latest = max(state.launches, default=0)
    shown = [launch for launch in state.launches.values() if launch.number == latest or launch.is_live]
    return [row for launch in shown for row in _rows(launch, now)]


def describe_stacks(state: RunState, now: float) -> dict[str, list[str]]:
    """A text for each live launch."""
    live = {it.number: it.diagnosis for it in state.launches.values() if it.is_live and it.diagnosis}
    headings = {number: f"Launch {number}:\n" * (len(live) > 1) for number in live}
    return {"stacks": [headings[n] + stacks.in_full(it.whereabouts(now), _MOST_GROUPS) for n, it in live.items()]}


def _rows(launch: Launch, now: float) -> Iterator[dict[str, Any]]:
    """Steps and lag are those of one key, since keys may count in different units."""
    track = launch.pacing_track()
    steps = {number: place[1] for number, place in track.positions.items()} if track else {}
    behind = _lags(track, [stream.number for stream in launch.mains.values()]) if track else {}
    are_level = track is not None and _are_level(track, now)
    for rank, stream in sorted(launch.mains.items()):
        is_silent = stream.state == wire.OPEN and now - stream.heard_at > TIMEOUTS.silent
        yield {
            "launch": launch.number,
            "rank": rank,
            "state": "silent" if is_silent else stream.state,
            "last_step": steps.get(stream.number, stream.last_step),
            "lag_steps": behind.get(stream.number, 0),
            "lagging": behind.get(stream.number, 0) > 0 and not are_level,
            "lag_bytes": stream.unread_bytes,
            "silent_seconds": round(now - stream.heard_at, 1),
            "logged_seconds": None if stream.logged_at is None else round(now - stream.logged_at, 1),
            "accepted": stream.received,
            "dropped": stream.dropped,
            "rejected": stream.rejected,
        }


def _are_level(track: Track, now: float) -> bool:
    """Ranks send at different moments, so some always seem a few steps behind until their next offer."""
    had_all = len(track.expected) == len(track.positions)
    return had_all and bool(track.open) and now - track.head.opened < 3 * TIMEOUTS.calm_offer


def _lags(track: Track, streams: list[int]) -> dict[int, int]:
    places = {number: track.positions[number] for number in streams if number in track.positions}
    front = max(places.values(), default=(0, 0, 0))
    return {number: max(front[1] - place[1], 0) for number, place in places.items()}
