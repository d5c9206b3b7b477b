"""When the parts logged under one key become a point, and what that point is. Pure: the time is an argument."""

from __future__ import annotations

import heapq
import math
import operator
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Protocol

from rankcast_core.events import LATE, REPLACE

SCALAR = "scalar"
ADDITIVE = frozenset({SCALAR, "histogram", "text", "overview"})
"""Kinds to which a rank may add again at the same step. A repeated picture is a new one."""

QUIET_SECONDS = 2.0
FIRST_POINT_SECONDS = 10.0
SILENT_SECONDS = 3.0
_KEPT_BYTES = 1 << 20

Place = tuple[int, int, int]
"""Lap (how often the steps have gone backwards), step, and repeat of a picture at that step."""

Part = list[Any]
"""One source's share of a group, indexed by the names below. A list, because a thousand ranks make many."""
CONTENT, WEIGHT, FIRST_RECORD, TIME, RANK = range(5)
_rank_of = operator.itemgetter(RANK)
# CONTENT is the folded value (weight × value for a mean), or for a parcel a list of [file name, size].


@dataclass(slots=True)
class Source:
    """A stream, as far as the daemon has read it."""

    number: int
    stream: str
    owner: str
    launch: int
    rank: int
    is_local: bool = False
    offset: int = 0
    received: int = 0
    dropped: int = 0
    rejected: int = 0
    flushed: int = 0
    clock: float = 0.0
    """The rank's own time up to which its records have been read."""
    last_step: int | None = None
    state: str = "open"
    # The rest starts afresh with each daemon, which is what restarts every timeout.
    heard_at: float = 0.0
    caught_up_at: float = 0.0
    """We have everything that the stream held at this time of ours."""
    answered_at: float = float("-inf")
    unread_bytes: int = 0
    forced: int = 0
    """Points that hold a record up to this number wait for nobody."""
    is_waiting: bool = False
    is_lost: bool = False
    """Silent for too long to wait for. It may still come back."""

    @property
    def is_gone(self) -> bool:
        return self.state != "open" or self.is_lost

    @property
    def is_child(self) -> bool:
        return self.owner != self.stream


class Roster(Protocol):
    """What a group needs to know of its launch."""

    world_size: int
    timeout: float
    sources: dict[int, Source]
    mains: dict[int, Source]
    """By rank."""


@dataclass(slots=True, eq=False)
class Group:
    place: Place
    reduce: str
    members: list[int] | None
    opened: float
    parts: dict[int, Part] = field(default_factory=dict)
    repeaters: list[int] = field(default_factory=list)
    """Ranks that had already been counted in the point that this group adds to."""
    revision: str | None = None
    """None while the group is open."""
    turn: int = 0
    """Its place among its track's sealed groups."""
    number: int = 0
    """Its row in the inbox, once it has one."""
    result: Any = None
    """What the renderer made of it."""

    @property
    def step(self) -> int:
        return self.place[1]

    def ordered_parts(self) -> list[Part]:
        return sorted(self.parts.values(), key=_rank_of)

    def files(self) -> list[list[Any]]:
        return [file for part in self.parts.values() for file in part[CONTENT]]


def combine(reduce: str, old: Any, new: Any) -> Any:
    if reduce == "min" or reduce == "max":
        return new if math.isnan(new) or (new < old if reduce == "min" else new > old) else old
    return old + new


UNJOINED = -1
"""Stands for a rank that has no stream yet, where a source's number is expected."""


