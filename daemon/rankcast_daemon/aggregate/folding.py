"""The values of a finished point of scalars: the fold over its ranks, their extremes, and each rank's own.

A point holds a row of keys, so its parts are a matrix. `_column` defines the result for one key. `_matrix` gives the
same bits for a whole row at once, in the usual case of one reduction and one part for each rank.
"""

import functools
import math
import operator
from array import array
from collections.abc import Iterable
from itertools import groupby, repeat
from typing import Any, NamedTuple

from rankcast_core.runfolder import rank_values
from rankcast_core.runfolder.events import LATE
from rankcast_core.schema.reductions import FOLDS, REDUCTIONS, WEIGHTED
from rankcast_daemon.aggregate import contents
from rankcast_daemon.aggregate.points import Part, PendingPoint

_by_rank = operator.attrgetter("rank")


class Folded(NamedTuple):
    fold: str
    weight: float
    values: bytes
    ranks: list[int]
    """Those that have a value of their own. One of weight 0 has none."""
    own: Any
    """Their values: a list with an item for each key, or a numpy array of ranks × keys. None for a lone part."""

    def extremes(self) -> list[Any]:
        """The lowest and highest values, packed, and who had them. A NaN is both, and a tie goes to the lowest rank."""
        if self.own is None:
            lone = self.ranks * (len(self.values) // 8)
            return [self.values, self.values, lone, lone]
        if type(self.own) is list:
            columns = list(zip(*map(_lowest_and_highest, self.own, repeat(self.ranks)), strict=True))
            return [array("d", columns[0]).tobytes(), array("d", columns[1]).tobytes(), *columns[2:]]
        import numpy as np

        places, keys = (self.own.argmin(0), self.own.argmax(0)), np.arange(self.own.shape[1])
        return [*(self.own[at, keys].tobytes() for at in places), *(np.take(self.ranks, at).tolist() for at in places)]

    def stored(self, world_size: int) -> bytes:
        """As the file of every rank's values has them."""
        if type(self.own) is list:
            return b"".join(rank_values.pack(self.ranks, own, world_size) for own in self.own)
        return rank_values.pack_matrix(self.ranks, self.own, world_size)


def fold(point: PendingPoint, width: int) -> Folded:
    parts, asked = point.ordered_parts(), point.reductions()
    if len(asked) == 1 and (reduction := REDUCTIONS[parts[0].reduce]).keeps_newest:
        # A rank and its child processes have a part each. A written value cannot be taken out of its mean.
        newest = {part.rank: part for part in sorted(parts, key=operator.attrgetter("rank", "time"))}
        parts = [part for rank, part in newest.items() if point.revision != LATE or rank not in point.repeaters]
        if not parts:
            return Folded(reduction.fold, 0, contents.packed(math.nan) * width, [], None)
    name = winning_fold(asked)
    if len(asked) == 1 and len(point.parts) == 1:
        (part,) = parts
        is_plain = part.weight == 1 and name != "rms"
        values = part.content if is_plain else contents.each(FOLDS[name].leave, part.content, part.weight)
        return Folded(name, part.weight, contents.packed(values), [part.rank] * _counts(name, part.weight), None)
    is_usual = len(asked) == 1 and len(set(map(_by_rank, parts))) == len(parts)
    if width == 1 and is_usual and name == "mean" and all(part.logged is None and part.weight == 1 for part in parts):
        own = [part.content for part in parts]
        mean = functools.reduce(operator.add, own) / len(own)
        return Folded(name, len(own), contents.packed(mean), list(map(_by_rank, parts)), [own])
    if width == 1:
        columns = [_column(name, parts)]
    elif is_usual and name in ("mean", "sum", "min", "max"):
        return _matrix(name, parts)
    else:
        pickers = (contents.picker([index]) for index in range(width))
        columns = [_column(name, [part.picked(pick) for part in parts]) for pick in pickers]
    _, weight, by_rank = columns[0]
    values = array("d", [column[0] for column in columns]).tobytes()
    return Folded(name, weight, values, list(by_rank), [list(column[2].values()) for column in columns])


def winning_fold(reductions: set[str]) -> str:
    return min((REDUCTIONS[name].fold for name in reductions), key=list(FOLDS).index)


def _counts(fold: str, weight: float) -> bool:
    return bool(weight) or fold not in WEIGHTED


def _column(name: str, parts: list[Part]) -> tuple[float, float, dict[int, float]]:
    """One key's value and weight, and its ranks' own values."""
    own, everything = {}, []
    for rank, group in groupby(parts, _by_rank):
        its = list(group)
        shares = [share for part in its for share in _shares(name, part)]
        everything += shares
        value, weight = _of_shares(name, shares)
        if _counts(name, weight):
            own[rank] = value if its[1:] or its[0].logged is None else its[0].logged
    return *_of_shares(name, everything), own


def _shares(name: str, part: Part) -> Iterable[tuple[float, float]]:
    """A part's totals and weights. Values logged with another reduction enter as the one value that it gives."""
    for reduce, (total, weight) in (
        sorted(part.shares().items()) if part.others else [(part.reduce, (part.content, part.weight))]
    ):
        own = REDUCTIONS[reduce].fold
        yield total if own == name else FOLDS[name].enter(FOLDS[own].leave(total, weight), weight), weight


def _of_shares(name: str, shares: list[tuple[float, float]]) -> tuple[float, float]:
    total, weight = shares[0]
    for more, more_weight in shares[1:]:  # not `sum`, whose rounding differs between Python versions
        total, weight = FOLDS[name].combine(total, more), weight + more_weight
    return FOLDS[name].leave(total, weight), weight


def _lowest_and_highest(values: list[float], ranks: list[int]) -> tuple[float, float, int, int]:
    for value, rank in zip(values, ranks, strict=True):
        if value != value:
            return value, value, rank, rank
    low, high = min(values), max(values)
    return low, high, ranks[values.index(low)], ranks[values.index(high)]


def _matrix(name: str, parts: list[Part]) -> Folded:
    import numpy as np  # not at the top, because a run of one rank never needs it

    def stack(rows: list[bytes]) -> Any:
        return np.frombuffer(b"".join(rows)).reshape(len(rows), -1)

    totals = own = stack([part.content for part in parts])
    weights = [part.weight for part in parts]
    weight = functools.reduce(operator.add, weights)
    with np.errstate(all="ignore"):
        if name in ("min", "max"):
            values = totals[totals.argmin(0) if name == "min" else totals.argmax(0), np.arange(totals.shape[1])]
        else:
            values = np.add.accumulate(totals)[-1]  # `sum` is free to add in another order than the ranks'
        if name == "mean":
            values = values / weight if weight else np.full_like(values, np.nan)
            if weights.count(1) < len(weights):
                parts = [part for part in parts if part.weight]
                divisors = np.array([[1 if part.logged else part.weight] for part in parts])
                own = stack([part.logged or part.content for part in parts]) / divisors if parts else None
    return Folded(name, weight, values.tobytes(), list(map(_by_rank, parts)), own)
