"""Every rank's own values, for the heat map and for one rank's curve."""

import math
from typing import Any

import numpy as np

from rankcast_core.runfolder import rank_values
from rankcast_daemon.view.curves_lines import NO_STROKES, Plot
from rankcast_daemon.view.curves_tracks import RunTracks, Steps, Track, track_of

_MOST_CELLS = 1 << 20


def heat_map(run: RunTracks, key: str, plot: Plot) -> dict[str, Any]:
    """`values` for `steps` × `ranks`, as they are stored. A column has its step at which the ranks differ most."""
    curves = run.curves
    found = curves.select(key)
    when = Steps(curves, found)
    low, high = plot.span or (-math.inf, math.inf)
    is_inside = when.is_newest() & (when.steps >= low) & (when.steps <= high)
    usable = np.flatnonzero(is_inside & curves.may_have_ranks(found))
    usable = usable[when.steps[usable].argsort(kind="stable")]
    is_chosen = np.zeros(len(when.steps), bool)
    if len(usable):
        with np.errstate(all="ignore"):
            spread = (curves.column(found, "max") - curves.column(found, "min"))[usable]
        plot.columns = max(min(plot.columns, _MOST_CELLS // max(curves.world_size, 1)), 1)
        is_chosen[usable[plot.buckets(when.steps[usable], NO_STROKES).highest(spread)]] = True
    steps, values = curves.by_rank(found.only(is_chosen))
    order = steps.argsort(kind="stable")
    stored = rank_values.narrowed(values.filled(0))
    stored.view("<u4")[np.ma.getmaskarray(values)] = rank_values.ABSENT
    return {"steps": steps[order], "values": stored[order], "ranks": values.shape[1], "points": int(is_inside.sum())}


def rank_track(run: RunTracks, key: str, rank: int) -> Track:
    def build() -> Track:
        curves = run.curves
        found = curves.select(key)
        values = curves.of_rank(found, rank)
        return track_of(Steps(curves, found.only(~np.ma.getmaskarray(values))), values.compressed(), {})

    return run.cached(("rank", key, rank), build, lambda track: track.size + track.when.size)
