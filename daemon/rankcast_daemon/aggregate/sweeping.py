"""Turning what a run's state holds into events: launches in their order, points that are ready, and endings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rankcast_core.runfolder import order, outcomes
from rankcast_core.runfolder.events import LATE
from rankcast_core.runfolder.kept import KEPT
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate import (
    advice,
    alerting,
    configs,
    endings,
    folding,
    launches,
    lowest_rank,
    partial,
    readiness,
    scalar_events,
    watching,
)
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.points import SCALAR, PendingPoint, interleaved
from rankcast_daemon.aggregate.tracks import Track

if TYPE_CHECKING:
    from rankcast_daemon.aggregate.run_state import RunState


def sweep(state: RunState, now: float, wall_time: float, *, force: bool = False, is_hurried: bool = False) -> None:
    """Seal the points that are ready, and turn those that are finished into events.

    With `force`, no point waits. With `is_hurried`, no launch waits for ranks that have not called `init`.
    """
    held: list[tuple[float, int]] = []
    state.holdups = {}
    for launch in state.launches.values():
        if not launch.is_announced and not _announce(state, launch, now, force):
            alerting.review(launch, state.notices, state.note, now, wall_time, force)
            continue
        if launch.has_unannounced:
            configs.announce(state, launch, wall_time)
        if oldest := launch.busy and _make_points(state, launch, now, force):
            held.append((oldest[0].head.opened, oldest[1]))
            state.holdups[launch.number] = advice.awaited(launch, *oldest)
            advice.of_long_wait(state.notices, launch, *oldest, now)
        alerting.review(launch, state.notices, state.note, now, wall_time, force)
        if launch.notes:
            state.changes.events += launch.notes
            state.changes.launches.add(launch)
            launch.notes = []
        if launch.has_news:
            _record_endings(state, launch, wall_time, not (force or is_hurried) and launch.awaits_ranks(now))
    state.blocker = min(held, key=lambda hold: hold[0])[1] if held else None


def _make_points(state: RunState, launch: Launch, now: float, force: bool) -> tuple[Track, int] | None:
    """Returns the track with the oldest point that is still open, and the stream that it waits for."""
    oldest = None
    made: list[dict[str, Any]] = []
    forcing = [stream for stream in launch.streams.values() if stream.forced]
    for track in list(launch.busy):
        while track.open:
            blocker = None if force else readiness.blocker(track, launch, forcing, now)
            if blocker is not None:
                if oldest is None or track.head.opened < oldest[0].head.opened:
                    oldest = track, blocker
                break
            _seal(state, launch, track)
        while track.sealed and (track.kind == SCALAR or track.sealed[0].rendered is not None):
            made.extend(_write(state, launch, track, track.sealed.popleft(), now))
        if not track.open and not track.sealed:
            del launch.busy[track]
    state.changes.events += interleaved(made)
    return oldest


def _record_endings(state: RunState, launch: Launch, wall_time: float, awaits_ranks: bool) -> None:
    before, streams = launch.outcome, list(launch.changed_ranks.values())
    events = endings.record(launch, wall_time, awaits_ranks=awaits_ranks)
    state.changes.events += events
    for stream in streams:
        state.touch(stream)
    if events or launch.outcome != before:
        state.changes.launches.add(launch)
    if not launch.is_live and len(launch.ranks) == launch.world_size and launch.outcome == outcomes.FINISHED:
        advice.of_skipped_keys(state.notices, launch)


def _announce(state: RunState, launch: Launch, now: float, force: bool) -> bool:
    """A launch's events follow those of the launches that it replaces. Launches that run together just mix."""
    for earlier in state.launches.values():
        if earlier is launch:
            break
        if force or (earlier.is_announced and not earlier.busy and not earlier.is_live):
            continue
        is_heard = any(s.heard_at > launch.opened + 1 and not s.is_gone for s in earlier.mains.values())
        # A silent earlier launch holds this one up only for as long as `liveness` needs to give up on its ranks.
        if not is_heard and not (earlier.is_live and now > launch.opened + TIMEOUTS.silent + 2 * TIMEOUTS.review):
            return False
    previous = state.launches.get(launch.number - 1)
    if previous is not None and previous.status == launches.INCOMPLETE:
        steps = [it["last_step"] for it in previous.processes.values() if type(it.get("last_step")) is int]
        # The launch's own is only the fallback: it is the highest of any key, and one key may count tokens.
        step = max(steps, default=previous.last_step)
        reached = "" if step is None else f"; its last step was {step}"
        state.notices.post(f"the previous launch in this folder did not close and is marked incomplete{reached}.")
    launch.is_announced = True
    state.changes.launches.add(launch)
    state.changes.events.append(launch.event())
    return True