class Track:
    """One key and kind in one launch. Its points are sealed, and then written, in order."""

    __slots__ = ("_heap", "expected", "key", "kind", "last", "open", "peaks", "positions", "sealed")

    def __init__(self, kind: str, key: str) -> None:
        self.kind, self.key = kind, key
        self.positions: dict[int, Place] = {}
        self.peaks: dict[int, int] = {}
        """For a source whose steps went backwards, the step that it went back from."""
        self.expected: set[int] = set()
        """The sources that took part in the last point."""
        self.last: Group | None = None
        """The newest point. It has its parts only while a late one could be merged with them."""
        self.open: dict[Place, Group] = {}
        self.sealed: deque[Group] = deque()
        self._heap: list[Place] = []

    def insert(self, group: Group) -> Group:
        self.open[group.place] = group
        heapq.heappush(self._heap, group.place)
        return group

    def add(
        self,
        source: Source,
        step: int,
        time: float,
        content: Any,
        weight: float,
        reduce: str,
        members: list[int] | None,
        now: float,
    ) -> Group:
        number = source.number
        before = self.positions.get(number)
        lap = 0 if before is None else before[0]
        if before is not None and (step < before[1] or self.peaks):
            lap = self._turn(number, before, step)
        if self.last is not None and lap < self.last.place[0]:
            lap = self.last.place[0]
        place = (lap, step, 0)
        if before is not None and before[1] == step and before[0] == lap and self.kind not in ADDITIVE:
            place = (lap, step, before[2] + 1)
        group = self.open.get(place) or self.insert(Group(place, reduce, members, now))
        self.positions[number] = group.place  # one tuple for all ranks
        if weight != 1.0 and group.reduce == "mean":
            content = content * weight if weight else 0.0  # an empty shard's NaN must not count
        part = group.parts.get(number)
        if part is None:
            group.parts[number] = [content, weight, source.received, time, source.rank]
            if before == place or (self.last is not None and place <= self.last.place and source.is_child):
                group.repeaters.append(source.rank)
        else:
            part[CONTENT] = combine(group.reduce, part[CONTENT], content)
            part[WEIGHT] += weight
            part[TIME] = time
        return group

    def _turn(self, number: int, before: Place, step: int) -> int:
        """The lap of a source's next step. One that went back alone, and is past where it was, rejoins the others."""
        lap = before[0]
        if step < before[1]:
            self.peaks[number] = before[1]
            return lap + 1
        if step > self.peaks.get(number, step):
            del self.peaks[number]
            others = [position[0] for other, position in self.positions.items() if other != number]
            if others and max(others) < lap:
                return lap - 1
        return lap

    @property
    def head(self) -> Group:
        return self.open[self._heap[0]]

    def blocker(self, roster: Roster, forcing: list[Source], now: float) -> int | None:
        """A source that the oldest open group waits for, or None if it is ready."""
        group, last = self.head, self.last
        for source in forcing:
            # Points are written in order, so forcing one forces those before it.
            for held in (group, self.open.get(self.positions.get(source.number, group.place), group)):
                if source.number in held.parts and held.parts[source.number][FIRST_RECORD] <= source.forced:
                    return None
        unfinished = self._unfinished(group, roster, now)
        if last is not None and group.place <= last.place:
            return unfinished
        absent = self._absent(group, roster, now)
        return unfinished if absent is None else absent

    def _unfinished(self, group: Group, roster: Roster, now: float) -> int | None:
        """A source that may add to the group again. The last to arrive is the likeliest."""
        sources, positions, place = roster.sources, self.positions, group.place
        if self.kind in ADDITIVE:
            patience = max(roster.timeout, FIRST_POINT_SECONDS)
            for number in reversed(group.parts):
                if positions[number] == place:
                    source, part = sources[number], group.parts[number]
                    is_recent = part[FIRST_RECORD] > source.flushed and source.clock < part[TIME] + QUIET_SECONDS
                    if is_recent and _is_awaited(source, group, patience, roster, now):
                        return number
        if len(sources) > len(roster.mains):
            for number in group.parts:
                if sources[number].is_child and _siblings_may_follow(group, sources[number], roster, now):
                    return number
        return None

    def _absent(self, group: Group, roster: Roster, now: float) -> int | None:
        place, members = group.place, None if group.members is None else set(group.members)
        briefly = min(roster.timeout, FIRST_POINT_SECONDS)
        if self.last is None:
            ranks = members or range(roster.world_size)
            # A world of a million ranks must not cost a million steps for each key.
            for rank in ranks if now < group.opened + briefly else [rank for rank in roster.mains if rank in ranks]:
                source = roster.mains.get(rank)
                if source is None:
                    return UNJOINED
                if self.positions.get(source.number, ()) < place and _is_awaited(source, group, briefly, roster, now):
                    return None if self._speaks_through_child(source, group, roster) else source.number
            return None
        if len(group.parts) == len(self.positions):
            return None
        for number, position in self.positions.items():
            source = roster.sources.get(number) if position < place else None
            if source is not None and (members is None or source.rank in members):
                # Whoever logged this key before gets a moment, as its records may simply be on their way.
                patience = min(briefly, QUIET_SECONDS)
                if number in self.expected and not source.is_child:
                    patience = briefly if place[2] else roster.timeout
                if _is_awaited(source, group, patience, roster, now):
                    return number
        return None

    @staticmethod
    def _speaks_through_child(source: Source, group: Group, roster: Roster) -> bool:
        """Whether every rank that the point could expect is there, `source`'s by way of a child process."""
        ranks = {part[RANK] for part in group.parts.values()}
        return source.rank in ranks and len(ranks) == len(group.members or range(roster.world_size))

    def seal(self, world_size: int) -> Group:
        """Close the oldest open group, and decide how it stands to the points before it."""
        group, last = self.open.pop(heapq.heappop(self._heap)), self.last
        group.turn = self.sealed[-1].turn + 1 if self.sealed else 0
        self.sealed.append(group)
        if last is None or group.place[:2] > last.place[:2]:
            group.revision, self.expected = "", set(group.parts)
        else:
            self.expected.update(group.parts)
            if group.place < last.place or (group.place == last.place and not last.parts):
                group.revision = LATE
                return group
            group.revision = REPLACE
            if group.place == last.place:
                _merge(last, group)
        group.repeaters = []
        keeps = self.kind == SCALAR or self._is_worth_keeping(group, world_size)
        self.last = Group(group.place, group.reduce, None, 0.0, group.parts if keeps else {})
        return group

    def _is_worth_keeping(self, group: Group, world_size: int) -> bool:
        if len(set(map(_rank_of, group.parts.values()))) < len(group.members or range(world_size)):
            return True
        return self.kind in ADDITIVE and sum(size for _, size in group.files()) <= _KEPT_BYTES


def _merge(earlier: Group, group: Group) -> None:
    group.reduce = earlier.reduce
    for number, old in earlier.parts.items():
        new = group.parts.get(number)
        if new is None:
            # Its record is delivered already, so this copy must not hold the source's count back.
            group.parts[number] = [old[CONTENT], old[WEIGHT], math.inf, old[TIME], old[RANK]]
        else:
            new[CONTENT] = combine(group.reduce, old[CONTENT], new[CONTENT])
            new[WEIGHT] += old[WEIGHT]


def _is_awaited(source: Source, group: Group, patience: float, roster: Roster, now: float) -> bool:
    """Time counts against a source only once we have read all that it had then, so a backlog gives no false point."""
    deadline = group.opened + patience
    if source.is_gone or source.caught_up_at >= deadline:
        return False
    return now < deadline or now - source.heard_at < max(roster.timeout, SILENT_SECONDS)


def _siblings_may_follow(group: Group, child: Source, roster: Roster, now: float) -> bool:
    """DataLoader workers share their rank's steps among them, and start at different times."""
    main = roster.mains.get(child.rank)
    asked = child.is_waiting or (main is not None and (main.is_waiting or main.is_gone))
    return not asked and now < group.opened + FIRST_POINT_SECONDS
