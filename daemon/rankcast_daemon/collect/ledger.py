"""Everything that the daemon knows of one run, and the events that follow from it. Pure: the time is an argument.

The ledger lists what has changed, and `inbox` stores all of it in one transaction. So a stream's offset, the groups
that its records went into and the events made of those always move together.
"""

from __future__ import annotations

import dataclasses
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from rankcast_core import runfolder
from rankcast_core.events import LATE
from rankcast_core.records import Identity
from rankcast_daemon.collect import launches, points
from rankcast_daemon.collect.changes import Changes, Drift
from rankcast_daemon.collect.groups import FIRST_RECORD, SCALAR, Group, Source, Track
from rankcast_daemon.collect.launches import Launch
from rankcast_daemon.collect.notices import Notices

_PART_BYTES = 4096
"""What an open part counts for against the inbox's limit. More than it takes, because it takes it in memory."""


class Ledger:
    def __init__(self, notices: Notices) -> None:
        self.notices = notices
        self.launches: dict[int, Launch] = {}
        self.sources: dict[str, Source] = {}
        self.config: dict[str, Any] = {}
        self.changes, self.drift = Changes(), Drift()
        self.next_source = 1
        self.file_uses: Counter[str] = Counter()
        self.held_bytes = 0
        """What the groups that are not written yet take up."""
        self.to_render: list[tuple[Launch, Track, Group]] = []
        self.blocker: int | None = None
        """The source that the oldest open group waits for."""

    def learn(self, manifest: dict[str, Any]) -> None:
        """Take in what other daemons have recorded in `run.json`. Raises `FormatError`."""
        ours = max(self.launches, default=0)
        for entry in manifest["launches"]:
            launch = Launch.from_summary(entry)
            self.launches.setdefault(launch.number, launch)
        self.launches = dict(sorted(self.launches.items()))
        is_overtaken = max(self.launches, default=0) > ours
        self.config = self.config | manifest["config"] if is_overtaken else manifest["config"] | self.config
        for launch in self.launches.values():
            launch.update_status()

    def manifest(self) -> dict[str, Any]:
        summaries = [launch.summary() for launch in self.launches.values()]
        counts = {name: sum(summary["counts"][name] for summary in summaries) for name in runfolder.COUNTS}
        return {"version": runfolder.VERSION, "config": dict(self.config), "launches": summaries, "counts": counts}

    def join(self, identity: Identity, told: int, now: float, *, is_orphan: bool) -> Source:
        kin = self.sources.get(identity.owner) or next(
            (source for source in self.sources.values() if source.owner == identity.owner), None
        )
        launch = self.launches[kin.launch] if kin else None
        launch = launch or launches.choose(self.launches.values(), identity, told, is_orphan=is_orphan)
        launch = launch or self._open_launch(identity, now)
        source = Source(self.next_source, identity.stream, identity.owner, launch.number, identity.rank, heard_at=now)
        self.next_source += 1
        launch.ranks.add(identity.rank)
        launch.timeout = max(launch.timeout, identity.straggler_timeout)
        launch.sinks = launch.sinks | identity.sinks if identity.rank == 0 else identity.sinks | launch.sinks
        launch.status = launches.RUNNING
        self.attach(source)
        self.touch(source)
        return source

    def attach(self, source: Source) -> None:
        launch = self.launches[source.launch]
        self.sources[source.stream] = launch.sources[source.number] = source
        if not source.is_child:
            launch.mains[source.rank] = source

    def forget(self, source: Source) -> None:
        """Drop a child that has ended and is written out. A long job has thousands."""
        launch = self.launches[source.launch]
        del self.sources[source.stream], launch.sources[source.number]
        for tracks in launch.tracks.values():
            for track in tracks.values():
                track.positions.pop(source.number, None)
                track.peaks.pop(source.number, None)
        self.changes.sources[source.number], self.changes.needs_snapshot = None, True

    def _open_launch(self, identity: Identity, now: float) -> Launch:
        number = max(self.launches, default=0) + 1
        launch = Launch(number, os.urandom(8).hex(), identity.started, identity.world_size, identity.resume_step)
        launch.is_announced, launch.opened = False, now
        self.launches[number] = launch
        return launch

    def touch(self, source: Source) -> None:
        self.changes.sources[source.number] = source
        self.changes.launches.add(self.launches[source.launch])

    def add_scalars(
        self,
        source: Source,
        now: float,
        step: int,
        time: float,
        values: dict[str, float],
        reduce: str,
        weight: float,
        members: list[int] | None,
    ) -> None:
        self._receive(source, step, time)
        record = step, time, values, reduce, weight, members
        self.changes.journal.append((source.launch, source.number, source.received, record))
        self._fold_in(source, now, record)

    def _fold_in(self, source: Source, now: float, record: Any) -> None:
        step, time, values, reduce, weight, members = record
        launch = self.launches[source.launch]
        tracks, changed = launch.tracks.setdefault(SCALAR, {}), self.drift.groups
        self.drift.values += len(values)
        for key, value in values.items():
            track = tracks.get(key) or tracks.setdefault(key, Track(SCALAR, key))
            group = track.add(
                source, step, time, value if type(value) is float else float(value), weight, reduce, members, now
            )
            if group not in changed:
                self._note(launch, track, group)
            if track.peaks:
                self._warn_of_going_back(launch, source, track, step)

    def replay(self, journal: Iterable[Any], now: float) -> None:
        """Bring the last snapshot up to date. The events of the points that it names have been made already."""
        for number, *entry in journal:
            launch = self.launches[number]
            if len(entry) == 1:
                track = launch.tracks[SCALAR][entry[0]]
                track.seal(launch.world_size)
                self._note_written(launch, track, track.sealed.popleft())
            else:
                self._fold_in(dataclasses.replace(launch.sources[entry[0]], received=entry[1]), now, entry[2])

    @property
    def is_snapshot_due(self) -> bool:
        """A journal of about ten steps makes snapshots cheap, and is quick to replay."""
        return self.changes.needs_snapshot or self.drift.values > 10 * sum(len(t.positions) for t in self.drift.tracks)

    def _note(self, launch: Launch, track: Track, group: Group) -> None:
        self.drift.groups[group], self.drift.tracks[track], launch.busy[track] = (launch, track), launch, None
        self.changes.needs_snapshot |= track.kind != SCALAR

    def _note_written(self, launch: Launch, track: Track, group: Group) -> None:
        self._note(launch, track, group)
        del self.drift.groups[group]
        if group.number:
            self.drift.written_rows.append(group.number)

    def add_parcel(
        self, source: Source, record: tuple[int, float, str, str, list[int] | None], name: str, size: int, now: float
    ) -> None:
        step, time, key, kind, members = record
        launch = self._receive(source, step, time)
        tracks = launch.tracks.setdefault(kind, {})
        track = tracks.get(key) or tracks.setdefault(key, Track(kind, key))
        group = track.add(source, step, time, [[name, size]], 1, "sum", members, now)
        self._note(launch, track, group)
        self.hold([[name, size]], counted=True)
        self._warn_of_going_back(launch, source, track, step)

    def _receive(self, source: Source, step: int, time: float) -> Launch:
        launch = self.launches[source.launch]
        source.received += 1
        source.clock, source.last_step = time, step
        launch.counts["accepted"] += 1
        if launch.last_step is None:
            self._warn_of_starting_over(launch, step)
        if launch.last_step is None or step > launch.last_step:
            launch.last_step = step
        return launch

    def _warn_of_going_back(self, launch: Launch, source: Source, track: Track, step: int) -> None:
        key, before = track.key, track.peaks.get(source.number, step)
        if step >= before:
            return
        self.notices.once(
            ("backwards", launch.number),
            f"{key!r} went back from step {before} to {step} on rank {source.rank}. These are kept as new points, but "
            "TensorBoard hides the earlier ones; use a step that only grows.",
        )

    def _warn_of_starting_over(self, launch: Launch, step: int) -> None:
        earlier = self.launches.get(launch.number - 1)
        if launch.resume_step is None and earlier and earlier.last_step is not None and step <= earlier.last_step:
            self.notices.post(
                f"this launch starts over at step {step} in a folder that has steps up to {earlier.last_step}, and "
                f"adds to it; pass resume_step={step} to supersede those, or use a new folder."
            )

    def add_config(self, source: Source, config: dict[str, Any]) -> None:
        launch = self.launches[source.launch]
        for name, value in config.items():
            setter = launch.config_ranks.get(name)
            if setter is None or source.rank <= setter:
                launch.config_ranks[name] = source.rank
                if setter is None or self.config.get(name) != value:
                    self.config[name] = launch.unannounced_config[name] = value

    def fail(self, launch: Launch, key: str, reason: str) -> None:
        launch.counts["failed"] += 1
        self.changes.launches.add(launch)
        what = repr(key) if key else "a record"
        self.notices.once(("failed", key), f"{what} could not be written and is counted as failed: {reason}")

    def sweep(self, now: float, wall_time: float, *, force: bool = False) -> None:
        """Seal the groups that are ready, and turn those that are finished into events."""
        oldest, self.blocker = math.inf, None
        for launch in self.launches.values():
            if not launch.is_announced and not self._announce(launch, force):
                continue
            if launch.unannounced_config:
                event = {"kind": "config", "launch": launch.number, "time": wall_time}
                self.changes.events.append(event | {"config": launch.unannounced_config})
                self.changes.launches.add(launch)
                launch.unannounced_config = {}
            made: list[dict[str, Any]] = []
            forcing = [source for source in launch.sources.values() if source.forced]
            for track in list(launch.busy):
                while track.open:
                    blocker = None if force else track.blocker(launch, forcing, now)
                    if blocker is not None:
                        if track.head.opened < oldest:
                            oldest, self.blocker = track.head.opened, blocker
                        break
                    self._seal(launch, track)
                while track.sealed and (track.kind == SCALAR or track.sealed[0].result is not None):
                    made.extend(self._write(launch, track, track.sealed.popleft()))
                if not track.open and not track.sealed:
                    del launch.busy[track]
            self.changes.events += points.interleaved(made)

    def _announce(self, launch: Launch, force: bool) -> bool:
        """A launch's events follow those of the launches that it replaces. Launches that run together just mix."""
        for earlier in self.launches.values():
            if earlier is launch:
                break
            running = any(s.heard_at > launch.opened + 1 and not s.is_gone for s in earlier.mains.values())
            if not force and not running and (earlier.busy or earlier.is_live or not earlier.is_announced):
                return False
        previous = self.launches.get(launch.number - 1)
        if previous is not None and previous.status == launches.INCOMPLETE:
            reached = "" if previous.last_step is None else f"; its last step was {previous.last_step}"
            self.notices.post(f"the previous launch in this folder did not close and is marked incomplete{reached}.")
        launch.is_announced = True
        self.changes.launches.add(launch)
        self.changes.events.append(launch.event())
        return True

    def _seal(self, launch: Launch, track: Track) -> None:
        if track.kind == SCALAR:
            track.seal(launch.world_size)
            self.changes.journal.append((launch.number, track.key))
            return
        own, kept = track.head.files(), track.last
        group = track.seal(launch.world_size)
        self.hold(group.files(), counted=True)
        if track.last is not kept and track.last is not None:
            self.hold(track.last.files(), counted=False)
            self._release(kept.files() if kept else [], counted=False)
        self._release(own, counted=True)
        self._note(launch, track, group)
        self.to_render.append((launch, track, group))

    def hold(self, files: list[list[Any]], *, counted: bool) -> None:
        for name, size in files:
            self.file_uses[name] += 1
            self.held_bytes += size * counted

    def _release(self, files: list[list[Any]], *, counted: bool) -> None:
        for name, size in files:
            self.held_bytes -= size * counted
            self.file_uses[name] -= 1
            if not self.file_uses[name]:
                del self.file_uses[name]
                self.changes.unused_files.append(name)

    def _write(self, launch: Launch, track: Track, group: Group) -> Iterator[dict[str, Any]]:
        self._note_written(launch, track, group)
        event = points.event(launch.number, track, group)
        if group.revision == LATE:
            self._count_late(launch, track, group)
        if track.kind == SCALAR:
            yield event
            return
        self._release(group.files(), counted=True)
        for topic, hint in group.result["hints"].items():
            self.notices.once(("hint", track.key, topic), f"{track.key!r}: {hint}")
        for reason in group.result["failures"]:
            self.fail(launch, track.key, reason)
        if group.result["event"]:
            yield event | group.result["event"]

    def _count_late(self, launch: Launch, track: Track, group: Group) -> None:
        launch.counts["late"] += len(group.parts)
        self.changes.launches.add(launch)
        self.notices.once(
            ("late", launch.number),
            f"part of {track.key!r} at step {group.step} came after that point was written. rankcast.read includes it; "
            "the other sinks do not, and it is counted as late.",
        )

    def groups(self) -> Iterator[Group]:
        for launch in self.launches.values():
            for track in launch.busy:
                yield from track.sealed
                yield from track.open.values()

    @property
    def is_empty(self) -> bool:
        return not any(it.busy or it.unannounced_config or not it.is_announced for it in self.launches.values())

    def scalar_bytes(self) -> int:
        """Roughly, from each track's number of groups and the size of its oldest."""
        tracks = (track for launch in self.launches.values() for track in launch.busy if track.open)
        return _PART_BYTES * sum((len(track.open) - 1) * len(track.head.parts) for track in tracks)

    def progress(self) -> dict[int, tuple[int, int]]:
        """For each source: how many of its first records have all become events, and the offset that it has reached."""
        first_held: dict[int, float] = {}
        for group in self.groups():
            for number, part in group.parts.items():
                if part[FIRST_RECORD] < first_held.get(number, math.inf):
                    first_held[number] = part[FIRST_RECORD]
        return {
            number: (int(first_held.get(number, source.received + 1)) - 1, source.offset)
            for launch in self.launches.values()
            if launch.is_announced and not launch.unannounced_config
            for number, source in launch.sources.items()
        }
