"""Each key's visible scalars, gathered from the columns.

Plain points never become objects unless someone asks for those. A key that has corrections or late parts goes through
`Series` like any other kind, with its plain points standing there as their numbers.
"""

import collections
import dataclasses
import math
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rankcast_core import limits
from rankcast_core.runfolder import rank_values
from rankcast_core.runfolder.columns import MAX, MIN, RANKS, VALUES_AT, Columns
from rankcast_core.runfolder.cuts import Table
from rankcast_core.runfolder.events import LATE, Event
from rankcast_core.runfolder.points import Scalar, point_of
from rankcast_core.runfolder.series import Series
from rankcast_core.schema.reductions import FOLDS

Indexes = NDArray[np.int64]
_FIELDS = [field.name for field in dataclasses.fields(Scalar)]


class Selection(NamedTuple):
    """A key's points in order. Those in `objects` have no row, and their `rows` and `places` mean nothing."""

    rows: Indexes
    places: Indexes
    objects: dict[int, tuple[int, Scalar]]
    """By position: the launch and the point."""

    def only(self, is_kept: NDArray[np.bool_]) -> "Selection":
        before = is_kept.cumsum() - 1
        objects = {int(before[at]): point for at, point in self.objects.items() if is_kept[at]}
        return Selection(self.rows[is_kept], self.places[is_kept], objects)


