"""The points that a reader sees, and how a late part folds into one.

The gallery applies the same rules in the browser (`gallery/assets/store.js`); a test holds the two together.
"""

import dataclasses
import math
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from rankcast_core import limits
from rankcast_core.runfolder import events, tables
from rankcast_core.runfolder.events import Event
from rankcast_core.schema.confusion import COUNTS
from rankcast_core.schema.reductions import FOLDS

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Scalar:
    """One point of a curve. `time` is in seconds since 1970, and `ranks` is how many ranks contributed.

    `min` and `max` are the extremes of the ranks' own values, and `min_rank` and `max_rank` the lowest ranks that had
    them. A NaN is both. All four are None in a folder that does not have them.
    """

    step: int
    value: float
    time: float
    ranks: int
    _weight: float = field(default=1, repr=False, compare=False)
    min: float | None = field(default=None, compare=False)
    max: float | None = field(default=None, compare=False)
    min_rank: int | None = field(default=None, compare=False)
    max_rank: int | None = field(default=None, compare=False)
    _values_at: int = field(default=-1, repr=False, compare=False)
    _parts: "tuple[tuple[Scalar, str], ...]" = field(default=(), repr=False, compare=False)
    """If late parts were folded in: the point as it was written, then each of those with its fold."""


# An older pickle has fewer fields. Python 3.10 would overwrite a method in the class itself.
Scalar.__setstate__ = lambda self, state: Scalar.__init__(self, *state)  # type: ignore[attr-defined]


@dataclass(frozen=True, slots=True)
class Media:
    """One file. `kind` is "image", "video", "segmentation", "audio" or "graph". A confusion matrix is an image."""

    step: int
    path: Path
    kind: str
    time: float
    ranks: int
    tile_ranks: list[int] | None = field(default=None, compare=False)
    """In a gather of several ranks, the rank of each tile, in order. Otherwise None."""
    _counts: Path | None = field(default=None, repr=False, compare=False)

    @property
    def counts(self) -> "NDArray[np.int64] | None":
        """A confusion matrix's counts, as `counts[target, prediction]`, read from the folder now. Otherwise None."""
        if self._counts is None:
            return None
        import numpy as np

        with np.load(self._counts) as file:
            return np.asarray(file[COUNTS])


Media.__setstate__ = lambda self, state: Media.__init__(self, *state)  # type: ignore[attr-defined]


@dataclass(frozen=True, slots=True)
class Text:
    """One text. Those of several ranks are joined by a blank line."""

    step: int
    text: str
    time: float
    ranks: int


@dataclass(frozen=True, slots=True)
class Histogram:
    """`counts[i]` values lie between `edges[i]` and `edges[i + 1]`; `nonfinite` more were NaN or infinite."""

    step: int
    edges: list[float]
    counts: list[int]
    nonfinite: int
    time: float
    ranks: int


Point: TypeAlias = Scalar | Media | Text | Histogram | tables.Table


def point_of(event: Event) -> Point | None:
    data = event.data
    if event.kind == "scalar" and event.value is not None:
        return _scalar(event, event.value)
    if event.kind == "text":
        return Text(event.step, data["text"], event.time, event.ranks)
    if event.kind == tables.TABLE:
        return tables.of_event(event)
    if event.kind == "histogram":
        edges, counts = list(map(float, data["edges"])), list(map(int, data["counts"]))
        if not all(map(math.isfinite, edges)):
            raise ValueError("a histogram's edges are not finite")
        return Histogram(event.step, edges, counts, int(data["nonfinite"]), event.time, event.ranks)
    if event.kind in events.MEDIA_KINDS and event.path is not None:
        tile_ranks = None if data.get("tile_ranks") is None else list(map(int, data["tile_ranks"]))
        return Media(event.step, event.path, event.kind, event.time, event.ranks, tile_ranks, event.files.get(COUNTS))
    return None


