"""Everything that the daemon knows of one run. `intake` and `configs` add to it, and `sweeping` makes events of it.

Only this package changes that state. It lists what has changed, and the inbox stores all of it in one transaction.
So a stream's offset, the points that its records went into and the events made of those always move together.
"""

import math
import os
from collections.abc import Iterator
from typing import Any

from rankcast_core.protocol.records import Identity
from rankcast_core.runfolder import about, layout, outcomes
from rankcast_core.schema import sink_specs
from rankcast_daemon.aggregate import configs, intake, joining, launches, sweeping, watching
from rankcast_daemon.aggregate.changes import Changes, HeldFiles, SinceSnapshot
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.points import SCALAR, PendingPoint
from rankcast_daemon.aggregate.streams import StreamState
from rankcast_daemon.aggregate.tracks import Track

_PART_BYTES = 4096
"""What an open part counts for against the inbox's limit, beside its keys. It is generous, as parts are in memory."""
_DETAILED_LAUNCHES = 3


class RunState:
    add_scalars = intake.add_scalars
    add_parcel = intake.add_parcel
    add_kept = intake.add_kept
    add_facts = intake.add_facts
    add_unreadable = intake.add_unreadable
    replay = intake.replay
    add_config = configs.add_config
    add_about = configs.add_about
    sweep = sweeping.sweep

    def __init__(self, notices: Notices) -> None:
        self.notices = notices
        self.launches: dict[int, Launch] = {}
        self.streams: dict[str, StreamState] = {}
        self.config: dict[str, Any] = {}
        self.about: dict[str, Any] = {}
        self.changes, self.since_snapshot = Changes(), SinceSnapshot()
        self.next_stream = 1
        self.is_idle = False
        """Whether nothing has been logged for so long that the exporters are stopped."""
        self.files = HeldFiles()
        self.to_render: list[tuple[Launch, Track, PendingPoint]] = []
        self.blocker: int | None = None
        """The stream that the oldest open point waits for."""
        self.holdups: dict[int, str] = {}
        """The same in words, by launch."""

    @property
    def latest(self) -> Launch:
        return self.launches[max(self.launches)]

    def take_renders(self) -> list[tuple[Launch, Track, PendingPoint]]:
        """The points that were sealed since the last call. Each is written once it has its `rendered`."""
        sealed, self.to_render = self.to_render, []
        return sealed

    def committed(self, *, with_snapshot: bool) -> None:
        self.changes = Changes()
        if with_snapshot:
            self.since_snapshot = SinceSnapshot()

    def learn(self, manifest: dict[str, Any]) -> None:
        """Take in what other daemons have recorded in `run.json`. Raises `FormatError`."""
        ours = max(self.launches, default=0)
        for entry in manifest["launches"]:
            launch = Launch.from_summary(entry)
            self.launches.setdefault(launch.number, launch)
        self.launches = dict(sorted(self.launches.items()))
        is_overtaken = max(self.launches, default=0) > ours
        self.config = self.config | manifest["config"] if is_overtaken else manifest["config"] | self.config
        older, newer = (self.about, manifest.get("about"))[:: 1 if is_overtaken else -1]
        self.about = about.merge({}, [*about.entries(older), *about.entries(newer)])
        for launch in self.launches.values():
            launch.update_status()

    def manifest(self) -> dict[str, Any]:
        recent = list(self.launches)[-_DETAILED_LAUNCHES:]
        summaries = [it.summary(brief=not (it.number in recent or it.is_live)) for it in self.launches.values()]
        counts = {name: sum(summary["counts"][name] for summary in summaries) for name in layout.COUNTS}
        manifest = {"version": layout.VERSION, "config": dict(self.config), "launches": summaries, "counts": counts}
        return manifest | ({"about": about.About(self.about).fields} if self.about else {})

    def join(
        self, identity: Identity, told: int, now: float, *, is_orphan: bool, is_local: bool = False, age: float = 0
    ) -> StreamState:
        """`age` is how long ago the rank called `init`."""
        kin = self.streams.get(identity.owner) or next(
            (stream for stream in self.streams.values() if stream.owner == identity.owner), None
        )
        launch = self.launches[kin.launch] if kin else None
        launch = launch or joining.choose(self.launches.values(), identity, told, is_orphan=is_orphan)
        launch = launch or self._open_launch(identity, now, age)
        stream = StreamState(self.next_stream, identity.stream, identity.owner, launch.number, identity.rank, is_local)
        stream.heard_at, stream.cohort = now, identity.cohort
        if not stream.is_child:
            stream.process = {"host": identity.host, "pid": identity.pid, "fingerprint": identity.fingerprint}
            launch.jobs[identity.host] = (identity.job or {}) | launch.jobs.get(identity.host, {})
        if launch.resume_step is None and identity.resume_step is not None:
            launch.resume_step = identity.resume_step
            self.changes.events += [launch.event()] if launch.is_announced else []
        self.next_stream += 1
        launch.ranks.add(identity.rank)
        launch.timeout = max(launch.timeout, identity.straggler_timeout)
        launch.sinks = sink_specs.merged(launch.sinks, identity.sinks, wins=identity.rank == 0)
        launch.status = launch.status if stream.is_child else launches.RUNNING
        if identity.diagnose and launch.watch is None:
            launch.watch = {"stall_timeout": identity.stall_timeout}
        self.attach(stream, now)
        self.touch(stream)
        return stream

    def attach(self, stream: StreamState, now: float) -> None:
        launch = self.launches[stream.launch]
        self.streams[stream.id] = launch.streams[stream.number] = stream
        if not stream.is_child:
            launch.mains[stream.rank] = launch.changed_ranks[stream.rank] = stream
            launch.has_news = True
        watching.begin(launch, stream, now)

    def forget(self, stream: StreamState) -> None:
        """Drop a child that has ended and is written out. A long job has thousands."""
        launch = self.launches[stream.launch]
        del self.streams[stream.id], launch.streams[stream.number]
        for tracks in launch.tracks.values():
            for track in tracks.values():
                track.positions.pop(stream.number, None)
                track.peaks.pop(stream.number, None)
        self.changes.streams[stream.number], self.changes.needs_snapshot = None, True

    def _open_launch(self, identity: Identity, now: float, age: float) -> Launch:
        number = max(self.launches, default=0) + 1
        launch = Launch(number, os.urandom(8).hex(), identity.started, identity.world_size, identity.resume_step)
        launch.is_announced, launch.opened, launch.began = False, now, now - max(age, 0)
        launch.join_window = identity.join_window
        self.launches[number] = launch
        return launch

    def touch(self, stream: StreamState) -> None:
        self.changes.streams[stream.number] = stream
        self.changes.launches.add(self.launches[stream.launch])

    def advance(self, stream: StreamState, offset: int) -> None:
        """The stream's log has been taken up to here."""
        stream.offset = offset
        self.touch(stream)

    def count(self, launch: Launch, name: str, more: int = 1) -> None:
        launch.counts[name] += more
        self.changes.launches.add(launch)

    @property
    def is_snapshot_due(self) -> bool:
        """A journal of about ten steps makes snapshots cheap, and is quick to replay."""
        per_step = sum(len(track.positions) for track in self.since_snapshot.tracks)
        return self.changes.needs_snapshot or self.since_snapshot.parts > 10 * per_step

    def note_point(self, launch: Launch, track: Track, point: PendingPoint) -> None:
        """It has changed, so the next snapshot must store it."""
        changed = self.since_snapshot
        changed.points[point], changed.tracks[track], launch.busy[track] = (launch, track), launch, None
        self.changes.needs_snapshot |= track.kind != SCALAR

    def note_written(self, launch: Launch, track: Track, point: PendingPoint) -> None:
        """It is pending no longer, so the next snapshot must drop it."""
        self.note_point(launch, track, point)
        del self.since_snapshot.points[point]
        if point.number:
            self.since_snapshot.written_rows.append(point.number)

    def note(self, launch: Launch, kind: str, time: float, fields: dict[str, Any]) -> None:
        """Write an event that is no point."""
        launch.notes.append({"kind": kind, "launch": launch.number, "time": time} | fields)
        self.changes.launches.add(launch)

    def fail(self, launch: Launch, key: str, reason: str) -> None:
        self.count(launch, "failed")
        what = repr(key) if key else "a record"
        self.notices.once(("failed", key), f"{what} could not be written and is counted as failed: {reason}")

    def points(self) -> Iterator[PendingPoint]:
        for launch in self.launches.values():
            for track in launch.busy:
                yield from track.sealed
                yield from track.open.values()

    @property
    def is_empty(self) -> bool:
        return not any(it.is_unwritten for it in self.launches.values())

    def scalar_bytes(self) -> int:
        """Roughly, from each track's number of points and the size of its oldest."""
        tracks = (track for launch in self.launches.values() for track in launch.busy if track.open)
        return sum((len(it.open) - 1) * len(it.head.parts) * (_PART_BYTES + 64 * len(it.keys.keys)) for it in tracks)

    def ended_ranks(self) -> dict[int, set[int]]:
        """By launch, the ranks whose end the manifest has."""
        return {
            number: {rank for rank, process in launch.processes.items() if process["outcome"] != outcomes.RUNNING}
            for number, launch in self.launches.items()
            if launch.streams
        }

    def progress(self) -> dict[int, tuple[int, int]]:
        """For each stream: how many of its first records have all become events, and the offset that it has reached."""
        first_held: dict[int, float] = {}
        for point in self.points():
            for number, part in point.parts.items():
                if part.first_record < first_held.get(number, math.inf):
                    first_held[number] = part.first_record
        return {
            number: (int(first_held.get(number, stream.received + 1)) - 1, stream.offset)
            for launch in self.launches.values()
            if launch.is_announced and not launch.has_unannounced
            for number, stream in launch.streams.items()
        }