class Curves:
    def __init__(self, run_dir: Path, columns: Columns, cuts: Table, world_sizes: dict[int, int]) -> None:
        self._run_dir, self._columns, self._world_sizes = run_dir, columns, world_sizes
        self._cuts: dict[str, dict[int, int]] = {}
        for (launch, group, key), step in cuts.items():
            if group == "scalar":
                self._cuts.setdefault(key, {})[launch] = step
        self._events: dict[str, list[tuple[int, Event]]] = {}
        for before, event in columns.others:
            if event.kind == "scalar":
                self._events.setdefault(event.key, []).append((before, event))
        columns.others = []

    @cached_property
    def _lists_of(self) -> dict[str, list[tuple[int, int]]]:
        """For each key, the key lists that have it, and where."""
        found: dict[str, list[tuple[int, int]]] = {}
        for number, keys in enumerate(self._columns.lists):
            for position, key in enumerate(keys):
                found.setdefault(key, []).append((number, position))
        return found

    @cached_property
    def _rows_of(self) -> list[Indexes]:
        """For each key list, its rows."""
        lists = self._columns.rows["list"]
        order = lists.argsort(kind="stable")
        return np.split(order, np.bincount(lists, minlength=len(self._columns.lists)).cumsum()[:-1])

    @cached_property
    def began(self) -> float:
        """The time of the run's first scalar."""
        times = [event.time for events in self._events.values() for _, event in events]
        return float(min(self._columns.rows["time"].min(initial=min(times, default=math.inf)), 1e300))

    @property
    def world_size(self) -> int:
        """Of the largest launch."""
        return max(self._world_sizes.values(), default=0)

    def of_several_ranks(self, keys: list[str]) -> list[str]:
        """Those with a point that says which of several ranks was lowest and highest."""
        rows, lists = self._columns.rows, self._columns.lists
        numbers = np.unique(rows["list"][(rows["ranks"] > 1) & (self._columns.stride > 0)])
        found = {key for number in numbers.tolist() for key in lists[number]}
        for key, events in self._events.items():
            if (
                key not in found
                and self.world_size > 1
                and any(it.ranks > 1 or it.revision == LATE for _, it in events)
            ):
                found.add(key)
        return [key for key in keys if key in found]

    def keys(self) -> list[str]:
        return [key for key in self._lists_of | self._events if key not in self._cuts or self.count(key)]

    def count(self, key: str) -> int:
        if key in self._cuts or key in self._events:
            return len(self.select(key).rows)
        return sum(len(self._rows_of[number]) for number, _ in self._lists_of.get(key, ()))

    def select(self, key: str) -> Selection:
        columns, lists = self._columns, self._lists_of.get(key, [])
        rows = np.concatenate([np.empty(0, np.int64), *(self._rows_of[number] for number, _ in lists)])
        places = columns.first[rows] + np.repeat(
            [at for _, at in lists], [len(self._rows_of[n]) for n, _ in lists]
        ).astype(int)
        launches = columns.rows["launch"][rows]
        if len(lists) > 1 or (launches[1:] < launches[:-1]).any():
            order = np.lexsort((places, launches))
            rows, places, launches = rows[order], places[order], launches[order]
        found = Selection(rows, places, {})
        if key in self._events:
            found = self._revised(found, self._events[key])
        if key not in self._cuts:
            return found
        launches, steps = self.column(found, "launch").astype(np.int64), self.column(found, "step")
        is_shown = np.ones(len(steps), bool)
        for launch, step in self._cuts[key].items():
            start, end = launches.searchsorted([_small(launch), _small(launch) + 1])
            is_shown[start:end] &= steps[start:end] < max(step, -limits.STEP)
        return found.only(is_shown)

    def _revised(self, plain: Selection, events: list[tuple[int, Event]]) -> Selection:
        launches, steps = self.column(plain, "launch"), self.column(plain, "step")
        items: list[Any] = []
        objects: dict[int, tuple[int, Scalar]] = {}
        # The points that a late part may fold into are made in one go. One at a time takes twenty times as long.
        wanted = np.flatnonzero(np.isin(steps, [event.step for _, event in events if event.revision == LATE]))
        made = self.scalars(Selection(plain.rows[wanted], plain.places[wanted], {})) if len(wanted) else []
        resolve = dict(zip(wanted.tolist(), made, strict=True)).__getitem__
        by_launch: dict[int, list[tuple[int, Event]]] = {launch: [] for launch in np.unique(launches).tolist()}
        for before, logged in events:
            by_launch.setdefault(logged.launch, []).append((before, logged))
        for launch, own in sorted(by_launch.items()):
            series, (start, end) = (
                Series(resolve),
                np.searchsorted(launches, [_small(launch), _small(launch + 1)]).tolist(),
            )
            for before, event in [*own, (limits.STEP, None)]:
                stop = start + int(np.searchsorted(plain.rows[start:end], before))
                going_back = np.flatnonzero(steps[start + 1 : stop] < steps[start : max(stop - 1, start)]) + 1
                series.extend(range(start, stop), steps[start:stop].tolist(), going_back.tolist())
                start = stop
                if event is not None and (point := point_of(event)) is not None:
                    series.add(point, event)
            objects |= {len(items) + at: (launch, it) for at, it in enumerate(series.points) if type(it) is not int}
            items += series.points
        for at in objects:
            items[at] = -1
        rows, places = (np.append(found, 0)[items] for found in plain[:2])
        return Selection(rows, places, objects)

    def column(self, found: Selection, name: str) -> NDArray[Any]:
        """`launch`, or a field of `Scalar`. A rank that is not known is -1."""
        if self._columns.lists:
            column: NDArray[Any] = self._plain(found.rows, found.places, name)
        else:
            column = np.zeros(len(found.rows), float if name in ("value", "time", "min", "max", "_weight") else int)
        for at, (launch, point) in found.objects.items():
            value = (
                _small(launch) if name == "launch" else _small(point.ranks) if name == "ranks" else getattr(point, name)
            )
            column[at] = -1 if value is None else value
        return column

    def _plain(self, rows: Indexes, places: Indexes, name: str) -> Any:
        table, words = self._columns.rows, self._columns.words
        if name == "value":
            return words[places]
        if name.lstrip("_") in table:
            return table[name.lstrip("_")][rows]
        stride = self._columns.stride[rows]
        ranks = words.view("<i8")[places + RANKS * stride].view("<i4").reshape(-1, 2)
        is_stated = (stride > 0) & ((ranks[:, 0] | ranks[:, 1]) >= 0)
        if name == "_values_at":
            return np.where(is_stated, words.view("<i8")[places + VALUES_AT * stride], -1)
        if name in ("min", "max"):
            return words[places + is_stated * stride * (MIN if name == "min" else MAX)]
        if is_stated.all():
            return ranks[:, int(name == "max_rank")].copy()
        lone = np.where((table["ranks"][rows] == 1) & (table["weight"][rows] != 0), table["rank"][rows], -1)
        return np.where(is_stated, ranks[:, int(name == "max_rank")], lone)

    def scalars(self, found: Selection) -> list[Scalar]:
        """Their slots are filled a column at a time, since a frozen dataclass's own constructor is slow."""
        columns = {name: self.column(found, name) for name in _FIELDS if name != "_parts"}
        is_unknown = columns["min_rank"] < 0
        points = list(map(object.__new__, repeat(Scalar, len(found.rows))))
        for name in _FIELDS:
            values: Any = columns[name].tolist() if name in columns else repeat(())
            if name in ("min", "max", "min_rank", "max_rank") and is_unknown.any():
                values = np.where(is_unknown, None, columns[name]).tolist()  # type: ignore[call-overload]
            collections.deque(map(getattr(Scalar, name).__set__, points, values), 0)
        for at, (_, point) in found.objects.items():
            points[at] = point
        return points

    def may_have_ranks(self, found: Selection) -> NDArray[np.bool_]:
        """False for the points that were thinned, which have only their extremes."""
        may: NDArray[np.bool_] = (self.column(found, "_values_at") >= 0) | (self.column(found, "ranks") <= 1)
        may[[at for at, (_, point) in found.objects.items() if point._parts]] = True
        return may

    def of_rank(self, found: Selection, rank: int) -> Any:
        """One rank's value in each point, masked where it is not known. A thinned point knows its extremes' ranks."""
        at, _, low, high, low_rank, high_rank = (self.column(found, name) for name in _RANK_FIELDS)
        launches, each = np.unique(self.column(found, "launch"), return_inverse=True)
        sizes = np.array([self._world_sizes.get(launch, 0) for launch in launches.tolist()], np.int64)[each]
        values, is_absent = np.where(high_rank == rank, high, low), np.ones(len(at), bool)
        if not 0 <= rank < self.world_size:
            return np.ma.MaskedArray(values, is_absent)
        is_absent = (low_rank != rank) & (high_rank != rank)
        is_known = (np.minimum(low_rank, high_rank) >= 0) & (np.maximum(low_rank, high_rank) < sizes)
        wanted = np.flatnonzero(is_absent & is_known & (at >= 0) & (rank < sizes))
        for start in range(0, len(wanted), _POINTS_MAPPED):
            own, stored = wanted[start : start + _POINTS_MAPPED], rank_values.mapped(self._run_dir)
            own = own[at[own] <= len(stored) - sizes[own]]
            own = own[_agrees(low[own], stored[at[own] + low_rank[own]])]
            own = own[_agrees(high[own], stored[at[own] + high_rank[own]])]
            there = stored[at[own] + rank]
            with np.errstate(invalid="ignore"):
                values[own], is_absent[own] = there, there.view("<u4") == rank_values.ABSENT
        stored = rank_values.mapped(self._run_dir)
        for place, (_, point) in found.objects.items():
            if (
                point._parts
                and rank < sizes[place]
                and not (row := _merged(stored, sizes[place], point._parts)).mask[rank]
            ):
                values[place], is_absent[place] = row[rank], False
        return np.ma.MaskedArray(values, is_absent)

    def by_rank(self, found: Selection) -> tuple[Indexes, Any]:
        """The steps whose ranks' values are stored, and those as a masked array."""
        launches, stored = self.column(found, "launch"), rank_values.mapped(self._run_dir)
        sizes = {launch: self._world_sizes.get(launch, 0) for launch in np.unique(launches).tolist()}
        # Thinned points are left out first: in a large world, a row for each would not fit in memory.
        may_be_stored = self.may_have_ranks(found)
        found, launches = found.only(may_be_stored), launches[may_be_stored]
        values = np.ma.MaskedArray(np.full((len(launches), max(sizes.values(), default=0)), np.nan), True)
        fields = {name: self.column(found, name) for name in _RANK_FIELDS}
        for launch, size in sizes.items():
            own = np.flatnonzero(launches == launch)
            values[own, :size] = _rank_rows(stored, size, *(fields[name][own] for name in _RANK_FIELDS))
        for at, (launch, point) in found.objects.items():
            if point._parts:
                size = sizes[_small(launch)]
                values[at, :size] = _merged(stored, size, point._parts)
        is_stored = ~np.ma.getmaskarray(values).all(axis=1)
        return self.column(found, "step")[is_stored], values if is_stored.all() else values[is_stored]


