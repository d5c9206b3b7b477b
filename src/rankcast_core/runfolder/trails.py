"""Where one key's points lie in one launch, in steps and in the order of records."""

import bisect
import copy
import functools
import math
from array import array
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from rankcast_core.runfolder import order

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _remembered(method: _Method) -> _Method:
    """Thousands of keys may share a trail, and each asks the same of it."""

    @functools.wraps(method)
    def call(self: "Trail", *args: Any) -> Any:
        question = (method, *((arg, len(arg.steps)) if isinstance(arg, Trail) else arg for arg in args))
        if question not in self._answers:
            self._answers[question] = method(self, *args)
        return self._answers[question]

    return cast(_Method, call)


class Trail:
    __slots__ = ("_answers", "beside", "high", "low", "orders", "sharers", "steps", "went_on")

    def __init__(self, step: int) -> None:
        self.steps = array("q")
        self.orders: list[Sequence[int]] = []
        self.low = self.high = step
        self.beside = 0
        """The newest later launch that had begun when a point was logged."""
        self.went_on = 0
        """How many points were logged after a later launch had begun."""
        self.sharers = 0
        """How many keys it stands for."""
        self._answers: dict[Any, Any] = {}

    def add(self, step: int, place: Sequence[int], beside: int) -> None:
        self.steps.append(step)
        self.orders.append(place)
        self.low, self.high, self.beside = min(self.low, step), max(self.high, step), max(self.beside, beside)
        self.went_on += beside > 0
        self._answers.clear()

    @_remembered
    def within(self, low: int, high: int) -> set[int]:
        """Its steps from `low` up to, and not including, `high`."""
        return {step for step in self.steps if low <= step < high} if self.low < high and low <= self.high else set()

    @_remembered
    def distance(self, step: int) -> int:
        """From `step` to its nearest point."""
        return min(abs(own - step) for own in (self.steps if self.low < step < self.high else (self.low, self.high)))

    @_remembered
    def first_step_after(self, reference: "Trail", step: int) -> float:
        """Its lowest step among the points that were logged once `reference` had reached `step`, or infinity."""
        points = zip(reference.steps, reference.orders, strict=True) if reference.high >= step else ()
        first = next((place for at, place in points if at >= step and place), ())
        # A rank may have died before it got that far, so several are asked.
        ranks = {*first[::2], *self.orders[-1][::2], *self.orders[0][::2]} if first else ()
        return min((self._first_step_after(reference, step, rank) for rank in ranks), default=math.inf)

    def _first_step_after(self, reference: "Trail", step: int, rank: int) -> float:
        moment = next((number for number, at in zip(*reference._of(rank), strict=True) if at >= step), math.inf)
        numbers, steps = self._of(rank)
        return min(steps[bisect.bisect_left(numbers, moment) :], default=math.inf)

    @_remembered
    def pace(self, reference: "Trail") -> tuple[int, bool] | None:
        """How far `reference` was at this key's last point between two of its own, and whether this key was as far.

        None if the two were never logged in turn, so that the order says nothing of their units.
        """
        if (rank := self._shared_rank(reference)) is None:
            return None
        (numbers, steps), (marks, reached) = self._of(rank), reference._of(rank)
        last = bisect.bisect_left(numbers, marks[-1]) - 1
        if last < 0 or not (following := bisect.bisect_right(marks, numbers[last])):
            return None
        before, after = reached[following - 1], reached[following]
        # An evaluation may report a little behind training, and a count of samples or epochs is off by half or more.
        return before, 0.75 * before - 1 <= steps[last] <= max(1.25 * before, after) + 1

    def _shared_rank(self, other: "Trail") -> int | None:
        """A rank that logged both keys. Only one rank's own record numbers can be compared."""
        lowest = [found[0] for trail in (other, self) if (found := next(filter(None, trail.orders), None))]
        return next((rank for rank in lowest if self._of(rank)[0] and other._of(rank)[0]), None)

    @_remembered
    def _of(self, rank: int) -> tuple[list[int], list[int]]:
        """The record numbers of this rank's parts, ascending, and their steps."""
        pairs = sorted(zip((order.number(place, rank) for place in self.orders), self.steps, strict=True))
        return [number for number, _ in pairs if number], [step for number, step in pairs if number]


class Trails(dict[tuple[str, str], Trail]):
    """One launch's, by group and key. Keys that have always been in the same rows share one."""

    def __init__(self) -> None:
        self._of_rows: dict[tuple[str, tuple[str, ...]], list[Trail]] = {}
        self._cached_keys = 0

    def of(self, group: str, keys: tuple[str, ...], step: int) -> list[Trail]:
        """The trails that stand for these keys and no others. New ones begin at `step`."""
        if (found := self._of_rows.get((group, keys))) is not None:
            return found
        shared: dict[Trail | None, list[tuple[str, str]]] = {}
        for key in dict.fromkeys(keys):
            shared.setdefault(self.get((group, key)), []).append((group, key))
        found = []
        for old, names in shared.items():
            trail = old or Trail(step)
            if old is not None and len(names) < old.sharers:
                old.sharers, trail = old.sharers - len(names), copy.copy(old)
                trail.steps, trail.orders, trail._answers = old.steps[:], old.orders[:], {}
                self._of_rows.clear()
            trail.sharers = len(names)
            self.update(dict.fromkeys(names, trail))
            found.append(trail)
        if self._cached_keys > 4 * len(self) + 10_000:  # each row may have another set of keys
            self._of_rows, self._cached_keys = {}, 0
        self._cached_keys += len(keys)
        return self._of_rows.setdefault((group, keys), found)
