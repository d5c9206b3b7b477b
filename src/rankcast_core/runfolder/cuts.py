"""The resume rule: from which step each key of each launch is superseded. Every reader asks here.

`resume_step` is in one key's unit, and other keys may count epochs or tokens. So a resume cuts at a moment. The
*reference* key, which restarts nearest to `resume_step`, shows where in the earlier launches' records that was. Keys
that kept pace with it are cut at `resume_step`, and the others at their first point after the moment.

A decision can change with each new event, so whoever acts on one must be able to undo it.
"""

import contextlib
import math
import mmap
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rankcast_core import limits
from rankcast_core.runfolder import events, layout, outcomes, rows
from rankcast_core.runfolder.events import Event
from rankcast_core.runfolder.trails import Trail, Trails

Name = tuple[str, str]
"""A group of kinds, and a key."""
Table = dict[tuple[int, str, str], int]
"""By launch, group and key: the step from which points are superseded."""

GROUPS = {kind: kind for kind in ("scalar", "text", "histogram")} | dict.fromkeys(events.MEDIA_KINDS, "media")
"""By event kind. The kinds of a group share one list of points for each key."""
_NEAR = 16
"""A key that restarts within this many steps after `resume_step`, or within half as much again, counts in its unit."""
_HAS_RESUME = re.compile(rb'"resume_step": ?(?!%d)-?\d' % limits.STEP)


class _Resume(NamedTuple):
    step: int
    at_moment: bool
    """False for a launch of the first release, which cuts every key at `step`."""


class _Reference(NamedTuple):
    name: Name
    step: int
    """Its first step after the checkpoint."""
    is_in_unit: bool
    """Whether it counts as `resume_step` does."""


class Cuts:
    """Give it a run's events in file order. With `moments_only`, it leaves out the first release's resumes."""

    def __init__(self, *, moments_only: bool = False) -> None:
        self._moments_only = moments_only
        self._resumes: dict[int, _Resume] = {}
        self._trails: dict[int, Trails] = {}
        self._sizes: dict[int, int] = {}
        self._outcomes: dict[int, Any] = {}
        self._outlived: dict[int, int] = {}
        """For each launch that has ended, the newest resume that had begun by then."""
        self._overlapping: set[int] = set()
        self._decided: dict[int, tuple[Any, Table]] = {}
        self._table: Table = {}

    def add(self, event: Event) -> None:
        if (group := GROUPS.get(event.kind)) and event.revision != events.REPLACE:
            self.add_row(group, event.launch, (event.key,), event.step, event.order, event.beside)
        elif event.kind == "end":
            self._outcomes[event.launch] = event.data.get("outcome")
            self._outlived[event.launch] = self.newest_resume
        elif is_resume(event) and (cuts_at_moment(event) or not self._moments_only):
            self._resumes.setdefault(event.launch, _Resume(event.data["resume_step"], cuts_at_moment(event)))

    def add_row(
        self, group: str, launch: int, keys: tuple[str, ...], step: int, order: Sequence[int], beside: int
    ) -> None:
        """Take a point under each of these keys."""
        if launch not in self._trails:
            self._trails[launch] = Trails()
        for trail in self._trails[launch].of(group, keys, step):
            trail.add(step, order, beside)
        self._sizes[launch] = self._sizes.get(launch, 0) + 1
        if beside:
            self._overlapping.add(launch)

    @property
    def newest_resume(self) -> int:
        return max(self._resumes, default=0)

    def table(self) -> Table:
        """It has only the keys that lose a point, and is the same object for as long as it cannot have changed."""
        is_stale = False
        for number, resume in self._resumes.items():
            earlier = [launch for launch in sorted(self._trails) if launch < number]
            if resume.at_moment:
                earlier = [launch for launch in earlier if not self._is_spared(launch, number)]
                if number not in self._trails and number < self.newest_resume:
                    earlier = []  # it never logged, and the next launch has said where the run goes on
            inputs = len(self._trails.get(number, ())), [(launch, self._sizes[launch]) for launch in earlier]
            if number not in self._decided or self._decided[number][0] != inputs:
                self._decided[number], is_stale = (inputs, self._decide(number, resume, earlier)), True
        if is_stale:
            self._table = {}
            for _, decided in self._decided.values():
                self._table |= {name: min(step, self._table.get(name, step)) for name, step in decided.items()}
        return self._table

    def _is_spared(self, older: int, newer: int) -> bool:
        """Whether `older` went on with keys of its own after `newer` began, as a trainer does beside its evaluator.

        A dying or hung job may log a little more too. It is known by `newer` taking over its busiest key.
        """
        old, new = self._trails[older], self._trails.get(newer, Trails())
        has_outlived = self._outcomes.get(older) == outcomes.FINISHED and self._outlived[older] >= newer
        if has_outlived and new and old.keys().isdisjoint(new):
            return True  # it was only waiting for its evaluator
        if older not in self._overlapping:
            return False
        if not any(trail.beside >= newer and len(trail.steps) > 1 and name not in new for name, trail in old.items()):
            return False
        most = max(len(trail.steps) for trail in old.values())
        taken = [name for name, trail in old.items() if name in new and len(trail.steps) >= 0.9 * most]
        if older in self._outcomes:
            was_dying = self._outcomes[older] in outcomes.BAD
            return not any(was_dying or old[name].went_on <= max(3, most / 10) for name in taken)
        return not any(new[name].high > old[name].high for name in taken)

    def _decide(self, number: int, resume: _Resume, earlier: list[int]) -> Table:
        old: dict[Name, dict[int, Trail]] = {}
        for launch in earlier:
            for name, trail in self._trails[launch].items():
                old.setdefault(name, {})[launch] = trail
        new: dict[Name, Trail] = self._trails.get(number, {}) if resume.at_moment else {}
        restarts = {name: trail.steps[0] for name, trail in new.items() if name in old}
        reference = _reference(resume.step, old, restarts)
        # A launch that itself resumed from here or later lies wholly after the moment.
        void = {launch for launch, (step, _) in self._resumes.items() if step >= resume.step}
        table: Table = {}
        for name, trails in old.items():
            steps: dict[int, float] = dict.fromkeys(trails, math.inf)
            if not resume.at_moment or resume.step <= 0:
                steps = dict.fromkeys(trails, resume.step)
            elif reference is not None:
                steps = _cut(resume.step, trails, restarts.get(name), reference, old[reference.name], void)
            for launch, step in steps.items():
                if (step := min(step, restarts.get(name, step))) <= trails[launch].high:
                    table[(launch, *name)] = int(step)
        return table