def leave_out(state: RunState, launch: Launch, track: Track) -> bool:
    """Discard the oldest open point if it is only for the lowest rank, and that rank has no part in it."""
    point = track.head
    if not lowest_rank.applies(launch, point) or lowest_rank.own_share(launch, track, point).parts:
        return False
    track.discard()
    state.note_written(launch, track, point)
    return True


def _seal(state: RunState, launch: Launch, track: Track) -> None:
    if track.kind == SCALAR:
        if not leave_out(state, launch, track):
            track.seal(launch.world_size)
        state.changes.journal.append((launch.number, track.key))
        return
    own, before = track.head.files(), track.last
    if leave_out(state, launch, track):
        state.changes.unused_files += state.files.release(own, counted=True)
        return
    if lowest_rank.applies(launch, track.head):
        track.head.parts = lowest_rank.own_share(launch, track, track.head).parts
    point = track.seal(launch.world_size)
    state.files.hold(point.files(), counted=True)
    if track.last is not before and track.last is not None:
        state.files.hold(track.last.files(), counted=False)
        state.changes.unused_files += state.files.release(before.files() if before else [], counted=False)
    state.changes.unused_files += state.files.release(own, counted=True)
    state.note_point(launch, track, point)
    state.to_render.append((launch, track, point))


def _write(state: RunState, launch: Launch, track: Track, point: PendingPoint, now: float) -> Iterator[dict[str, Any]]:
    state.note_written(launch, track, point)
    if reason := partial.why_untrue(launch, track, point):
        return state.fail(launch, track.key, reason)
    whole = point
    if track.kind == SCALAR and lowest_rank.applies(launch, point):
        point = lowest_rank.own_share(launch, track, point)
    event = point.event(launch.number, track.kind, track.key)
    if not point.revision and track.kind != KEPT:
        event |= _place_in_time(launch, point)
        _note_steps(state, launch, track, point.step)
    advice.of_mixed_reductions(state.notices, track.key, point)
    if point.revision == LATE:
        _count_late(state, launch, track, point)
    if point.rendered is None:
        yield (event := scalar_events.complete(event, launch, track, point))
        if len(point.parts) < len(whole.parts):
            event = event | {"extremes": folding.fold(whole, len(track.keys.keys)).extremes()}
        watching.add_point(launch, track, whole, event, now)
        advice.of_thinning(state.notices, launch)
        return
    state.changes.unused_files += state.files.release(point.files(), counted=True)
    for topic, hint in point.rendered.hints.items():
        state.notices.once(("hint", track.key, topic), f"{track.key!r}: {hint}")
    for reason in point.rendered.failures:
        state.fail(launch, track.key, reason)
    if point.rendered.event:
        yield (event | point.rendered.event | ({"path": point.ordered_parts()[0].logged} if track.kind == KEPT else {}))


def _place_in_time(launch: Launch, point: PendingPoint) -> dict[str, Any]:
    """What a resume needs to know of a point. A child process's record numbers say nothing of its rank's."""
    numbers, beside = [], 0
    for number, part in point.parts.items():
        stream = launch.streams[number]
        if stream.owner == stream.id:
            numbers.append((part.rank, int(part.first_record)))
        if stream.beside:
            beside = max([beside] + [later for later, first in stream.beside.items() if first <= part.first_record])
    fields = {"order": order.pack(sorted(numbers), launch.world_size), "beside": beside}
    return {name: value for name, value in fields.items() if value}


def _note_steps(state: RunState, launch: Launch, track: Track, step: int) -> None:
    for key in track.keys.keys[: launches.LEADING_KEYS]:
        if key not in launch.last_steps:
            if len(launch.last_steps) >= launches.LEADING_KEYS:
                break
            advice.of_first_point(state.notices, state.launches.values(), launch, key, step)
        launch.last_steps[key] = step
    state.changes.launches.add(launch)


def _count_late(state: RunState, launch: Launch, track: Track, point: PendingPoint) -> None:
    state.count(launch, "late", len(point.parts) * len(track.keys.keys))
    state.notices.once(
        ("late", launch.number),
        f"part of {track.key!r} at step {point.step} came after that point was written. rankcast.read includes it; "
        "the other sinks do not, and it is counted as late.",
    )
