"""Logs each launch as one W&B run, with the launches of a run folder in one group. Those that give one id share a run.

W&B confirms nothing until a run is finished. So a run that was left unfinished is logged again from the run folder:
online into the same run, which discards the rows that it has, and offline into a new log that replaces the old.
"""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from rankcast_core.errors import FormatError
from rankcast_core.io import removal
from rankcast_core.io.throttle import Throttle
from rankcast_core.runfolder import alerts, layout
from rankcast_core.runfolder.about import ABOUT, About
from rankcast_core.runfolder.cuts import is_resume
from rankcast_core.runfolder.events import Event
from rankcast_core.runfolder.system import SYSTEM
from rankcast_core.runfolder.tables import TABLE
from rankcast_core.schema.sink_specs import BUILT_IN
from rankcast_core.schema.wandb_settings import DISABLED, ONLINE, SERVER
from rankcast_daemon.sinks import alert_news, errors
from rankcast_daemon.sinks.base import POINT_KINDS, Sink, StartOver, say
from rankcast_daemon.sinks.wandb import run_index, system_tab
from rankcast_daemon.sinks.wandb.launch_options import LaunchOptions
from rankcast_daemon.sinks.wandb.run_index import FINISHED, RUNNING

if TYPE_CHECKING:
    from rankcast_daemon.sinks.wandb.sdk import WandbRun

_POINTS = POINT_KINDS | {TABLE}


@dataclass
class _Launch:
    name: str
    """Its name in the run index. The number alone would repeat if the run were deleted and begun again."""
    seen: int = 0
    given: int = 0
    """The number, among the launch's events, of the last one that W&B should have."""
    outcome: str | None = None
    """That of its last `end` event."""
    alerts: dict[str, Any] = field(default_factory=dict)
    """For `alert_news.number`."""
    is_rewind: bool = False


@dataclass
class _Row:
    run: WandbRun
    step: int
    columns: dict[str, Any] = field(default_factory=dict)
    number: int = 0


