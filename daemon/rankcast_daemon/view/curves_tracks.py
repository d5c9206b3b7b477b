"""One key of one run as arrays, kept so that a zoom need not open the run again."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rankcast_core.runfolder.curves import Curves, Selection
from rankcast_daemon.view.curves_thinning import Floats, Indexes
from rankcast_daemon.view.runs import Runs

T = TypeVar("T")

STEP, TIME, KEY = "step", "time", "key:"
"""What a curve can be drawn against. A key's name follows the last."""


class Steps:
    """When a key's points were logged. Keys that are logged together share one."""

    def __init__(self, curves: Curves, found: Selection) -> None:
        self.steps: Floats = curves.column(found, "step").astype(float)
        self.times: Floats = curves.column(found, "time")
        self.launches: NDArray[np.int32] = curves.column(found, "launch").astype(np.int32)
        self.began = curves.began
        is_new_launch = self.launches[1:] != self.launches[:-1]
        goes_back = (self.steps[1:] < self.steps[:-1]) | (is_new_launch & (self.steps[1:] == self.steps[:-1]))
        self.strokes: Indexes = np.flatnonzero(goes_back) + 1
        """Where the line is not joined to the point before."""
        self.relaunches: list[int] = (np.flatnonzero(goes_back & is_new_launch) + 1).tolist()
        """Where a launch began to do steps again without a `resume_step`, so that both launches' points are there."""
        self.size = self.steps.nbytes + self.times.nbytes + self.launches.nbytes
        self.name = ("steps", len(self.steps), *self.times[:1].tolist(), *self.times[-1:].tolist())

    def is_like(self, other: "Steps") -> bool:
        return all(np.array_equal(getattr(self, it), getattr(other, it)) for it in ("steps", "times", "launches"))

    def is_newest(self) -> NDArray[np.bool_]:
        """False for a point whose step a later launch did again."""
        is_newest = np.ones(len(self.steps), bool)
        for at in self.relaunches:
            is_newest[:at] &= self.steps[:at] < self.steps[at]
        return is_newest


class Track(NamedTuple):
    when: Steps
    values: Floats
    band: dict[str, NDArray[Any]]
    """Of several ranks: `ranks`, and if known their extremes `low` and `high`, and who was `lowest` and `highest`."""
    counts: dict[str, int]

    @property
    def size(self) -> int:
        return 1000 + self.values.nbytes + sum(column.nbytes for column in self.band.values())


def track_of(when: Steps, values: Floats, band: dict[str, NDArray[Any]]) -> Track:
    is_finite = np.isfinite(values)
    counts = {
        "points": len(values),
        "nonfinite": len(values) - int(np.count_nonzero(is_finite)),
        "nonpositive": int(np.count_nonzero(is_finite & (values <= 0))),
    }
    return Track(when, values, band, counts)


class RunTracks:
    """One request's hold on a run. It looks only once at whether the run has changed, as that is slow."""

    def __init__(self, runs: Runs, run: str) -> None:
        self._runs, self._run, self._token = runs, run, runs.token(run)
        self._shared: Steps | None = None

    @property
    def curves(self) -> Curves:
        return self._runs.contents(self._run).curves

    def cached(self, name: Hashable, build: Callable[[], T], size: Callable[[T], int]) -> T:
        return self._runs.derived.get((self._run, name), self._token, build, size)

    def track(self, key: str, *, with_band: bool = False) -> Track:
        track, is_shared = self.cached(
            ("track", key, with_band),
            lambda: self._read(key, with_band),
            lambda it: it[0].size + (0 if it[1] else it[0].when.size),
        )
        if is_shared:
            self._share(track.when)  # so that the cache counts it for as long as a track uses it
        return track

    def _share(self, when: Steps) -> Steps:
        if self._shared is None or self._shared.name != when.name:
            self._shared = self.cached(when.name, lambda: when, lambda it: it.size)
        return self._shared

    def _read(self, key: str, with_band: bool) -> tuple[Track, bool]:
        found = (curves := self.curves).select(key)
        when = Steps(curves, found)
        is_shared = (other := self._share(when)) is when or other.is_like(when)
        band = {}
        if with_band and ((ranks := curves.column(found, "ranks")) > 1).any():
            names = {"low": "min", "high": "max", "lowest": "min_rank", "highest": "max_rank"}
            band = {name: curves.column(found, field) for name, field in names.items()}
            band = {"ranks": ranks} | (band if (band["lowest"] >= 0).any() else {})
        return track_of(other if is_shared else when, curves.column(found, "value"), band), is_shared

    def across(self, when: Steps, axis: str) -> tuple[Floats, int]:
        """Each point's place on `axis`, NaN if it has none, and how many took theirs from an earlier step."""
        if axis == STEP:
            return when.steps, 0
        if axis == TIME:
            return when.times - when.began, 0
        if not axis.startswith(KEY):
            raise ValueError(f"x is {axis!r}; use 'step', 'time' or 'key:NAME'")
        other = self.track(axis.removeprefix(KEY))
        return (other.values, 0) if other.when is when or other.when.is_like(when) else _joined(when, other)


def _joined(when: Steps, other: Track) -> tuple[Floats, int]:
    """The other key's value at each point's step, or else its last before that. `joinKey` in the page is the same."""
    x, carried = np.full(len(when.steps), np.nan), 0
    for launch in np.unique(when.launches):
        own = np.flatnonzero(when.launches == launch)
        steps = when.steps[own]
        is_before = (other.when.launches < launch) & (other.when.steps < steps.min())
        usable = np.flatnonzero((other.when.launches == launch) | is_before)
        usable = usable[other.when.steps[usable].argsort(kind="stable")]
        at = other.when.steps[usable].searchsorted(steps, "right") - 1
        matches = usable[at[at >= 0]]
        x[own[at >= 0]] = other.values[matches]
        carried += int(np.count_nonzero(other.when.steps[matches] != steps[at >= 0]))
    return x, carried
