"""Writes `RUN_DIR/tensorboard`, so that both of TensorBoard's loaders show the same curves.

The default loader lets a point erase its tag's later ones, and ignores a session's START. The other one keeps every
point, and erases only at a START that is not the first, under every tag. That suits no run whose keys count in
different units. So superseded points are hidden in the files themselves, in a way that can be undone.
"""

import functools
import math
import zlib
from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rankcast_core import limits
from rankcast_core.io.throttle import Throttle
from rankcast_core.runfolder import cuts
from rankcast_core.runfolder.about import ABOUT, About
from rankcast_core.runfolder.events import Event
from rankcast_core.runfolder.rows import Row
from rankcast_core.schema.sink_specs import BUILT_IN
from rankcast_daemon.sinks import about_text
from rankcast_daemon.sinks.base import Sink, StartOver, has_rows, say
from rankcast_daemon.sinks.tensorboard import alerts, event_files, hiding, summaries
from rankcast_daemon.sinks.tensorboard.tags import Tags

FILE_BYTES = 64 << 20


class _Plan(NamedTuple):
    """How to write a launch's row of these keys in one go."""

    tags: list[str]
    framer: event_files.RowFramer
    until: float
    """From this step on, some of its points are superseded or left out."""


class TensorBoardSink(Sink):
    option_checks = BUILT_IN["tensorboard"].options
    curve_points_only = _takes_rows = True

    @classmethod
    def outputs(cls, run_dir: Path) -> Iterable[Path]:
        found = sorted((run_dir / event_files.FOLDER).glob("*"))
        return [path for path in found if event_files.OURS.fullmatch(path.name) and not path.is_dir()]

    def __init__(self, run_dir: Path, options: Mapping[str, Any], state: Any) -> None:
        super().__init__(run_dir, options, state)
        self._plans: dict[tuple[int, tuple[str, ...]], _Plan] = {}
        self._planned_keys, self._earliest_planned = 0, math.inf
        self._once = Throttle()
        self._series: event_files.Series | None = None
        self._folder_cuts = cuts.FolderCuts(run_dir, moments_only=True)
        self._table: cuts.Table = {}
        self._first_cut: dict[cuts.Name, int] = {}
        """For each key in the table, the earliest launch that loses points."""
        self._applied: cuts.Table | None = None
        """What the files are known to agree with."""
        try:
            state = state or {"began": 0.0, "config": {}, "newest": {}, "series": None}
            self._began: float = state["began"]
            self._config: dict[str, Any] = dict(state["config"])
            self._about = About(state.get("about"))
            self._newest: dict[str, Sequence[int]] = dict(state["newest"])
            """For each tag that a launch after the first has written, that launch and its last step."""
            self._tags = Tags(state.get("tags", "{}"))
            self._alerts: dict[str, int] = dict(state.get("alerts", {}))
            self._resumed, self._erases_by_tag = int(state.get("resumed", 0)), bool(state.get("erases_by_tag"))
            if state["series"]:
                self._series = self._open(**state["series"])
        except (LookupError, TypeError, ValueError):
            raise StartOver from None

    def write(self, events: Sequence[Event]) -> None:
        if (table := self._folder_cuts.table(events)) is not self._table:
            self._table, self._plans = table, {}
            self._first_cut = {(group, key): launch for launch, group, key in sorted(table, reverse=True)}
        if self._series is None:
            self._applied = table  # everything is still to be written
        described = None
        for event in events:
            series = self._series or self._begin(event)
            if has_rows(event):
                for row in event.data["rows"]:
                    self._add_row(series, row)
            elif event.kind in summaries.SUMMARIES:
                self._add(series, event)
            elif event.kind == "graph":
                series.append(summaries.graph(event))
            elif record := alerts.record(event, self._tags, self._alerts, details=self.options.get("details", False)):
                series.append(record)
            elif event.kind == "config":
                self._configure(series, event)
            elif event.kind == ABOUT:
                self._about.add(event)
                described = event if any(about_text.lines(About(event.data.get(ABOUT)))) else described
            elif cuts.is_resume(event) and cuts.cuts_at_moment(event):
                series.rotate()  # so that the files that hold the superseded points can be replaced
                self._resumed, self._erases_by_tag = max(event.launch, self._resumed), False
            elif cuts.is_resume(event):
                self._rewind(series, event, max(-limits.STEP, min(event.data["resume_step"], limits.STEP)))
        if self._series and described:  # at step 0, so that it takes the place of the one before
            text, tag = "\n".join(about_text.lines(self._about)), self._tags.of(ABOUT, "rankcast_summary/text_summary")
            self._series.append(alerts.as_typed(described, text, 0, tag))
        if self._series and table != self._applied:
            if self._resumed >= self._folder_cuts.cuts.newest_resume:
                self._apply(self._series)
            # The table has a resume that later batches will bring, and this batch was already cut by it.
            else:
                self._applied = None

    def _add_row(self, series: event_files.Series, row: Row) -> None:
        """The same bytes as `_add` would give. A row's first time, and any that needs more care, go through that."""
        plan = self._plans.get((row.launch, row.keys))
        if plan is not None and row.step < plan.until and not self._erases_by_tag:
            head = hiding.of_launch(row.launch, summaries.scalar_head(row.time, row.step))
            if series.append_framed(plan.framer.frame(head, array("f", row.values).tobytes()), row.step):
                if row.launch > 1:
                    self._newest.update(dict.fromkeys(plan.tags, (row.launch, row.step)))
                return
        for key, value in zip(row.keys, row.values, strict=True):
            self._add(series, Event("scalar", row.launch, row.time, key, row.step, value=value))
        if (row.launch, row.keys) not in self._plans:
            self._plan(row)

    def _plan(self, row: Row) -> None:
        if self._planned_keys > 2 * limits.KEYS:
            self._plans, self._planned_keys = {}, 0
        tags = [self._tags.of("scalar", key) for key in row.keys]
        until = min(self._table.get((row.launch, "scalar", key), math.inf) for key in row.keys)
        if any(self._newest.get(tag, (1,))[0] > row.launch for tag in tags):
            until = -math.inf
        framer = event_files.RowFramer(list(map(summaries.scalar_body, tags)))
        self._plans[row.launch, row.keys] = _Plan(tags, framer, until)
        self._planned_keys, self._earliest_planned = (
            self._planned_keys + len(tags),
            min(self._earliest_planned, row.launch),
        )

    def _add(self, series: event_files.Series, event: Event) -> None:
        tag, is_cut, is_restart = self._tags.of(event.kind, event.key), False, False
        if self._table:
            name = cuts.GROUPS[event.kind], event.key
            is_cut = event.step >= self._table.get((event.launch, *name), math.inf)
            is_restart = event.launch > max(self._first_cut.get(name, math.inf), self._newest.get(tag, (1,))[0])
        if not self._admits(event, tag, is_cut):
            return
        if is_restart or self._erases_by_tag:
            self._erase_by_tag(series, is_restart)
        if is_restart:
            series.append(summaries.nothing(event.time, min(event.step + 1, limits.STEP)))
        payload = hiding.of_launch(event.launch, summaries.summary(event, tag))
        series.append(hiding.hidden(payload) if is_cut else payload, event.step)

    def _erase_by_tag(self, series: event_files.Series, is_on: bool) -> None:
        """Under file version 1, the other loader too lets a point erase its tag's later ones if the step goes back.

        That is how one that is already running drops the points that it loaded before they were hidden.
        """
        if is_on != self._erases_by_tag:
            self._erases_by_tag = is_on
            series.append(summaries.header(self._began, version=1 if is_on else 2))

    def _apply(self, series: event_files.Series) -> None:
        """Make the files agree with the table. A new instance looks at them all, as the last may have been killed."""
        steps: dict[tuple[int, str], int] = {}
        for (launch, group, key), step in self._table.items():
            for tag in self._tags.in_group(group, key):
                steps[launch, tag], steps[0, tag] = step, min(step, steps.get((0, tag), step))
        changed = self._table.items() ^ self._applied.items() if self._applied is not None else ()
        if self._resumed:
            from_step = min((step for _, step in changed), default=-limits.STEP)
            series.rewrite(from_step, functools.partial(hiding.decided, steps))
        self._applied = self._table

    def flush(self) -> Any:
        state = {"began": self._began, "config": self._config, "newest": self._newest, "tags": self._tags.state()}
        state |= {"resumed": self._resumed, "erases_by_tag": self._erases_by_tag, "alerts": self._alerts}
        return state | {"about": self._about.fields, "series": self._series and self._series.state()}

    def close(self) -> None:
        if self._series:
            self._series.trim()

    def _open(self, stem: str, tops: list[Any], size: int) -> event_files.Series:
        file_bytes = self.options.get("file_bytes", FILE_BYTES)
        return event_files.Series(
            self.run_dir / event_files.FOLDER, summaries.header(self._began), file_bytes, stem, tops, size
        )

    def _begin(self, first: Event) -> event_files.Series:
        self._began = first.time
        identity = zlib.crc32(ascii((first.time, first.data.get("id"))).encode())
        seconds = min(abs(int(first.time)), 10**10 - 1)
        self._series = self._open(f"events.out.tfevents.{seconds:010d}.rankcast-{identity:08x}", [], 0)
        self._series.append(summaries.start(first.time, 0))
        return self._series

    def _admits(self, event: Event, tag: str, is_cut: bool) -> bool:
        """False for a point of an earlier launch that would erase a later launch's points in the default loader."""
        launch, step = self._newest.get(tag, (1, 0))
        if event.launch >= launch:
            if event.launch > launch and event.kind == "scalar" and self._earliest_planned < event.launch:
                self._plans, self._earliest_planned = {}, math.inf  # an earlier launch may have this tag
            if event.launch > 1:
                self._newest[tag] = (event.launch, event.step)
        elif event.step <= step:
            if not is_cut and self._once.allows():
                say(
                    "points of an earlier launch arrived behind a later launch's. TensorBoard cannot insert them, "
                    "so they are only in the run folder"
                )
            return False
        return True

    def _configure(self, series: event_files.Series, event: Event) -> None:
        """Both loaders keep the first hyperparameters that they meet, so the latest go in the file read first."""
        is_first = not self._config
        self._config.update(event.data["config"])
        if self._config:
            record = summaries.hparams(self._began, self._config)
            series.replace_first(record)
            if is_first:
                series.append(record)  # For a TensorBoard that is already past the first file.

    def _rewind(self, series: event_files.Series, event: Event, step: int) -> None:
        """A resume of the first release, which cuts every tag at one step. START is for a running TensorBoard."""
        if event.launch > 1:
            series.rotate()
            series.rewrite(step, functools.partial(hiding.voided, step))
            series.append(summaries.start(event.time, step))
