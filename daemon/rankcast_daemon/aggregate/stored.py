"""A run's state as the plain rows that the inbox stores, and back. A field that a row lacks has its default."""

import dataclasses
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from rankcast_core.protocol import key_lists
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.points import SCALAR, Part, PendingPoint
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.aggregate.streams import StreamState
from rankcast_daemon.aggregate.tracks import Cohort, Track

_LAUNCH_FIELDS = (
    "timeout",
    "sinks",
    "is_announced",
    "unannounced_config",
    "config_ranks",
    "jobs",
    "skipped",
    "recorded",
    "partial",
    "rank_value_bytes",
    "notes",
    "kept",
    "watch",
    "alerts",
    "kept_causes",
    "unannounced_about",
    "about_ranks",
    "join_window",
)
_STREAM_FIELDS = [field.name for field in dataclasses.fields(StreamState)]
stream_row = operator.attrgetter(*_STREAM_FIELDS[: _STREAM_FIELDS.index("heard_at")])
_part_row = operator.attrgetter(*(field.name for field in dataclasses.fields(Part)))


def launch_row(launch: Launch) -> list[Any]:
    if launch.watch and launch.diagnosis:
        launch.watch["cases"] = launch.diagnosis.nonfinite.stored()
    return [launch.summary(), *(getattr(launch, name) for name in _LAUNCH_FIELDS)]


def track_row(track: Track) -> list[Any]:
    last = track.last and (track.last.place, None, _part_rows(track.last))
    return [track.positions, list(track.expected), last, track.peaks, track.detour, track.cohorts, track.keys.packed]


def point_row(launch: Launch, track: Track, point: PendingPoint) -> list[Any]:
    details = point.place, None, point.members, _part_rows(point), point.repeaters, point.revision
    return [launch.number, track.kind, track.key, point.turn, *details]


def _part_rows(point: PendingPoint) -> dict[int, Any]:
    return {number: _part_row(part) for number, part in point.parts.items()}


def _parts(rows: Mapping[int, Any], reduce: str | None) -> dict[int, Part]:
    """Version 1 stored one `reduce` for the whole point."""
    shared: list[Any] = [] if reduce is None else [reduce]
    return {number: Part(*row, *shared) for number, row in rows.items()}


def restore(state: RunState, facts: Mapping[str, Any], tables: Mapping[str, Iterable[Any]], now: float) -> None:
    """Fill an empty state. Each table gives its key columns and then the row. Every timeout starts again at `now`."""
    state.config, state.next_stream = facts.get("config", {}), facts.get("next_source", 1)
    state.about = facts.get("about", {})
    for number, (summary, *rest) in tables["launches"]:
        state.launches[number] = Launch.from_summary(summary)
        vars(state.launches[number]).update(zip(_LAUNCH_FIELDS, rest, strict=False), opened=now, began=now)
    for _, row in tables["sources"]:
        state.attach(dataclasses.replace(StreamState(*row), heard_at=now), now)
    for number, kind, key, (positions, expected, last, peaks, *rest) in tables["tracks"]:
        detour, cohorts, packed = rest or (None, {}, None)
        track = Track(kind, key_lists.unpack(packed) if packed else key_lists.of((key,)))
        state.launches[number].tracks.setdefault(kind, {}).update(dict.fromkeys(track.keys.keys, track))
        track.positions = {stream: tuple(place) for stream, place in positions.items()}
        track.expected, track.peaks = set(expected), peaks
        track.detour, track.cohorts = detour, {rank: Cohort(*cohort) for rank, cohort in cohorts.items()}
        if last is not None:
            track.last = PendingPoint(tuple(last[0]), None, now, _parts(last[2], last[1]))
            state.files.hold([] if kind == SCALAR else track.last.files(), counted=False)
    for row_number, row in sorted(tables["groups"], key=lambda numbered: numbered[1][3]):
        number, kind, key, turn, place, reduce, members, parts, repeaters, revision = row
        launch = state.launches[number]
        track = launch.tracks[kind][key]
        point = PendingPoint(tuple(place), members, now, _parts(parts, reduce), repeaters, revision, turn, row_number)
        launch.busy[track] = None
        state.files.hold([] if kind == SCALAR else point.files(), counted=True)
        if revision is None:
            track.insert(point)
        else:
            track.sealed.append(point)
            state.to_render.append((launch, track, point))
    for _, journal in tables["journal"]:
        state.replay(journal, now)
