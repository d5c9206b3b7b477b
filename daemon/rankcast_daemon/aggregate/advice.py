"""What the user is told about how launches, keys and ranks stand to each other."""

from collections.abc import Iterable

from rankcast_core import limits
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate.folding import winning_fold
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.points import PendingPoint
from rankcast_daemon.aggregate.readiness import UNJOINED
from rankcast_daemon.aggregate.tracks import Track


def of_first_point(notices: Notices, launches: Iterable[Launch], launch: Launch, key: str, step: int) -> None:
    """Call for a launch's first point under a key, which other launches may have too."""
    for other in reversed(list(launches)):
        older, newer = sorted((launch, other), key=lambda either: either.number)
        if other is launch or newer.resume_step not in (None, limits.STEP):
            continue
        if older.goes_on_beside(newer):
            if any(key in tracks for tracks in other.tracks.values()):
                _of_sharing(notices, older, newer, key)
        elif newer is launch and launch.resume_step is None:
            # A launch of the first release does not say which keys it had.
            reached = older.last_steps.get(key) if older.processes or older.streams else older.last_step
            if reached is not None and step <= reached:
                notices.once(
                    ("starts over", launch.number),
                    f"this launch starts over at step {step} in a folder that has steps up to {reached}, and adds to "
                    f"it; pass resume_step={step} to supersede those, or use a new folder.",
                )
            if reached is not None:
                return


def _of_sharing(notices: Notices, older: Launch, newer: Launch, key: str) -> None:
    text = (
        f"this folder is shared: launches {older.number} and {newer.number} run at the same time and both log {key!r}, "
        "so its curve has the points of both. Give each job its own run_dir."
    )
    for launch in (older, newer):
        notices.once(("shared", launch.number), text, to=launch.listener())


def of_mixed_reductions(notices: Notices, key: str, point: PendingPoint) -> None:
    if len(asked := point.reductions()) > 1:
        notices.once(
            ("mixed", key),
            f"{key!r} was logged with {' and '.join(map(repr, sorted(asked)))} at step {point.step}, and the point "
            f"is their {winning_fold(asked)}; use one reduce for a key.",
        )


def of_thinning(notices: Notices, launch: Launch) -> None:
    if launch.rank_value_bytes >= limits.RANK_VALUE_BYTES:
        notices.once(
            ("thinning", launch.number),
            f"each rank's own values now take {limits.RANK_VALUE_BYTES / 2**30:g} GiB, so by_rank keeps fewer steps "
            "from here on. Curves, their extremes and steps that are not finite are all kept.",
        )


def of_skipped_keys(notices: Notices, launch: Launch) -> None:
    """Call when the launch has finished. A rank in `ranks` that was refused or dropped has been told already."""
    logged = {key for tracks in launch.tracks.values() for key in tracks}
    unlogged = [key for key in launch.skipped if key not in logged and f"{key}_batch0" not in logged]
    if unlogged and not (launch.counts["rejected"] or launch.counts["dropped"]):
        rank = launch.skipped[unlogged[0]]
        more = f" (nor were {len(unlogged) - 1} more keys)" if unlogged[1:] else ""
        notices.once(
            ("skipped", launch.number),
            f"{unlogged[0]!r} was never logged{more}: rank {rank} made the call but is not in its ranks, which are 0 "
            f"by default for all but scalars. Pass ranks={rank}, or ranks=run.rank.",
        )


def awaited(launch: Launch, track: Track, blocker: int) -> str:
    """Whom the track's oldest open point waits for, in words. Empty if only for a rank that may still add to it."""
    if blocker in track.head.parts:
        return ""
    who = "ranks that have not called init" if blocker == UNJOINED else f"rank {launch.streams[blocker].rank}"
    return f"{track.key!r:.80} at step {track.head.step} waits for {who}"


def of_long_wait(notices: Notices, launch: Launch, track: Track, blocker: int, now: float) -> None:
    """Tell a rank in `flush` or `close` who holds it up. A key's first point is never held for long."""
    if (
        track.last is not None
        and now - track.head.opened > TIMEOUTS.long_wait
        and (why := awaited(launch, track, blocker))
    ):
        waiting = [launch.streams[number] for number in track.head.parts if number in launch.streams]
        waiting = [s for s in waiting if s.waiting_since is not None and now - s.waiting_since > TIMEOUTS.long_wait]
        if waiting:
            notices.once(
                ("waits", launch.number, track.key),
                f"{why}, which logged that key before. If only some ranks log it, name them with ranks=.",
                to=min(waiting, key=lambda stream: stream.rank),
            )