def _reference(resume_step: int, old: dict[Name, dict[int, Trail]], restarts: dict[Name, int]) -> _Reference | None:
    """The key that restarts nearest to `resume_step`. If none has restarted near it yet, one that is likely to."""

    def nearest(distances: dict[Name, int]) -> Name:
        return min(distances, key=lambda name: (distances[name], -sum(len(t.steps) for t in old[name].values()), name))

    distances = {name: abs(step - resume_step) for name, step in restarts.items()}
    if near := {name: far for name, far in distances.items() if _is_near(resume_step, restarts[name], old[name])}:
        step = restarts[name := nearest(near)]
        # One old point may lie between, as when `resume_step` is the checkpoint's own step. More means a late start.
        return _Reference(name, step if len(_within(old[name], resume_step, step)) <= 1 else resume_step, True)
    # A key that jumps well past all that it had has not restarted, and shows nothing.
    far = {name: far for name, far in distances.items() if restarts[name] <= 1.5 * _high(old[name]) + 1}
    gaps = {name: min(trail.distance(resume_step) for trail in old[name].values()) for name in old.keys() - far.keys()}
    if likely := {name: gap for name, gap in gaps.items() if gap <= max(_NEAR, resume_step / 2)}:
        return _Reference(nearest(likely), resume_step, True)
    return _Reference(name := nearest(far), restarts[name], False) if far else None


def _is_near(resume_step: int, restart: int, trails: dict[int, Trail]) -> bool:
    if restart < resume_step:
        return restart >= 0.75 * resume_step - 1
    return restart - resume_step <= max(_NEAR, resume_step / 2) or not _within(trails, resume_step, restart)


def _cut(
    resume_step: int,
    trails: dict[int, Trail],
    restart: int | None,
    reference: _Reference,
    marks: dict[int, Trail],
    void: set[int],
) -> dict[int, float]:
    """One key's first superseded step in each earlier launch. `marks` are the reference key's trails."""
    floor = -math.inf
    if reference.is_in_unit:
        paces = [pace for launch in trails.keys() & marks.keys() if (pace := trails[launch].pace(marks[launch]))]
        if paces:
            is_in_unit = max(paces)[1]
        else:  # Only steps that are far too high show another unit. Those below `resume_step` were logged before it.
            is_next = restart is not None and len(_within(trails, resume_step, restart)) <= 1
            is_near = restart is not None and is_next and _is_near(resume_step, restart, trails)
            is_in_unit, floor = is_near or _high(trails) <= 1.5 * max(_high(marks), resume_step) + 1, resume_step
        if is_in_unit or trails is marks or restart == resume_step:
            return dict.fromkeys(trails, resume_step)
    steps: dict[int, float] = {}
    for launch, trail in trails.items():
        if launch in void:
            steps[launch] = max(trail.low, floor)
        else:
            after = trail.first_step_after(marks[launch], reference.step) if launch in marks else math.inf
            steps[launch] = max(after, floor)
    return steps


def _within(trails: dict[int, Trail], low: int, high: int) -> set[int]:
    return set().union(*(trail.within(low, high) for trail in trails.values()))


def _high(trails: dict[int, Trail]) -> int:
    return max(trail.high for trail in trails.values())


def is_resume(event: Event) -> bool:
    """A launch that only adds records, such as an adapter's evaluation, resumes past every step and cuts nothing."""
    return event.kind == "launch" and event.data.get("resume_step") not in (None, limits.STEP)


def cuts_at_moment(launch: Event) -> bool:
    return launch.data.get("cut") == "moment"


class FolderCuts:
    """The cuts of a growing run folder, for a sink. Until the run has a resume, it keeps nothing in memory."""

    def __init__(self, run_dir: Path, *, moments_only: bool = False) -> None:
        self._run_dir, self.cuts, self._offset = run_dir, Cuts(moments_only=moments_only), 0
        self._is_resumed = False
        with (
            contextlib.suppress(FileNotFoundError, ValueError),  # an empty file cannot be mapped
            open(run_dir / layout.EVENTS, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            self._is_resumed = _HAS_RESUME.search(content) is not None

    def table(self, batch: Iterable[Event] = ()) -> Table:
        """As of the whole file, which may be ahead of the sink's `batch`."""
        self._is_resumed = self._is_resumed or any(map(is_resume, batch))
        for item, end in rows.scan(self._run_dir, self._offset) if self._is_resumed else ():
            self._offset = end
            if isinstance(item, Event):
                self.cuts.add(events.as_known(item))
            for row in item if isinstance(item, list) else ():
                self.cuts.add_row("scalar", row.launch, row.keys, row.step, row.order, row.beside)
        return self.cuts.table()
