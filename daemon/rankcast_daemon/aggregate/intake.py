"""Taking a stream's records into the points that they are parts of."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rankcast_core import limits
from rankcast_core.protocol import key_lists
from rankcast_core.protocol.records import FactsRecord, KeptRecord, ParcelRecord, ScalarsRecord
from rankcast_core.runfolder.kept import KEPT
from rankcast_daemon.aggregate import alerting, kept, partial, sweeping, watching
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.points import SCALAR, Part, PendingPoint
from rankcast_daemon.aggregate.routes import Routes
from rankcast_daemon.aggregate.streams import StreamState
from rankcast_daemon.aggregate.tracks import Track

if TYPE_CHECKING:
    from rankcast_daemon.aggregate.run_state import RunState

_MOST_TOLD_KEYS = 1000


def add_scalars(state: RunState, stream: StreamState, record: ScalarsRecord, now: float) -> None:
    launch = _receive(state, stream, record.step, record.time, now)
    watching.add_scalars(launch, stream, record, now)
    step, time, keys, *rest = record
    state.changes.journal.append((stream.launch, stream.number, stream.received, (step, time, keys.packed, *rest)))
    if _fold_in(state, launch, stream, record, now):
        cure = "keep steps and ids out of keys"
        state.fail(launch, "", f"{keys.keys[-1]!r} is past the limit of {limits.KEYS:,} keys in a launch; {cure}")


def _fold_in(state: RunState, launch: Launch, stream: StreamState, record: ScalarsRecord, now: float) -> bool:
    """Returns whether keys were left out, because the launch has too many."""
    routes = launch.routes = launch.routes or Routes(launch.tracks.setdefault(SCALAR, {}))
    changed = state.since_snapshot
    for track, pick in routes.of(record.keys, functools.partial(_note_split, state, launch)):
        point = track.add(stream, record, record.values if pick is None else pick(record.values), now)
        changed.parts += 1
        if point not in changed.points:
            state.note_point(launch, track, point)
        if track.peaks or track.moved:
            _note_going_back(state, launch, stream, track, record.step)
    return record.keys.packed in routes.refused


def _note_split(state: RunState, launch: Launch, whole: Track, pieces: list[Track]) -> None:
    """One piece begins with the same key as the whole, and so takes its row in the inbox."""
    changed, state.changes.needs_snapshot = state.since_snapshot, True
    for point in whole.open.values():
        state.note_written(launch, whole, point)
    changed.tracks.pop(whole, None)
    launch.busy.pop(whole, None)
    partial.pass_on(launch, whole, pieces)
    for piece in pieces:
        changed.tracks[piece] = launch
        for point in piece.open.values():
            state.note_point(launch, piece, point)


def replay(state: RunState, journal: Iterable[Any], now: float) -> None:
    """Bring the last snapshot up to date. The events of the points that it names have been made already."""
    for number, *entry in journal:
        launch = state.launches[number]
        if len(entry) == 1:
            track = launch.tracks[SCALAR][entry[0]]
            if not sweeping.leave_out(state, launch, track):
                track.seal(launch.world_size)
                state.note_written(launch, track, track.sealed.popleft())
            continue
        stream, (step, time, keys, *rest) = (
            dataclasses.replace(launch.streams[entry[0]], received=entry[1]),
            entry[2],
        )
        if isinstance(keys, dict):  # Version 1 has a mapping here, and a track for each key.
            records = [ScalarsRecord.of(step, time, {key: value}, *rest) for key, value in keys.items()]
        else:
            records = [ScalarsRecord(step, time, key_lists.unpack(keys), *rest)]
        for record in records:
            _fold_in(state, launch, stream, record, now)


def add_parcel(state: RunState, stream: StreamState, record: ParcelRecord, name: str, now: float) -> None:
    """`name` is the parcel's file in the inbox."""
    launch = _receive(state, stream, record.step, record.time, now)
    tracks = launch.tracks.setdefault(record.kind, {})
    track = tracks.get(record.key) or tracks.setdefault(record.key, Track(record.kind, key_lists.of((record.key,))))
    state.note_point(launch, track, track.add(stream, record, [[name, record.size]], now))
    state.files.hold([[name, record.size]], counted=True)
    _note_going_back(state, launch, stream, track, record.step)


def add_kept(state: RunState, stream: StreamState, record: KeptRecord, name: str | None, now: float) -> None:
    """A kept batch is a sealed point of one part, outside the steps. It has a file if it was admitted."""
    launch = state.launches[stream.launch]
    stream.received += 1
    state.count(launch, "accepted")
    if name is None:
        return kept.skip(state.notices, launch, stream, record)
    tracks = launch.tracks.setdefault(KEPT, {})
    track = tracks.get(record.key) or tracks.setdefault(record.key, Track(KEPT, key_lists.of((record.key,))))
    path = kept.take(launch, stream, record)
    part = Part([[name, record.size]], 1, stream.received, record.time, stream.rank, "sum", logged=path)
    point = PendingPoint((0, record.step, 0), None, now, {stream.number: part}, revision="")
    track.append_sealed(point)
    state.files.hold(point.files(), counted=True)
    state.note_point(launch, track, point)
    state.to_render.append((launch, track, point))


def add_unreadable(state: RunState, stream: StreamState, reason: str) -> None:
    stream.received += 1
    state.count(state.launches[stream.launch], "accepted")
    state.fail(state.launches[stream.launch], "", f"rank {stream.rank}: {reason}")


def _receive(state: RunState, stream: StreamState, step: int, time: float, now: float) -> Launch:
    launch = state.launches[stream.launch]
    stream.received += 1
    time = min(time, stream.offered_at)  # a caller may give a record any time
    stream.clock, stream.last_step = time, step
    watching.logged(launch, stream, time, now)
    launch.counts["accepted"] += 1
    for number in range(launch.number + 1, next(reversed(state.launches)) + 1):
        later = state.launches.get(number)
        if later and later.streams and number not in stream.beside and time + stream.skew > later.began:
            stream.beside[number] = stream.received
    if launch.last_step is None or step > launch.last_step:
        launch.last_step = step
    return launch


def _note_going_back(state: RunState, launch: Launch, stream: StreamState, track: Track, step: int) -> None:
    while track.moved:
        state.note_point(launch, track, track.moved.pop())
    key, before = track.key, track.peaks.get(stream.number, step)
    if step >= before:
        return
    state.notices.once(
        ("backwards", launch.number),
        f"{key!r} went back from step {before} to {step} on rank {stream.rank}. These are kept as new points, but "
        "TensorBoard hides the earlier ones; use a step that only grows.",
    )


def add_facts(state: RunState, stream: StreamState, record: FactsRecord, now: float = 0.0) -> None:
    launch, stream.process = state.launches[stream.launch], stream.process | record.ending
    for key in record.skipped if len(launch.skipped) < _MOST_TOLD_KEYS else ():
        launch.skipped.setdefault(key, stream.rank)
    if len(launch.partial) < limits.KEYS:
        launch.partial.update(record.partial)
    if dead := watching.add_facts(launch, stream, record, now):
        state.touch(dead)
    if record.alert and (reason := alerting.add_alert(launch, stream, record.alert, now)):
        state.fail(launch, "alert", reason)
