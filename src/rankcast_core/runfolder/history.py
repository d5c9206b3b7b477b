"""What a run folder's events come to, once corrections and resumes are applied."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rankcast_core import limits
from rankcast_core.runfolder import alerts, events, kept, system, tables
from rankcast_core.runfolder.about import ABOUT, About
from rankcast_core.runfolder.columns import Columns
from rankcast_core.runfolder.curves import Curves
from rankcast_core.runfolder.cuts import GROUPS, Cuts, Table, is_resume
from rankcast_core.runfolder.events import Event
from rankcast_core.runfolder.points import point_of
from rankcast_core.runfolder.series import Series


class Contents:
    """It reads the events as they are now, and writes nothing."""

    def __init__(self, run_dir: Path) -> None:
        self.config: dict[str, Any] = {}
        self.about = About()
        self.outcome: str | None = None
        """Of the newest launch, if it has ended."""
        self.alerts: list[alerts.Alert] = []
        """Every version of each."""
        self.endings: dict[int, list[Mapping[str, Any]]] = {}
        """By launch, what its `rank` events say."""
        self.kept: dict[str, list[kept.Kept]] = {}
        self._newest = 0
        self._world_sizes: dict[int, int] = {}
        self._series: dict[tuple[str, str], dict[int, Series]] = {}
        columns = Columns(run_dir)
        self.damaged, sound = columns.damaged, []
        for before, event in columns.others:
            try:
                self._add(events.as_known(event, (tables.TABLE,)))
                sound.append((before, events.as_known(event)))
            except (ValueError, TypeError, ArithmeticError):
                self.damaged += 1
        columns.others = sound
        self.figures = system.StoredFigures(run_dir, columns.size)
        self.environment = system.environment(event for _, event in sound if event.kind == system.ENVIRONMENT)
        cuts = _cuts(columns)
        self.curves = Curves(run_dir, columns, cuts, self._world_sizes)
        self.points: dict[tuple[str, str], list[Any]] = {}
        """All but scalars, by group ("media", "histogram", or "text", which has tables) and key. No list is empty."""
        for name, launches in self._series.items():
            for launch, series in sorted(launches.items()):
                cut = cuts.get((launch, *name), math.inf)
                if points := [point for point in series.points if point.step < cut]:
                    self.points.setdefault(name, []).extend(points)

    def _add(self, event: Event) -> None:
        if event.launch > self._newest:
            self._newest, self.outcome = event.launch, None
        if event.kind == "config":
            self.config.update(event.data["config"])
        elif event.kind == ABOUT:
            self.about.add(event)
        elif event.kind == alerts.ALERT:
            if (alert := alerts.of_event(event)) is None:
                raise ValueError("the alert is damaged")
            self.alerts.append(alert)
        elif event.kind == "rank":
            self.endings.setdefault(event.launch, []).append(event.data)
        elif event.kind == kept.KEPT:
            self.kept.setdefault(event.key, []).append(kept.of_event(event))
        elif event.kind == "end" and event.launch == self._newest:
            self.outcome = event.data.get("outcome")
        elif event.kind == "launch" and type(size := event.data.get("world_size")) is int:
            self._world_sizes[event.launch] = min(max(size, 0), limits.WORLD_SIZE)
        elif (point := point_of(event)) is not None and event.kind != "scalar":
            launches = self._series.setdefault((GROUPS[events.as_known(event).kind], event.key), {})
            launches.setdefault(event.launch, Series()).add(point, event)


def _cuts(columns: Columns) -> Table:
    if not any(is_resume(event) for _, event in columns.others):
        return {}
    cuts, start = Cuts(), 0
    for before, event in [*columns.others, (len(columns.first), None)]:
        for row in columns.each_row(start, before) if before > start else ():
            cuts.add_row("scalar", *row)
        if event is not None:
            cuts.add(event)
        start = before
    return cuts.table()
