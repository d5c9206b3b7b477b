"""What the rules know of a launch: its pace, and each rank's samples and ending."""

import bisect
import math
import statistics
from array import array
from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from rankcast_core.protocol.pulse import WORK, Place, Pulse

MEMORY_SECONDS = 110
_MOST_PLACES, _MOST_SAMPLES, _MOST_STEPS, _MOST_PACES = 8192, 3000, 20_000, 8
_MOST_STACKS = 4
_ELSEWHERE = Place(WORK, "another line", "")


class Finding(NamedTuple):
    """An alert, before it has a number."""

    kind: str
    level: str
    ranks: list[int]
    step: int | None
    key: str | None
    message: str
    detail: str
    time: float


@dataclass(eq=False)
class Rank:
    number: int
    host: str = ""
    pid: int = 0
    skew: float | None = None
    """From its clock to ours. It comes from its quickest offer, so the hosts' clocks need not agree."""
    times: "array[float]" = field(default_factory=lambda: array("d"))
    visits: "array[int]" = field(default_factory=lambda: array("H"))
    """For each of `times`, an index into the launch's places."""
    stacks: dict[Place, str] = field(default_factory=dict)
    """At the last few places that a pulse found it in, the newest last."""
    usual_stack: str = ""
    """One from a moment when the job was logging steadily."""
    top_step: int | None = None
    heard_at: float = 0.0
    """When the process itself last made an offer."""
    ended_at: float | None = None
    has_closed: bool = False
    """Whether it said that it was ending. If not, it vanished."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Its `outcome`, `error` and `traceback`. If it died, `exit_status`, which may be None. `at` is when it
    raised, or when a neighbour saw it die."""

    def sync(self, clock: float, now: float) -> None:
        if self.skew is None or not 0 <= now - clock - self.skew <= 1:  # further off, a clock has been set
            self.skew = now - clock

    def on_our_clock(self, time: float, now: float) -> float:
        return now if self.skew is None else min(time + self.skew, now)

    @property
    def stack(self) -> str:
        return next(reversed(self.stacks.values()), "")

    @property
    def sampled_at(self) -> float:
        return self.times[-1] if self.times else -math.inf


class Pace:
    """When the job logs. Its steps are those of the lowest rank that logs, under the keys that it logs most."""

    def __init__(self, now: float) -> None:
        self.logged_at, self.has_logged, self.longest_gap = now, False, 0.0
        self._rank = math.inf
        self._steps: dict[bytes, deque[tuple[float, int]]] = {}
        self._count = 0

    def note(self, time: float) -> None:
        if time > self.logged_at:
            if self._count > 2 and time - self.logged_at > self.longest_gap:  # the first steps may compile
                self.longest_gap = time - self.logged_at
            self.logged_at = time
        self.has_logged = True

    def note_step(self, rank: int, keys: bytes, step: int, time: float) -> None:
        if rank < self._rank:
            self._rank, self._steps = rank, {}
        if rank > self._rank:
            return
        if (steps := self._steps.get(keys)) is None:
            if len(self._steps) >= _MOST_PACES:
                del self._steps[min(self._steps, key=lambda name: len(self._steps[name]))]
            steps = self._steps[keys] = deque(maxlen=_MOST_STEPS)
        if not steps or (step != steps[-1][1] and time > steps[-1][0]):
            steps.append((time, step))
            self._count = max(self._count, len(steps))

    @property
    def steps(self) -> deque[tuple[float, int]]:
        """The time and number of each."""
        return max(self._steps.values(), key=len, default=deque())

    @property
    def usual_gap(self) -> float:
        steps = self.steps
        times = [steps[-back][0] for back in range(min(len(steps), 64), 0, -1)]
        return statistics.median_low(b - a for a, b in pairwise(times)) if len(times) > 1 else 0.0


class Evidence:
    def __init__(self, world_size: int, now: float) -> None:
        self.world_size, self.pace = world_size, Pace(now)
        self.are_ranks_optional = False
        """If so, it means nothing that a rank has not called `init`."""
        self.ranks: dict[int, Rank] = {}
        self.places = [_ELSEWHERE]
        self._numbers: dict[Place, int] = {}

    def add_pulse(self, rank: Rank, pulse: Pulse) -> None:
        numbers, skew = [self._numbers.get(place) or self._number(place) for place in pulse.places], rank.skew or 0.0
        times = [time + skew for time in pulse.times]
        kept = bisect.bisect_left(rank.times, times[0])  # all, unless its clock went back
        rank.times[kept:], rank.visits[kept:] = array("d", times), array("H", map(numbers.__getitem__, pulse.visits))
        if (extra := len(rank.times) - _MOST_SAMPLES) > 0:
            del rank.times[: extra + 200], rank.visits[: extra + 200]
        rank.stacks.pop(place := pulse.places[pulse.visits[-1]], None)
        rank.stacks[place] = pulse.stack
        if not rank.usual_stack and self.pace.has_logged and times[-1] < self.pace.logged_at + 0.3:
            rank.usual_stack = pulse.stack
        if len(rank.stacks) > _MOST_STACKS:
            del rank.stacks[next(iter(rank.stacks))]

    def _number(self, place: Place) -> int:
        if len(self.places) >= _MOST_PLACES:
            return 0
        self._numbers[place] = len(self.places)
        self.places.append(place)
        return self._numbers[place]

    def visits(self, rank: Rank, start: float, end: float = math.inf) -> Counter[Place]:
        found = Counter(rank.visits[bisect.bisect_left(rank.times, start) : bisect.bisect_right(rank.times, end)])
        return Counter({self.places[number]: count for number, count in found.items()})
