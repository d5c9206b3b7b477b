"""Showing the rules in `diagnose` what a launch's streams say. `alerting` asks for their verdicts."""

import math
from array import array
from functools import partial
from typing import Any

from rankcast_core.protocol import pulse, wire
from rankcast_core.protocol.records import FactsRecord, ScalarsRecord
from rankcast_core.schema import signs
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate import folding
from rankcast_daemon.aggregate.last_figures import describe_last
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.points import SCALAR, PendingPoint
from rankcast_daemon.aggregate.streams import StreamState
from rankcast_daemon.aggregate.tracks import Track
from rankcast_daemon.diagnose import words
from rankcast_daemon.diagnose.diagnosis import Diagnosis
from rankcast_daemon.diagnose.evidence import Evidence, Rank

_SHARDS = "rms"
_MOST_WATCHED_KEYS, _MOST_WATCHED_ROWS = 16, 10_000
_NOTICED_SECONDS = 1.5
_ENDING_FACTS = ("error", "traceback", "exit_status")


def begin(launch: Launch, stream: StreamState, now: float) -> None:
    """Call for each stream that joins, or is restored."""
    if launch.watch is None:
        return
    if launch.diagnosis is None:
        evidence, timeout = Evidence(launch.world_size, now), launch.watch["stall_timeout"]
        evidence.are_ranks_optional = launch.join_window is not None
        launch.diagnosis = Diagnosis(
            evidence, launch.book, timeout, partial(_batch_of, launch), partial(_about, launch)
        )
        launch.diagnosis.nonfinite.restore(launch.watch.get("cases", ()), now)
    for main in [stream] if launch.diagnosis.evidence.ranks else launch.mains.values():
        if not main.is_child:
            rank = Rank(main.rank, main.process.get("host", ""), main.process.get("pid", 0), heard_at=now)
            launch.diagnosis.evidence.ranks[main.rank] = rank
            note_ending(launch, main, now)


def _rank(launch: Launch, stream: StreamState) -> Rank | None:
    return launch.diagnosis.evidence.ranks.get(stream.rank) if launch.diagnosis else None


def offered(launch: Launch, stream: StreamState, offer: wire.Offer, now: float) -> None:
    if launch.diagnosis is None or (rank := _rank(launch, stream)) is None or stream.is_child:
        return
    rank.sync(offer.clock, now)
    if offer.state != wire.DEAD and rank.ended_at is None:
        rank.heard_at = now
    if offer.pulse and (found := pulse.unpack(offer.pulse)):
        launch.diagnosis.evidence.add_pulse(rank, found)


def logged(launch: Launch, stream: StreamState, time: float, now: float) -> None:
    """A rank has logged, at this time of its own."""
    rank = _rank(launch, stream)
    time = rank.on_our_clock(time, now) if rank else min(time + stream.skew, now)
    # A record that has just come shows that the rank is at work, however old a time its caller gave it.
    time = max(time, stream.heard_at - TIMEOUTS.review)
    stream.logged_at = time
    if rank and stream.last_step is not None:
        rank.top_step = max(stream.last_step, rank.top_step or 0)
    if launch.diagnosis:
        launch.diagnosis.evidence.pace.note(time)


def add_scalars(launch: Launch, stream: StreamState, record: ScalarsRecord, now: float) -> None:
    if diagnosis := launch.diagnosis:
        time = stream.logged_at or now
        if not stream.is_child:
            diagnosis.evidence.pace.note_step(stream.rank, record.keys.packed, record.step, time)
        if record.weight:
            is_sharded = record.reduce == _SHARDS
            diagnosis.nonfinite.add(stream.rank, record.step, record.keys.keys, record.values, is_sharded, time, now)


def add_point(launch: Launch, track: Track, point: PendingPoint, event: dict[str, Any], now: float) -> None:
    """Take a point of scalars that has become `event`."""
    if (diagnosis := launch.diagnosis) is None:
        return
    keys, cases = track.keys.keys, diagnosis.nonfinite.cases
    if (watched := diagnosis.watched.get(track.keys.packed)) is None:
        if len(diagnosis.watched) >= _MOST_WATCHED_ROWS:
            diagnosis.watched.clear()
        found = [
            (at, key) for at, key in enumerate(keys) if signs.may_spike(key) or signs.role(key) == signs.LEARNING_RATE
        ]
        watched = diagnosis.watched[track.keys.packed] = found[:_MOST_WATCHED_KEYS]
    if not (watched or cases) or event.get("weight") == 0:
        return
    lowest, highest = (array("d", packed) for packed in event.get("extremes", [event["values"]] * 2)[:2])
    for key in cases.keys() & keys if cases else ():
        at = keys.index(key)
        is_finite = math.isfinite(lowest[at]) and math.isfinite(highest[at])
        diagnosis.nonfinite.add_point(key, point.step, is_finite, partial(_by_rank, point, len(keys), at), now)
    for at, key in () if point.revision else watched:
        if not signs.may_spike(key):
            diagnosis.spikes.add_rate(key, highest[at])
        elif math.isfinite(lowest[at]) and math.isfinite(highest[at]):
            parts = partial(_spiking_parts, launch, point, len(keys), at, now)
            diagnosis.nonfinite.finite_at[key] = now
            diagnosis.spikes.add_point(key, point.step, lowest[at], highest[at], parts, now)


