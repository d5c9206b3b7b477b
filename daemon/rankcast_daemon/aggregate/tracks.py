"""Which point each logged value belongs to, and how a finished point stands to the ones before it."""

import heapq
import math
from collections import deque
from dataclasses import replace
from typing import Any, NamedTuple

from rankcast_core.protocol import key_lists
from rankcast_core.protocol.key_lists import KeyList
from rankcast_core.protocol.records import ParcelRecord, ScalarsRecord
from rankcast_core.runfolder.events import LATE, REPLACE
from rankcast_core.schema.kinds import KINDS
from rankcast_core.schema.reductions import FOLDS, REDUCTIONS, WEIGHTED
from rankcast_daemon.aggregate import contents
from rankcast_daemon.aggregate.points import SCALAR, Part, PendingPoint, Place
from rankcast_daemon.aggregate.streams import StreamState

_KEPT_BYTES = 1 << 20


class Cohort(NamedTuple):
    """The workers that a DataLoader started together, as far as they have logged one key."""

    number: int
    first_rewind: int
    earlier_top: int | None
    """The highest step of the cohort before, until this one is known to have gone back from it."""
    rewind: int
    top: int
    """Its highest rewind and step."""


class Track:
    """One key and kind in one launch, or a row of scalars' keys. Its points are open, then sealed, then written."""

    __slots__ = (
        "_heap", "adds_up", "calls", "cohorts", "detour", "expected", "key", "keys", "kind", "last", "moved", "open",
        "peaks", "positions", "sealed", "splits", "written",
    )  # fmt: skip

    def __init__(self, kind: str, keys: KeyList) -> None:
        self.kind, self.keys, self.adds_up = kind, keys, kind == SCALAR or (kind in KINDS and KINDS[kind].adds_up)
        self.key = keys.keys[0]
        """It stands for the track in the inbox and in notices."""
        self.splits = self.written = 0
        self.positions: dict[int, Place] = {}
        """Where each stream last logged."""
        self.peaks: dict[int, int] = {}
        """For a stream whose steps went back, the step that it went back from."""
        self.detour: list[int] | None = None
        """The rewind of a stream that went back and has passed its peak again, and that peak."""
        self.moved: list[PendingPoint] = []
        """Open points whose place has changed, until they are noted for the inbox."""
        self.cohorts: dict[int, Cohort] = {}
        """By rank, its newest DataLoader workers."""
        self.calls = 0
        """How many parts it has had since this daemon began."""
        self.expected: set[int] = set()
        """The streams that took part in the last point."""
        self.last: PendingPoint | None = None
        """The newest sealed point. It has its parts only while a late one could be merged with them."""
        self.open: dict[Place, PendingPoint] = {}
        self.sealed: deque[PendingPoint] = deque()
        self._heap: list[Place] = []

    @property
    def head(self) -> PendingPoint:
        """The oldest open point."""
        return self.open[self._heap[0]]

    @property
    def furthest(self) -> int:
        return max(place[1] for place in self.positions.values())

    def piece(self, indexes: list[int]) -> "Track":
        """A copy for some of its keys. Call it between sweeps, when no point of scalars is sealed."""
        pick = contents.picker(indexes)
        piece = Track(self.kind, key_lists.of(tuple(self.keys.keys[index] for index in indexes)))
        piece.positions, piece.peaks, piece.cohorts = dict(self.positions), dict(self.peaks), dict(self.cohorts)
        piece.expected, piece.detour, piece.last = set(self.expected), self.detour, self.last and self.last.picked(pick)
        piece.calls, piece.written, piece.splits = self.calls, self.written, self.splits + 1
        for point in self.open.values():
            piece.insert(point.picked(pick))
        return piece

    def insert(self, point: PendingPoint) -> PendingPoint:
        self.open[point.place] = point
        heapq.heappush(self._heap, point.place)
        return point

    def add(self, stream: StreamState, record: ScalarsRecord | ParcelRecord, content: Any, now: float) -> PendingPoint:
        number, step, weight = stream.number, record.step, record.weight
        before = self.positions.get(number)
        rewind = 0 if before is None else before[0]
        if stream.cohort:
            rewind = self._rewind_of_worker(stream, before, step)
        elif self.peaks or self.detour or (before is not None and step < before[1]):
            rewind = self._rewind_of(number, before or (0, step, 0), step)
        if self.last is not None and rewind < self.last.place[0]:
            rewind = self.last.place[0]
        place, reduce, reduction = (rewind, step, 0), record.reduce, REDUCTIONS[record.reduce]
        if before is not None and before[1] == step and before[0] == rewind:
            place = (rewind, step, before[2] + (reduction.starts_point or not self.adds_up))
        point = self.open.get(place) or self.insert(PendingPoint(place, record.members, now))
        self.positions[number] = point.place  # one tuple for all ranks
        logged, reduce = None, reduction.fold if reduction.starts_point else reduce
        if reduction.fold in WEIGHTED and (weight != 1.0 or reduction.fold != "mean"):
            logged, content = content, contents.each(FOLDS[reduction.fold].enter, content, weight)
        if (part := point.parts.get(number)) is not None:
            part.add(reduce, content, weight, record.time)
            return point
        self.calls += 1
        point.parts[number] = Part(content, weight, stream.received, record.time, stream.rank, reduce, logged)
        if before == place or (self.last is not None and place <= self.last.place and stream.is_child):
            point.repeaters.append(stream.rank)
        return point

    def _rewind_of(self, number: int, before: Place, step: int) -> int:
        """The rewind of a stream's next step.

        Each time that its steps go back, it begins a new rewind, so that its step 3 of the second epoch meets the
        other ranks' step 3 of the second epoch. If it went back alone, they meet again past the step that it left, in
        its rewind. Only the others' own steps can show that it was alone: they may just be behind.
        """
        rewind = before[0]
        if step < before[1]:
            self.peaks[number] = max(before[1], self.peaks.get(number, step))
            return rewind + 1
        if step > self.peaks.get(number, step):
            peak, sealed = self.peaks.pop(number), self.last and self.last.place
            if sealed and sealed[0] < rewind and sealed[1] > peak:
                return sealed[0]  # the others' next points are written already, and this one is a late part
            self._lift(rewind, peak)
        elif self.detour and rewind < self.detour[0] and step > self.detour[1]:
            return self.detour[0]
        return rewind

    def _lift(self, rewind: int, peak: int) -> None:
        """Move what has been logged past `peak` in earlier rewinds into this one."""
        lifted = {place: (rewind, *place[1:]) for place in self.open if place[0] < rewind and place[1] > peak}
        for place, higher in lifted.items():
            if higher not in self.open:
                self.open[higher] = point = self.open.pop(place)
                point.place = higher
                self.moved.append(point)
        self._heap = sorted(self.open) if lifted else self._heap
        self.positions = {n: at if at in self.open else lifted.get(at, at) for n, at in self.positions.items()}
        self.detour = [rewind, peak]

    def _rewind_of_worker(self, stream: StreamState, before: Place | None, step: int) -> int:
        """Each epoch has new workers. Together they stand for one stream, which goes back if they begin lower down."""
        cohort = self.cohorts.get(stream.rank) or Cohort(stream.cohort, 0, None, 0, step)
        if stream.cohort > cohort.number:
            cohort = Cohort(stream.cohort, cohort.rewind, cohort.top, cohort.rewind, step)
        if before is None and cohort.earlier_top is not None and step < cohort.earlier_top:
            self.peaks[stream.number] = cohort.earlier_top
            cohort = cohort._replace(first_rewind=cohort.first_rewind + 1, earlier_top=None)
        rewind = cohort.first_rewind if before is None else before[0] + (step < before[1])
        if before is not None and step < before[1]:
            self.peaks[stream.number] = before[1]
        self.cohorts[stream.rank] = cohort._replace(rewind=max(rewind, cohort.rewind), top=max(step, cohort.top))
        return rewind

    def discard(self) -> None:
        """Take the oldest open point away, as if it had not been logged."""
        del self.open[heapq.heappop(self._heap)]

    def seal(self, world_size: int) -> PendingPoint:
        """Close the oldest open point. It is new, or replaces the newest, or is a late part of an older one."""
        point, last = self.open.pop(heapq.heappop(self._heap)), self.last
        self.append_sealed(point)
        depth = 3 if self.kind == SCALAR else 2  # a repeated picture replaces the one before it
        if last is None or point.place[:depth] > last.place[:depth]:
            point.revision, self.expected = "", set(point.parts)
            self.detour = self.detour if self.detour and point.place[0] < self.detour[0] else None
        else:
            self.expected.update(point.parts)
            if point.place < last.place or (point.place == last.place and not last.parts):
                point.revision = LATE
                return point
            point.revision = REPLACE
            if point.place == last.place:
                _merge(last, point)
        point.repeaters = []
        keeps = self.kind == SCALAR or self._is_worth_keeping(point, world_size)
        self.last = PendingPoint(point.place, None, 0.0, point.parts if keeps else {})
        return point

    def append_sealed(self, point: PendingPoint) -> None:
        point.turn = self.sealed[-1].turn + 1 if self.sealed else 0
        self.sealed.append(point)

    def _is_worth_keeping(self, point: PendingPoint, world_size: int) -> bool:
        if len({part.rank for part in point.parts.values()}) < len(point.members or range(world_size)):
            return True
        return self.adds_up and sum(size for _, size in point.files()) <= _KEPT_BYTES


def _merge(earlier: PendingPoint, point: PendingPoint) -> None:
    for number, old in earlier.parts.items():
        new = point.parts.get(number)
        # The old part's records are delivered already, so they must not hold the stream's count back.
        point.parts[number] = merged = replace(old, first_record=new.first_record if new else math.inf)
        if new is not None:
            for reduce, (content, weight) in new.shares().items():
                merged.add(reduce, content, weight, new.time)
