"""How the scalars logged under one key and step become one value."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

Combine = Callable[[float, float], float]


def _least(old: float, new: float) -> float:
    return new if math.isnan(new) or new < old else old


def _greatest(old: float, new: float) -> float:
    return new if math.isnan(new) or new > old else old


class Fold(NamedTuple):
    """A way to combine values: each `enter`s with its weight, two totals `combine`, and the last one `leave`s."""

    combine: Combine
    enter: Combine = lambda value, _: value
    leave: Combine = lambda total, _: total

    def of(self, values: Iterable[tuple[float, float]]) -> float:
        """Fold pairs of value and weight, from the left."""
        totals, weights = zip(*((self.enter(*pair), pair[1]) for pair in values), strict=True)
        return self.leave(functools.reduce(self.combine, totals), functools.reduce(operator.add, weights))


def _weighted(value: float, weight: float) -> float:
    return value * weight if weight else 0.0  # an empty shard's NaN must not count


def _mean(total: float, weight: float) -> float:
    return total / weight if weight else math.nan


FOLDS = {
    "max": Fold(_greatest),
    "min": Fold(_least),
    "sum": Fold(operator.add),
    "rms": Fold(operator.add, lambda v, w: _weighted(v * v, w), lambda total, w: math.sqrt(_mean(total, w))),
    "mean": Fold(operator.add, _weighted, _mean),
}
"""Where the values of one point ask for different folds, the first of these wins. An event's `reduce` names one, and a
reader takes any other name for "mean". The page has them too: `tests/vectors/folds.json` holds it to these."""

WEIGHTED = ("rms", "mean")


class Reduction(NamedTuple):
    fold: str
    """A name in `FOLDS`."""
    keeps_newest: bool = False
    """Whether a rank's value replaces its earlier one at that step. Otherwise the two are folded like ranks."""
    starts_point: bool = False
    """Whether a rank's value goes into a further point, if it has logged that step already."""
    since: int = 1
    """The first record version that has it."""
    is_public: bool = True
    """Whether a log call may ask for it."""


REDUCTIONS = {
    "mean": Reduction("mean"),
    "sum": Reduction("sum"),
    "min": Reduction("min"),
    "max": Reduction("max"),
    "last": Reduction("mean", keeps_newest=True, since=2),
    "report": Reduction("mean", starts_point=True, since=2, is_public=False),  # a framework's finished figure
    "rms": Reduction("rms", since=2, is_public=False),  # the norm of a sharded tensor
}
Reduce = Literal["mean", "sum", "min", "max", "last", "each"]
"""For type checkers. The client turns "each" into a key for each rank."""