def _by_rank(point: PendingPoint, width: int, at: int) -> dict[int, float]:
    folded = folding.fold(point, width)
    if folded.own is None:
        return dict.fromkeys(folded.ranks, array("d", folded.values)[at])
    own = folded.own[at] if type(folded.own) is list else folded.own[:, at].tolist()
    return dict(zip(folded.ranks, own, strict=True))


def _spiking_parts(
    launch: Launch, point: PendingPoint, width: int, at: int, now: float
) -> tuple[dict[int, float], float]:
    times = [
        rank.on_our_clock(part.time, now)
        for number, part in point.parts.items()
        if (stream := launch.streams.get(number)) and (rank := _rank(launch, stream))
    ]
    return {} if _SHARDS in point.reductions() else _by_rank(point, width, at), min(times, default=now)


def values_at(launch: Launch, key: str, step: int) -> dict[int, float]:
    track = launch.tracks.get(SCALAR, {}).get(key)
    point = track and next((point for point in track.open.values() if point.step == step), None)
    return _by_rank(point, len(track.keys.keys), track.keys.keys.index(key)) if track and point else {}


def _batch_of(launch: Launch, ranks: list[int], step: int) -> str:
    paths = [path for rank in ranks for at, path in launch.kept.get(rank, ()) if at == step]
    return f"; {words.verb(ranks, 'its', 'a')} batch is in {paths[0]}" if paths else ""


def _about(launch: Launch, rank: Rank) -> tuple[int | None, str]:
    stream, pacing = launch.mains[rank.number], launch.pacing_track()
    place = pacing and pacing.positions.get(stream.number)
    step = place[1] if place else stream.last_step
    if step is None and pacing:  # a framework may log on rank zero only
        step = pacing.furthest
    return step, describe_last(launch, stream)


def note_ending(launch: Launch, stream: StreamState, now: float, time: float | None = None) -> None:
    """Call when there may be news of how a rank ended. `time` is when it did, by its host's clock."""
    if launch.diagnosis is None or (rank := _rank(launch, stream)) is None or stream.is_child:
        return
    facts = {name: stream.process[name] for name in _ENDING_FACTS if name in stream.process}
    if stream.outcome:
        facts["outcome"] = stream.outcome
    has_closed = stream.state == wire.CLOSED or bool(stream.outcome)
    if time is not None:
        rank.facts["at"] = rank.on_our_clock(time, now)
    if has_closed or stream.state == wire.DEAD or "exit_status" in facts:
        facts, before = {"noticed": now} | rank.facts | facts, (rank.ended_at, rank.has_closed, rank.facts)
        # A death is noticed within moments, so a rank that had long been silent is taken to have only just died.
        ended_at = facts.get("at", rank.ended_at or max(rank.heard_at, now - _NOTICED_SECONDS))
        if before != (ended_at, has_closed, facts):
            rank.ended_at, rank.has_closed, rank.facts = ended_at, has_closed, facts
            launch.diagnosis.endings_changed_at = now


def add_facts(launch: Launch, stream: StreamState, record: FactsRecord, now: float) -> StreamState | None:
    """Returns a stream that it has told of the death of."""
    if record.ending:
        note_ending(launch, stream, now, record.ending["ended"])
    if record.death is not None:
        name, status, time = record.death
        dead = next((main for main in launch.mains.values() if main.id == name), None)
        if dead and dead.state != wire.CLOSED and (rank := _rank(launch, dead)) and (witness := _rank(launch, stream)):
            rank.skew = witness.skew if rank.skew is None else rank.skew
            _note_status(launch, dead, status, now, None if "at" in rank.facts else time)
            return dead
    return None


def note_exit(launch: Launch, stream: StreamState, status: int | None, now: float) -> bool:
    """The daemon has found a rank's process gone. Returns whether that is news."""
    if is_news := stream.state != wire.CLOSED and not stream.outcome:
        _note_status(launch, stream, status, now, None)
    return is_news


def _note_status(launch: Launch, stream: StreamState, status: int | None, now: float, time: float | None) -> None:
    if stream.process.get("exit_status") is None:
        stream.process = stream.process | {"exit_status": status}
    note_ending(launch, stream, now, time)
    launch.update_status(stream)
