"""The lines that the page draws: a run's curve, or the mean of several. `assets/curve_data.js` names their fields."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rankcast_daemon.view.curves_thinning import Buckets, Floats, Indexes, Span, smoothed
from rankcast_daemon.view.curves_tracks import STEP, RunTracks, Track

Line = dict[str, Any]
NO_STROKES: Indexes = np.empty(0, np.int64)


@dataclass
class Plot:
    """What the page asks of a request's lines."""

    axis: str = STEP
    span: Span | None = None
    columns: int = 0
    """The plot's width. With 0, every point is sent."""
    smoothing: float = 0
    log: bool = False
    mark: float | None = None
    """A step whose point is sent in any case."""
    _last: Buckets | None = field(default=None, repr=False)

    def buckets(self, x: Floats, strokes: Indexes) -> Buckets:
        last = self._last
        if not (last and _is_same(last.x, x) and _is_same(last.strokes, strokes)):
            last = self._last = Buckets(x, strokes, self.span, self.columns or 1)
        last.x, last.strokes = x, strokes
        return last


def _is_same(a: Floats | Indexes, b: Floats | Indexes) -> bool:
    return a is b or (len(a) == len(b) and bool((a == b).all()))


def line_of(run: RunTracks, track: Track, plot: Plot) -> Line:
    when = track.when
    x, carried = run.across(when, plot.axis)
    columns = {"x": x, "y": track.values} | track.band
    if plot.axis != STEP:
        columns["step"] = when.steps
    if plot.smoothing:
        columns["smooth"] = smoothed(track.values, plot.smoothing, when.relaunches)
    if len(when.strokes) or not plot.columns:
        columns["launch"] = when.launches
    if not plot.columns:
        columns["time"] = when.times
    strokes = when.strokes
    if plot.axis != STEP and not (is_placed := np.isfinite(x)).all():
        strokes = np.unique((is_placed.cumsum() - is_placed)[strokes])
        columns = {name: column[is_placed] for name, column in columns.items()}
        strokes = strokes[strokes < len(columns["x"])]
    relaunches = [{"launch": int(when.launches[at]), "step": when.steps[at].item()} for at in when.relaunches]
    facts = {"relaunches": relaunches, "carried": carried, "unplaced": len(x) - len(columns["x"])}
    return thinned(columns, strokes, plot) | track.counts | facts


def thinned(columns: dict[str, Any], strokes: Indexes, plot: Plot) -> Line:
    if not plot.columns or not len(columns["x"]):
        return columns | {"strokes": strokes.tolist()}
    buckets = plot.buckets(columns["x"], strokes)
    band = (columns["low"], columns["high"]) if "low" in columns else None
    kept = buckets.kept(columns["y"], log=plot.log, band=band)
    if plot.mark is not None:
        kept = np.union1d(kept, np.flatnonzero(columns.get("step", columns["x"]) == plot.mark)[-1:])
    starts = [] if buckets.is_scattered or not len(strokes) else kept.searchsorted(strokes).tolist()
    return {name: column[kept] for name, column in columns.items()} | {"strokes": starts, "dots": buckets.is_scattered}


def mean_of(members: list[RunTracks], key: str, plot: Plot) -> Line:
    """The runs' mean, in a band from the lowest run to the highest. `lowest` and `highest` count along `members`.

    A run counts from its first point to its last, on a straight line between neighbouring points. The mean is taken
    wherever a run has a spike or a value that is not finite, so that neither is lost.
    """
    counts: Counter[str] = Counter()
    places, present = [], []
    for number, run in enumerate(members):
        x, y, smooth, facts = _member(run, key, plot)
        counts.update(facts)
        if len(x):
            present.append((number, x, y, smooth))
            places.append(x[plot.buckets(x, NO_STROKES).kept(y, log=plot.log)] if plot.columns else x)
            if plot.axis == STEP and plot.mark is not None:
                places.append(x[x == plot.mark])
    grid = np.unique(np.concatenate([np.empty(0), *places]))
    total, smooth_total, count = np.zeros((3, len(grid)))
    low, high = np.full(len(grid), math.inf), np.full(len(grid), -math.inf)
    lowest, highest = np.full((2, len(grid)), -1)
    with np.errstate(all="ignore"):
        for number, x, y, smooth in present:
            own = slice(grid.searchsorted(x[0]), grid.searchsorted(x[-1], "right"))
            values = np.interp(grid[own], x, y)
            total[own] += values
            count[own] += 1
            if smooth is not None:
                smooth_total[own] += np.interp(grid[own], x, smooth)
            is_finite = np.isfinite(values)
            for edge, who, is_past in ((low, lowest, np.less), (high, highest, np.greater)):
                wins = is_finite & is_past(values, edge[own])
                np.copyto(edge[own], values, where=wins)
                np.copyto(who[own], number, where=wins)
        columns = {"x": grid, "y": total / count, "count": count, "lowest": lowest, "highest": highest}
        columns |= {"low": np.where(lowest < 0, np.nan, low), "high": np.where(lowest < 0, np.nan, high)}
        if plot.smoothing:
            columns["smooth"] = smooth_total / count
    return thinned(columns, NO_STROKES, plot) | dict(counts)


def _member(run: RunTracks, key: str, plot: Plot) -> tuple[Floats, Floats, Floats | None, dict[str, int]]:
    """A run's newest points in ascending order of x. Where several have one x, the last stands for them."""
    track = run.track(key)
    when, y = track.when, track.values
    x, carried = run.across(when, plot.axis)
    smooth = smoothed(y, plot.smoothing, when.relaunches) if plot.smoothing else None
    facts = track.counts | {"carried": carried, "unplaced": len(x) - int(np.count_nonzero(np.isfinite(x)))}
    if facts["unplaced"] or when.relaunches or not (x[1:] > x[:-1]).all():
        order = np.flatnonzero(np.isfinite(x) & when.is_newest())
        order = order[x[order].argsort(kind="stable")]
        order = order[np.diff(x[order], append=math.inf) > 0]
        facts["replaced"] = len(x) - len(order) - facts["unplaced"]
        return x[order], y[order], None if smooth is None else smooth[order], facts
    return x, y, smooth, facts