class WandbSink(Sink):
    option_checks = BUILT_IN["wandb"].options
    curve_points_only = True
    known_kinds = (TABLE,)

    @classmethod
    def outputs(cls, run_dir: Path) -> Iterator[Path]:
        yield run_index.path(run_dir)
        ours = {path: run_index.RUN_FILES for run in run_index.load(run_dir).values() for path in run.folders(run_dir)}
        ours[run_dir / run_index.FOLDER / run_index.SCRATCH] = run_index.SCRATCH_FILES
        for folder, names in sorted(ours.items()):
            if folder.is_dir() and not folder.is_symlink():
                yield from (*removal.matching(folder, names), folder)

    def __init__(self, run_dir: Path, options: Mapping[str, Any], state: Any) -> None:
        from rankcast_daemon.sinks.wandb import sdk, values  # Here, so that `rankcast clean` needs no wandb package.

        super().__init__(run_dir, options, state)
        self._sdk, self._values = sdk, values
        self._entries = run_index.load(run_dir)
        self._runs: dict[int, WandbRun] = {}
        self._row: _Row | None = None
        self._finished = {name: entry.finished for name, entry in self._entries.items() if self._stands(entry)}
        self._once = Throttle(topics=10_000)
        self._options = LaunchOptions(run_dir, options)
        try:
            state = state or {"launches": {}, "config": {}}
            self._launches = {int(number): _Launch(**launch) for number, launch in state["launches"].items()}
            self._config, self._about = dict(state["config"]), About(state.get("about"))
        except (LookupError, TypeError, ValueError, AttributeError):
            raise StartOver from None
        if stale := [entry for entry in self._with_wrong_ending().values() if not entry.online]:
            self._rewrite(*stale)
        if any(it.given > self._safe(it) and not self._is_disabled(number) for number, it in self._launches.items()):
            raise StartOver

    def write(self, events: Sequence[Event]) -> None:
        is_disabled = {number: self._is_disabled(number) for number in {event.launch for event in events}}
        # A rank that joined late has forbidden it. None of that rank's records has been given yet.
        self._finish_runs([n for n in is_disabled if n in self._runs and self._runs[n].entry.online and self._stays(n)])
        for event in events:
            launch = self._launches.get(event.launch)
            if launch is None:
                launch = self._launches[event.launch] = _Launch(f"{event.launch}@{event.time}")
                self._options.await_ranks(event.launch)
                is_disabled[event.launch] = self._is_disabled(event.launch)
            launch.seen += 1
            if event.kind == "launch":
                launch.is_rewind = is_resume(event)
            if alert := alerts.of_event(event):
                self._alert(launch, alert)
            if event.kind == "config":
                self._config.update(event.data["config"])
            elif event.kind == ABOUT:
                self._about.add(event)
            elif event.kind == "end":
                launch.outcome = str(event.data.get("outcome"))
            elif event.kind in _POINTS and launch.outcome == "lost":
                launch.outcome = None  # a rank has come back
            elif event.kind not in _POINTS and event.kind not in ("launch", SYSTEM):
                continue
            launch.given = launch.seen
            if not is_disabled[event.launch] and (event.launch in self._runs or launch.seen > self._safe(launch)):
                self._give(self._runs.get(event.launch) or self._open(event.launch), event, launch.seen)
        # Another launch may keep us here for days. An offline log stays open, because it cannot be added to.
        ended = {event.launch for event in events if event.kind == "end" and self._launches[event.launch].outcome}
        self._finish_runs([number for number, run in self._runs.items() if run.entry.online and number in ended])

    def flush(self) -> Any:
        for run in self._runs.values():
            run.check()
        launches = {number: vars(launch) for number, launch in self._launches.items()}
        return {"launches": launches, "config": self._config, "about": self._about.fields}

    def close(self) -> None:
        for number, entry in self._with_wrong_ending().items():
            if entry.online and self._goes_online(number):
                self._open(number)
        self._finish_runs(list(self._runs))
        self._sdk.stop()

    def _stands(self, entry: run_index.Entry) -> bool:
        """An offline log does not count if it is gone, or if the user now asks for an upload."""
        return entry.online or (self.options.get("mode") != ONLINE and entry.has_log(self.run_dir))

    def _safe(self, launch: _Launch) -> int:
        """How many of the launch's events need not be logged again."""
        return self._finished.get(launch.name, 0)

    def _is_disabled(self, number: int) -> bool:
        return bool(self._options.of(number)["mode"] == DISABLED)

    def _stays(self, number: int) -> bool:
        """Whether the launch must not be uploaded. One that was begun offline stays so until the user asks."""
        options, entry = self._options.of(number), self._entries.get(self._launches[number].name)
        began_offline = entry is not None and not entry.online and self.options.get("mode") != ONLINE
        return began_offline or options["mode"] != ONLINE or SERVER in options

    def _ending(self, number: int) -> str:
        """Without an `end` event the launch is still running, or its folder is older than that event."""
        if outcome := self._launches[number].outcome:
            return outcome
        with contextlib.suppress(FormatError, TypeError, KeyError):
            for entry in layout.read_manifest(self.run_dir)["launches"]:
                if entry["number"] == number and entry["status"] != "closed":
                    return RUNNING if entry["status"] == RUNNING else "lost"
        return FINISHED

    def _with_wrong_ending(self) -> dict[int, run_index.Entry]:
        """The runs that were finished before `run.json` knew how their launch ended, and that no event will open."""
        return {
            number: entry
            for number, launch in self._launches.items()
            if (entry := self._entries.get(launch.name)) and self._safe(launch) and not launch.outcome
            if number not in self._runs and entry.ending != self._ending(number) and not self._is_disabled(number)
        }

    def _give(self, run: WandbRun, event: Event, number: int) -> None:
        if event.kind == "config":
            run.configure(event.data["config"])
        if event.kind == ABOUT:
            run.describe(About(event.data.get(ABOUT)))
        if event.kind == SYSTEM:
            run.log_system(system_tab.stats(event), event.time)
        if event.kind not in _POINTS:
            return
        try:
            columns = self._values.columns(event)
        except Exception as error:
            # Pillow reports a damaged file as an OSError too, but with no errno.
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            why = f"W&B cannot show this {event.kind} ({errors.describe(error)})"
            self._say("unshowable", f"{event.key!r} at step {event.step}: {why}; a note stands in for it")
            columns = {f"{self._values.column(event)}_note": self._values.page(why)}
        run.define(event.key)
        row = self._row
        if row is None or row.run is not run or row.step != event.step or not row.columns.keys().isdisjoint(columns):
            self._send_row()
            row = self._row = _Row(run, event.step, {self._values.STEP: event.step, "_timestamp": event.time})
        row.columns.update(columns)
        row.number = number

    def _alert(self, launch: _Launch, alert: alerts.Alert) -> None:
        is_news, number, launch.given = alert_news.number(launch.alerts, alert) > 0, alert.launch, launch.seen
        if not self._is_disabled(number) and (number in self._runs or launch.seen > self._safe(launch)):
            details = self._options.of(number).get("details", False)
            (self._runs.get(number) or self._open(number)).alert(alert, is_news=is_news, details=details)

    def _send_row(self) -> None:
        row, self._row = self._row, None
        if row is not None:
            row.run.log(row.columns, row.number)

    def _open(self, number: int) -> WandbRun:
        launch = self._launches[number]
        self._sdk.start(self.run_dir)
        online = self._goes_online(number)
        if launch.name not in self._entries:
            if online:
                self._finish_runs(
                    [n for n, run in self._runs.items() if run.entry.online and self._ending(n) != RUNNING]
                )
            options, still_open = self._describe(number), [run.entry.id for run in self._runs.values()]
            may_go_on = online and not launch.is_rewind and options.get("id") not in still_open
            self._entries[launch.name] = run_index.new_entry(self._entries.values(), options, may_go_on=may_go_on)
        entry = self._entries[launch.name]
        self._finish_runs([n for n, run in self._runs.items() if run.entry.id == entry.id])
        if not (online and entry.online):
            if self._safe(launch):
                self._rewrite(entry)
            for folder in entry.folders(self.run_dir, "offline-run-*"):
                removal.remove(removal.matching(folder, run_index.RUN_FILES))
                removal.prune(folder)
        if not (entry.online and entry.finished):
            entry.options |= {name: self.options[name] for name in ("project", "entity") if name in self.options}
        entry.online, entry.finished = online, self._safe(launch)
        run_index.save(self.run_dir, self._entries)
        run = self._runs[number] = self._sdk.WandbRun(
            self.run_dir, entry, self._config, self._about, self.report_trouble
        )
        run_index.save(self.run_dir, self._entries)  # with the run's first row
        if run.url:
            self._say(run.url, f"W&B run at {run.url}")
        return run

    def _goes_online(self, number: int) -> bool:
        upload = f"`rankcast export {self.run_dir} --to wandb --option mode=online`"
        options = self._options.of(number)
        if options["mode"] == ONLINE and SERVER in options:
            self._say(
                "server",
                f"launch {number} is meant for W&B at {options[SERVER]} and this exporter is set to "
                f"{self._options.server}, so it logs offline. To upload, run {upload} with the job's settings",
            )
        if self._stays(number):
            return False
        self._sdk.start(self.run_dir)
        if self._sdk.has_credentials():
            return True
        self._say("offline", f"W&B has no API key, so it logs offline. To upload, run `wandb login` and then {upload}")
        return False

    def _describe(self, number: int) -> dict[str, Any]:
        """A launch's options are stored, so that `rankcast export` finishes it as it was begun."""
        options = {name: value for name, value in self._options.of(number).items() if name not in ("mode", SERVER)}
        first = next(iter(self._launches.values())).name
        before = next((entry.options for entry in reversed(self._entries.values())), {})
        name = options.get("name") or self.run_dir.name
        group = before.get("group") or f"{self.run_dir.name[:100]}-{zlib.crc32(first.encode()):08x}"
        return {"group": group, **options, "name": name if number == 1 else f"{name} (launch {number})"}

    def _rewrite(self, *entries: run_index.Entry) -> NoReturn:
        """An offline log cannot be added to. Those that are open now go on later, so they are rewritten too."""
        rewritten = [*entries, *(run.entry for run in self._runs.values() if not run.entry.online)]
        self._finish_runs(list(self._runs))
        for stale in rewritten:
            stale.finished = 0
        run_index.save(self.run_dir, self._entries)
        raise StartOver

    def _finish_runs(self, numbers: list[int]) -> None:
        self._send_row()
        for number in numbers:
            run, launch, ending = self._runs.pop(number), self._launches[number], self._ending(number)
            run.settle_summary(self.run_dir, is_whole=len(self._launches) == 1)
            run.finish(ending)
            run.entry.finished = self._finished[launch.name] = launch.given
            run.entry.ending = ending
            run_index.save(self.run_dir, self._entries)

    def _say(self, topic: str, text: str) -> None:
        if self._once.allows(topic):
            say(text)
