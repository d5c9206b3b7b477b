"""How events fold into the points that a reader sees. Pure: no files and no clocks.

The gallery applies the same rules in the browser (`gallery/assets/store.js`); a test holds the two together.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

from rankcast_core import events
from rankcast_core.events import Event


@dataclass(frozen=True, slots=True)
class Scalar:
    """One point of a curve. `time` is in seconds since 1970, and `ranks` is how many ranks contributed."""

    step: int
    value: float
    time: float
    ranks: int
    _weight: float = field(default=1, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Media:
    """One file. `kind` is "image", "video", "segmentation", "audio" or "graph"."""

    step: int
    path: Path
    kind: str
    time: float
    ranks: int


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


Point: TypeAlias = Scalar | Media | Text | Histogram


class Ledger:
    """Takes a run's events in file order, and gives the points that are visible after the last of them."""

    def __init__(self) -> None:
        self.config: dict[str, Any] = {}
        self._resumes: dict[int, int] = {}
        self._series: dict[tuple[str, str], dict[int, _Series]] = {}

    def add(self, event: Event) -> None:
        """Raises `ValueError` or `ArithmeticError` for content that makes no sense, and is then unchanged."""
        if event.kind == "config":
            self.config.update(event.data["config"])
        elif event.kind == "launch":
            if (resume_step := event.data.get("resume_step")) is not None:
                self._resumes[event.launch] = resume_step
        elif (point := _point(event)) is not None:
            group = "media" if isinstance(point, Media) else event.kind
            launches = self._series.setdefault((group, event.key), {})
            if event.launch not in launches:
                launches[event.launch] = _Series()
            launches[event.launch].add(point, event)

    def visible(self) -> dict[tuple[str, str], list[Any]]:
        """The points by group ("scalar", "media", "text" or "histogram") and key. No list is empty."""
        found = {name: self._visible(launches) for name, launches in self._series.items()}
        return {name: points for name, points in found.items() if points}

    def _visible(self, launches: Mapping[int, _Series]) -> list[Point]:
        points: list[Point] = []
        for launch, series in sorted(launches.items()):
            later = {number: step for number, step in self._resumes.items() if number > launch}
            points += (p for p in series.points if not (later and events.is_superseded(launch, p.step, later)))
        return points


class _Series:
    """One key in one launch: runs of ascending steps, a new one beginning wherever the steps went back."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        self._starts = [0]

    def add(self, point: Point, event: Event) -> None:
        points = self.points
        at = self._find(point) if event.revision in (events.REPLACE, events.LATE) else None
        if event.revision == events.LATE and (at is None or isinstance(point, Media)):
            self._insert(replace(point, ranks=max(point.ranks, 1)), None if at is None else at + 1)
        elif at is None:
            if points and point.step < points[-1].step:
                self._starts.append(len(points))
            points.append(point)
        elif event.revision == events.REPLACE:
            points[at] = point
        else:
            points[at] = _fold(points[at], point, event.data.get("reduce", "mean"))

    def _after(self, step: int, start: int, end: int) -> int:
        return bisect.bisect_right(self.points, step, start, end, key=lambda point: point.step)

    def _find(self, point: Point) -> int | None:
        """Where the most recent point of this kind and step is."""
        end = len(self.points)
        for start in reversed(self._starts):
            at = self._after(point.step, start, end) - 1
            while at >= start and self.points[at].step == point.step:
                if getattr(self.points[at], "kind", "") == getattr(point, "kind", ""):
                    return at
                at -= 1
            end = start
        return None

    def _insert(self, point: Point, at: int | None) -> None:
        if at is None:
            at = self._after(point.step, self._starts[-1], len(self.points))
        else:
            self._starts = [start + (start >= at) for start in self._starts]
        self.points.insert(at, point)


def _point(event: Event) -> Point | None:
    data = event.data
    if event.kind == "scalar" and event.value is not None:
        return Scalar(event.step, event.value, event.time, event.ranks, float(data.get("weight", event.ranks)))
    if event.kind == "text":
        return Text(event.step, data["text"], event.time, event.ranks)
    if event.kind == "histogram":
        edges, counts = list(map(float, data["edges"])), list(map(int, data["counts"]))
        if not all(map(math.isfinite, edges)):
            raise ValueError("a histogram's edges are not finite")
        return Histogram(event.step, edges, counts, int(data["nonfinite"]), event.time, event.ranks)
    if event.kind in events.MEDIA_KINDS and event.path is not None:
        return Media(event.step, event.path, event.kind, event.time, event.ranks)
    return None


def _fold(point: Point, part: Point, reduce: object) -> Point:
    ranks = point.ranks + part.ranks
    if isinstance(point, Scalar) and isinstance(part, Scalar):
        return Scalar(point.step, _reduce(point, part, reduce), point.time, ranks, point._weight + part._weight)
    if isinstance(point, Text) and isinstance(part, Text):
        return Text(point.step, f"{point.text}\n\n{part.text}", point.time, ranks)
    assert isinstance(point, Histogram) and isinstance(part, Histogram)
    edges, counts = _pool(point, part)
    return Histogram(point.step, edges, counts, point.nonfinite + part.nonfinite, point.time, ranks)


def _reduce(a: Scalar, b: Scalar, reduce: object) -> float:
    if reduce == "sum":
        return a.value + b.value
    if reduce in ("min", "max"):
        if math.isnan(a.value) or math.isnan(b.value):
            return math.nan
        return min(a.value, b.value) if reduce == "min" else max(a.value, b.value)
    total = a._weight + b._weight
    # A part without weight is left out rather than multiplied by 0, because its value is NaN.
    return sum(part.value * part._weight for part in (a, b) if part._weight) / total if total else math.nan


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