def _scalar(event: Event, value: float) -> Scalar:
    extremes: tuple[Any, ...] = (None,) * 4
    data, values_at = event.data, -1
    weight = float(data.get("weight", event.ranks))
    ranks = data.get("min_rank"), data.get("max_rank")
    if all(type(rank) is int and 0 <= rank < limits.WORLD_SIZE for rank in ranks):
        extremes, values_at = (float(data.get("min", 0)), float(data.get("max", 0)), *ranks), data.get("values_at", -1)
    elif event.ranks == 1 and weight and event.order and 0 <= event.order[0] < limits.WORLD_SIZE:
        extremes = (value, value, event.order[0], event.order[0])
    if type(values_at) is not int or abs(values_at) > limits.STEP:
        raise ValueError("values_at is not a place in a file")
    low, high, low_rank, high_rank = extremes
    return Scalar(event.step, value, event.time, event.ranks, weight, low, high, low_rank, high_rank, values_at)


def fold(point: Point, part: Point, reduce: object) -> Point:
    ranks = point.ranks + part.ranks
    if isinstance(point, Scalar) and isinstance(part, Scalar):
        return _fold_scalars(point, part, reduce if isinstance(reduce, str) and reduce in FOLDS else "mean")
    if isinstance(point, Text) and isinstance(part, Text):
        return Text(point.step, f"{point.text}\n\n{part.text}", point.time, ranks)
    if isinstance(point, tables.Table) and isinstance(part, tables.Table):
        return point.with_late(part)
    assert isinstance(point, Histogram) and isinstance(part, Histogram)
    edges, counts = _pool(point, part)
    return Histogram(point.step, edges, counts, point.nonfinite + part.nonfinite, point.time, ranks)


def _fold_scalars(a: Scalar, b: Scalar, reduce: str) -> Scalar:
    value = FOLDS[reduce].of([(a.value, a._weight), (b.value, b._weight)])
    folded = Scalar(a.step, value, a.time, a.ranks + b.ranks, a._weight + b._weight)
    known: list[Any] = [point for point in (a, b) if point.min_rank is not None]
    if a.min_rank is None and a._weight:
        return folded  # the first release wrote it
    if folded.ranks == 1 and known:  # one rank has added to its own point
        return dataclasses.replace(folded, min=value, max=value, min_rank=known[0].min_rank, max_rank=known[0].min_rank)
    if not known:
        return folded
    # A NaN is both extremes, and a tie goes to the lowest rank.
    low = min(known, key=lambda it: (-math.inf if math.isnan(it.min) else it.min, not math.isnan(it.min), it.min_rank))
    high = min(
        known, key=lambda it: (-math.inf if math.isnan(it.max) else -it.max, not math.isnan(it.max), it.max_rank)
    )
    extremes = {"min": low.min, "max": high.max, "min_rank": low.min_rank, "max_rank": high.max_rank}
    return dataclasses.replace(folded, **extremes, _parts=(*(a._parts or [(a, reduce)]), (b, reduce)))


def _pool(a: Histogram, b: Histogram) -> tuple[list[float], list[int]]:
    if not a.counts or not b.counts:
        return (a.edges, a.counts) if a.counts else (b.edges, b.counts)
    if a.edges == b.edges:
        return a.edges, [m + n for m, n in zip(a.counts, b.counts, strict=True)]
    low, high = min(a.edges[0], b.edges[0]), max(a.edges[-1], b.edges[-1])
    bins = max(len(a.counts), len(b.counts))
    inner = [low * (1 - i / bins) + high * (i / bins) for i in range(1, bins)]
    # Rounding the running total, not each bin, keeps the number of values exact.
    totals = [math.floor(m + n + 0.5) for m, n in zip(_below(a, inner), _below(b, inner), strict=True)]
    return [low, *inner, high], [n - m for m, n in pairwise([0, *totals, sum(a.counts) + sum(b.counts)])]


def _below(histogram: Histogram, marks: list[float]) -> list[float]:
    """How many values lie below each ascending mark, if they are spread evenly inside their bins."""
    edges, counts = histogram.edges, histogram.counts
    found: list[float] = []
    at = whole = 0
    for mark in marks:
        while at < len(counts) and edges[at + 1] <= mark:
            whole += counts[at]
            at += 1
        inside = at < len(counts) and edges[at] < mark
        found.append(whole + (counts[at] * (mark - edges[at]) / (edges[at + 1] - edges[at]) if inside else 0))
    return found
