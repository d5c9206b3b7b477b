"""Whom a point waits for. `docs/ranks.md` states these rules for users."""

from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate import lowest_rank
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.points import PendingPoint
from rankcast_daemon.aggregate.streams import StreamState
from rankcast_daemon.aggregate.tracks import Track

UNJOINED = -1
"""Stands for a rank that has no stream yet, where a stream's number is expected."""


def blocker(track: Track, launch: Launch, forcing: list[StreamState], now: float) -> int | None:
    """A stream that the track's oldest open point waits for, or None if it is ready."""
    point, last = track.head, track.last
    for stream in forcing:
        # Points are written in order, so forcing one forces those before it.
        for held in (point, track.open.get(track.positions.get(stream.number, point.place), point)):
            if stream.number in held.parts and held.parts[stream.number].first_record <= stream.forced:
                return None
    is_own = lowest_rank.applies(launch, point)
    if is_own and lowest_rank.has_passed(launch, track):
        return None
    unfinished = _unfinished(track, launch, now)
    if last is not None and point.place <= last.place:
        return unfinished
    find = _absent_of_own if is_own else _absent_at_first if last is None else _absent
    absent = find(track, launch, now)
    return unfinished if absent is None else absent


def _unfinished(track: Track, launch: Launch, now: float) -> int | None:
    """A stream that may add to the point again. The last to arrive is the likeliest."""
    point, streams = track.head, launch.streams
    patience = max(launch.timeout, TIMEOUTS.first_point)
    for number in reversed(point.parts) if track.adds_up else ():
        if track.positions[number] == point.place:
            stream, part = streams[number], point.parts[number]
            is_recent = part.first_record > stream.flushed and 0 <= stream.clock - part.time < TIMEOUTS.quiet
            if is_recent and _is_awaited(stream, point, patience, launch, now):
                return number
    for number in point.parts if len(streams) > len(launch.mains) else ():
        if streams[number].is_child and _siblings_may_follow(point, streams[number], launch, now):
            return number
    return None


def _absent_at_first(track: Track, launch: Launch, now: float) -> int | None:
    """Nobody knows yet who logs this key, so its first point waits briefly for every rank that was asked to."""
    point, briefly = track.head, min(launch.timeout, TIMEOUTS.first_point)
    ranks = range(launch.world_size) if point.members is None else set(point.members)
    # A world of a million ranks must not cost a million steps for each key.
    may_join = now < point.opened + briefly and (launch.lacks_ranks or launch.awaits_ranks(now))
    for rank in ranks if may_join else [rank for rank in launch.mains if rank in ranks]:
        stream = launch.mains.get(rank)
        if stream is None:
            return UNJOINED
        if track.positions.get(stream.number, ()) < point.place and _is_awaited(stream, point, briefly, launch, now):
            present = {part.rank for part in point.parts.values()}  # perhaps by way of their child processes
            return None if rank in present and len(present) == len(ranks) else stream.number
    return None


def _absent(track: Track, launch: Launch, now: float) -> int | None:
    """A stream that has logged this key before, and has not reached the point."""
    point, briefly = track.head, min(launch.timeout, TIMEOUTS.first_point)
    if len(point.parts) == len(track.positions):
        return None
    members = None if point.members is None else set(point.members)
    for number, position in track.positions.items():
        stream = launch.streams.get(number) if position < point.place else None
        if stream is not None and (members is None or stream.rank in members):
            patience = min(briefly, TIMEOUTS.quiet)  # it skipped the last point, but its records may be on their way
            if number in track.expected and not stream.is_child:
                patience = briefly if point.place[2] else launch.timeout
            if _is_awaited(stream, point, patience, launch, now):
                return number
    return None


def _absent_of_own(track: Track, launch: Launch, now: float) -> int | None:
    """For a point of `lowest_rank`. A rank's count may be far behind, so no wait is long."""
    point, lowest = track.head, lowest_rank.of(launch, track)
    if track.last is None and lowest and launch.awaits_ranks(now):
        return UNJOINED
    for stream in launch.mains.values():
        if (stream.number in track.positions or track.last is None) and stream.number not in point.parts:
            patience = min(launch.timeout, TIMEOUTS.first_point if stream.rank < lowest else TIMEOUTS.quiet)
            if track.positions.get(stream.number, ()) < point.place and _is_awaited(
                stream, point, patience, launch, now
            ):
                return stream.number
    return None


def _is_awaited(stream: StreamState, point: PendingPoint, patience: float, launch: Launch, now: float) -> bool:
    """Time counts against a stream only once we have read all that it had then, so a backlog gives no false point."""
    deadline = point.opened + patience
    if stream.is_gone or stream.caught_up_at >= deadline:
        return False
    return now < deadline or now - stream.heard_at < max(launch.timeout, TIMEOUTS.silent)


def _siblings_may_follow(point: PendingPoint, child: StreamState, launch: Launch, now: float) -> bool:
    """DataLoader workers share their rank's steps among them, and start at different times."""
    main = launch.mains.get(child.rank)
    asked = child.is_waiting or (main is not None and (main.is_waiting or main.is_gone))
    return not asked and now < point.opened + TIMEOUTS.first_point
