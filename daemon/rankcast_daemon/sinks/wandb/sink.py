"""Logs each launch as one W&B run, with the launches of a run folder in one group.

W&B confirms nothing until a run is finished. So a run that was left unfinished is logged again from the run folder:
online into the same run, which discards the rows that it has, and offline into a new log that replaces the old.
"""

from __future__ import annotations

import os
import shutil
import sys
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from rankcast_core.events import Event
from rankcast_daemon.export import blame
from rankcast_daemon.sinks.base import Sink
from rankcast_daemon.sinks.replay import Resumes, StartOver
from rankcast_daemon.sinks.wandb import client, ledger, values


@dataclass
class _Launch:
    name: str
    """Its name in the ledger. The number alone would repeat if the run were deleted and begun again."""
    seen: int = 0
    given: int = 0
    """The number, among the launch's events, of the last one that W&B should have."""


@dataclass
class _Row:
    run: client.Run
    step: int
    columns: dict[str, Any] = field(default_factory=dict)
    number: int = 0


class WandbSink(Sink):
    def __init__(self, run_dir: Path, options: Mapping[str, Any], state: Any) -> None:
        super().__init__(run_dir, options, state)
        self._entries = ledger.load(run_dir)
        self._runs: dict[int, client.Run] = {}
        self._row: _Row | None = None
        self._finished = {name: entry.finished for name, entry in self._entries.items() if self._stands(entry)}
        self._said: set[str] = set()
        self._disabled = options.get("mode", os.environ.get("WANDB_MODE")) == "disabled"
        try:
            state = state or {"launches": {}, "resumes": [], "config": {}}
            self._launches = {int(number): _Launch(**launch) for number, launch in state["launches"].items()}
            self._resumes, self._config = Resumes(state["resumes"]), dict(state["config"])
        except (LookupError, TypeError, ValueError, AttributeError):
            raise StartOver from None
        if not self._disabled and any(launch.given > self._safe(launch) for launch in self._launches.values()):
            raise StartOver

    def write(self, events: Sequence[Event]) -> None:
        for event in events:
            launch = self._launches.get(event.launch)
            if launch is None:
                launch = self._launches[event.launch] = _Launch(f"{event.launch}@{event.time}")
            launch.seen += 1
            if event.kind == "launch":
                self._resumes.note(event)
            elif event.kind == "config":
                self._config.update(event.data["config"])
            elif event.kind not in values.KINDS or not (event.kind == "graph" or self._resumes.shows(event)):
                continue
            launch.given = launch.seen
            if event.launch in self._runs or (launch.seen > self._safe(launch) and not self._disabled):
                self._give(self._runs.get(event.launch) or self._open(event.launch), event, launch.seen)
        self._send_row()

    def flush(self) -> Any:
        for run in self._runs.values():
            run.check()
        launches = {number: vars(launch) for number, launch in self._launches.items()}
        return {"launches": launches, "resumes": self._resumes.state(), "config": self._config}

    def close(self) -> None:
        self._finish_runs()
        client.stop()

    def _stands(self, entry: ledger.Entry) -> bool:
        """An offline log does not count if it is gone, or if the user now asks for an upload."""
        return entry.online or (self.options.get("mode") != "online" and bool(entry.folders(self.run_dir)))

    def _safe(self, launch: _Launch) -> int:
        """How many of the launch's events need not be logged again."""
        return self._finished.get(launch.name, 0)

    def _give(self, run: client.Run, event: Event, number: int) -> None:
        if event.kind == "config":
            run.configure(event.data["config"])
        if event.kind not in values.KINDS:
            return
        try:
            columns = values.columns(event)
        except Exception as error:
            # Pillow reports a damaged file as an OSError too, but with no errno.
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            why = f"W&B cannot show this {event.kind} ({blame.describe(error)})"
            self._say("unshowable", f"{event.key!r} at step {event.step}: {why}; a note stands in for it")
            columns = {f"{values.column(event)}_note": values.page(why)}
        row = self._row
        if row is None or row.run is not run or row.step != event.step or not row.columns.keys().isdisjoint(columns):
            self._send_row()
            row = self._row = _Row(run, event.step, {values.STEP: event.step, "_timestamp": event.time})
        row.columns.update(columns)
        row.number = number

    def _send_row(self) -> None:
        row, self._row = self._row, None
        if row is not None:
            row.run.log(row.columns, row.number)

    def _open(self, number: int) -> client.Run:
        launch = self._launches[number]
        settings = client.start(self.run_dir)
        online = self._goes_online(settings.mode)
        if launch.name not in self._entries:
            if online:
                self._finish_runs()
            self._entries[launch.name] = ledger.Entry(options=self._describe(number, settings))
        entry = self._entries[launch.name]
        if not (online and entry.online):
            if self._safe(launch):
                self._rewrite(entry)
            for folder in entry.folders(self.run_dir, "offline-run-*"):
                shutil.rmtree(folder)
        if not (entry.online and entry.finished):
            entry.options |= {name: self.options[name] for name in ("project", "entity") if name in self.options}
        entry.online, entry.finished = online, self._safe(launch)
        ledger.save(self.run_dir, self._entries)
        run = self._runs[number] = client.Run(self.run_dir, entry, self._config)
        if run.url:
            self._say(run.url, f"W&B run at {run.url}")
        return run

    def _goes_online(self, users_mode: str) -> bool:
        if self.options.get("mode", users_mode) in ("offline", "dryrun", "disabled"):
            return False
        if client.has_credentials():
            return True
        self._say(
            "offline",
            "W&B has no API key, so it logs offline. To upload, run `wandb login` and then "
            f"`rankcast export {self.run_dir} --to wandb --option mode=online`",
        )
        return False

    def _describe(self, number: int, settings: Any) -> dict[str, Any]:
        """A launch's options are stored, so that `rankcast export` finishes it as it was begun."""
        first = next(iter(self._launches.values())).name
        before = next((entry.options for entry in reversed(self._entries.values())), {})
        name = self.options.get("name") or settings.run_name or self.run_dir.name
        group = (
            settings.run_group or before.get("group") or f"{self.run_dir.name[:100]}-{zlib.crc32(first.encode()):08x}"
        )
        place = {option: value for option in ("project", "entity") if (value := getattr(settings, option))}
        return {"group": group, **place, **self.options, "name": name if number == 1 else f"{name} (launch {number})"}

    def _rewrite(self, entry: ledger.Entry) -> NoReturn:
        """An offline log cannot be added to. Those that are open now go on later, so they are rewritten too."""
        rewritten = [entry, *(run.entry for run in self._runs.values() if not run.entry.online)]
        self._finish_runs()
        for stale in rewritten:
            stale.finished = 0
        ledger.save(self.run_dir, self._entries)
        raise StartOver

    def _finish_runs(self) -> None:
        self._send_row()
        for number in list(self._runs):
            run = self._runs.pop(number)
            run.finish()
            launch = self._launches[number]
            run.entry.finished = self._finished[launch.name] = launch.given
            ledger.save(self.run_dir, self._entries)

    def _say(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            print(f"rankcast: {text}", file=sys.stderr)
