"""A loss or a gradient norm that leaps out of its recent range, and the rank whose own value does."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from rankcast_core.runfolder.alerts import SPIKE, WARNING
from rankcast_core.schema import signs
from rankcast_core.schema.signs import RecentRange
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.diagnose import words
from rankcast_daemon.diagnose.book import Book, Fields
from rankcast_daemon.diagnose.evidence import Evidence, Finding
from rankcast_daemon.diagnose.nonfinite import Nonfinite

_JOB_LEAP = 5
"""All ranks rise together for many harmless reasons, so there it takes more."""
_RECOVERED, _AFTERMATH, _AFTER_RESTART = 3, 20, 50
"""Points: in range to resolve a spike, in range before another counts, and after the learning rate has jumped."""


@dataclass(eq=False)
class _Curve:
    highest: RecentRange = field(default_factory=RecentRange)
    lowest: RecentRange = field(default_factory=RecentRange)
    count: int = 0
    restart: float = -math.inf
    """The count at which the learning rate last jumped."""
    inside: int = 0
    outside: int = 0
    """Points in a row."""


@dataclass
class _Leap:
    key: str
    curve: _Curve
    count: int
    step: int
    time: float
    noticed: float
    level: float
    values: dict[int, float]
    culprits: list[int]


class Spikes:
    def __init__(self, evidence: Evidence, book: Book, batch_of: Callable[[list[int], int], str]) -> None:
        self._evidence, self._book, self._batch_of = evidence, book, batch_of
        self._curves: dict[str, _Curve] = {}
        self._rates: dict[str, float] = {}
        self._leaps: list[_Leap] = []
        self._last: tuple[_Leap, Fields] | None = None

    def add_rate(self, key: str, rate: float) -> None:
        if rate > 1.5 * self._rates.get(key, math.inf):
            for curve in self._curves.values():
                curve.restart = curve.count
        self._rates[key] = rate

    def add_point(
        self,
        key: str,
        step: int,
        low: float,
        high: float,
        parts: Callable[[], tuple[dict[int, float], float]],
        now: float,
    ) -> None:
        """`parts` gives the ranks' own values and their time, or no values if those are shards."""
        curve = self._curves.get(key) or self._curves.setdefault(key, _Curve())
        curve.count += 1
        if curve.outside < signs.NEW_LEVEL and curve.highest.is_leap(high):
            values, time = parts()
            culprits = _carriers(curve, low, values)
            if culprits or curve.highest.is_leap(high, _JOB_LEAP):
                culprits = [0] if self._evidence.world_size == 1 else culprits
                if not curve.outside and not self._is_aftermath(culprits):
                    leap = _Leap(key, curve, curve.count, step, time, now, curve.highest.level, values, culprits)
                    self._leaps.append(leap)
                curve.inside, curve.outside = 0, curve.outside + 1
                return
        curve.highest.add(high)
        curve.lowest.add(low)
        if curve.outside < signs.NEW_LEVEL or not curve.highest.is_leap(high):
            curve.inside, curve.outside = curve.inside + 1, 0

    def _is_aftermath(self, culprits: list[int]) -> bool:
        """After a bad update, every rank's values jump about for a while."""
        if self._last is None or (last := self._last[0]).curve.inside >= _AFTERMATH:
            return False
        return last.curve.count < last.count + 10 * _AFTERMATH or not culprits

    def review(self, now: float, nonfinite: Nonfinite, *, is_hurried: bool, is_final: bool) -> None:
        if self._leaps and (is_hurried or is_final or now >= self._leaps[0].noticed + TIMEOUTS.other_values / 2):
            leaps, self._leaps = [it for it in self._leaps if not nonfinite.covers(it.step, it.time)], []
            is_alone = self._evidence.world_size == 1
            leaps = [
                it for it in leaps if (it.culprits and not is_alone) or it.count > it.curve.restart + _AFTER_RESTART
            ]
            while leaps:
                first = min(leaps, key=lambda leap: leap.time)
                peers = [leap for leap in leaps if leap.step == first.step]
                self._raise(min(peers, key=lambda leap: (not leap.culprits, signs.role(leap.key) != signs.LOSS)))
                leaps = [it for it in leaps if it.curve is first.curve and it.count > first.count + _AFTERMATH]
        if self._last:
            leap, alert = self._last
            if not alert["resolved"]:
                self._book.write(self._finding(leap), alert)  # its batch may have come since
                if leap.curve.inside >= (1 if is_final else _RECOVERED) and leap.curve.outside < signs.NEW_LEVEL:
                    self._book.change(alert, resolved=True)
        elif (earlier := self._book.open(SPIKE)) and (curve := self._curves.get(earlier["key"])):
            self._book.change(earlier, resolved=curve.inside >= _AFTERMATH)  # an earlier daemon raised it

    def _raise(self, leap: _Leap) -> None:
        if self._last and self._last[0].curve.inside:
            self._book.change(self._last[1], resolved=True)
        if alert := self._book.write(self._finding(leap)):
            self._last = leap, alert

    def _finding(self, leap: _Leap) -> Finding:
        usual = f"from about {words.number(leap.level)}"
        peak = f" to {words.number(max(leap.values.values()))}" if leap.values else ""
        if leap.culprits:
            accused = [self._evidence.ranks[rank] for rank in leap.culprits if rank in self._evidence.ranks]
            message = (
                f"{leap.key} leapt {usual}{peak} on {words.who(accused) if accused else words.ranks(leap.culprits)}"
            )
            message += f" at step {leap.step}{self._batch_of(leap.culprits, leap.step)}"
        else:
            message = f"{leap.key} leapt {usual}{peak} at step {leap.step}, and no rank is singled out"
        detail = words.values(leap.key, leap.step, leap.values, leap.culprits) if leap.values else ""
        return Finding(SPIKE, WARNING, leap.culprits, leap.step, leap.key, message, detail, leap.time)


def _carriers(curve: _Curve, low: float, values: dict[int, float]) -> list[int]:
    """The ranks out of range, if the others are clearly not."""
    order = sorted(values, key=values.__getitem__)
    split = bisect.bisect_left(order, True, key=lambda rank: curve.highest.is_leap(values[rank]))
    if not 0 < split < len(order) or curve.lowest.is_leap(low):
        return []
    others, least = (values[rank] - curve.highest.level for rank in order[split - 1 : split + 1])
    return sorted(order[split:]) if others < least / 3 else []