def _small(number: int) -> int:
    """For a column of int32. Only a line that was written by hand has a number past that."""
    return max(-1, min(number, 2**31 - 1))


_RANK_FIELDS = ("_values_at", "ranks", "min", "max", "min_rank", "max_rank")
_POINTS_MAPPED = 1024
"""The ranks' file is mapped anew after so many, since each page that was touched counts as the reader's memory."""


def _agrees(extreme: Any, there: Any) -> Any:
    narrow = rank_values.narrowed(extreme)
    return (there == narrow) | (np.isnan(there) & np.isnan(narrow))


def _rank_rows(stored: Any, size: int, at: Any, ranks: Any, low: Any, high: Any, low_rank: Any, high_rank: Any) -> Any:
    """Points × ranks. A point is all masked if it was thinned, or if the file disagrees with its extremes."""
    values, is_absent = np.full((len(at), size), np.nan), np.ones((len(at), size), bool)
    is_known = (np.minimum(low_rank, high_rank) >= 0) & (np.maximum(low_rank, high_rank) < size)
    lone = np.flatnonzero(is_known & (at < 0) & (ranks <= 1) & (low_rank == high_rank))
    values[lone, low_rank[lone]], is_absent[lone, low_rank[lone]] = low[lone], False
    if len(several := np.flatnonzero(is_known & (at >= 0) & (at <= len(stored) - size))):
        found, each = np.lib.stride_tricks.sliding_window_view(stored, size)[at[several]], np.arange(len(several))
        bits, agrees = found.view("<u4"), np.ones(len(several), bool)
        for value, rank in ((low, low_rank), (high, high_rank)):
            agrees &= _agrees(value[several], found[each, rank[several]])
        with np.errstate(invalid="ignore"):
            values[several[agrees]], is_absent[several[agrees]] = found[agrees], bits[agrees] == rank_values.ABSENT
    return np.ma.MaskedArray(values, is_absent)


def _merged(stored: Any, size: int, parts: tuple[tuple[Scalar, str], ...]) -> Any:
    """A point's row with its late parts. A rank that added to a mean keeps its first value: no weight is stored."""
    fields = ([-1 if (value := getattr(part, name)) is None else value for part, _ in parts] for name in _RANK_FIELDS)
    row, *late = _rank_rows(stored, size, *map(np.array, fields))
    if parts[0][0].ranks > 1 and row.mask.all():
        return row  # the ranks' values were thinned away, and the late ones alone would look like all of them
    for more, (_, reduce) in zip(late, parts[1:], strict=True):
        for rank in np.flatnonzero(~more.mask):
            if row.mask[rank]:
                row[rank] = more[rank]
            elif reduce in ("sum", "min", "max"):
                row[rank] = FOLDS[reduce].combine(row[rank], more[rank])
    return row
