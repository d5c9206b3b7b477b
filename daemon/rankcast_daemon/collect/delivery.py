"""From the outbox to the run folder to the sinks, and how far each stream's records have got."""

from __future__ import annotations

import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rankcast_core.sinks import FILES
from rankcast_daemon.collect.folder import Folder, Written
from rankcast_daemon.collect.inbox import Inbox
from rankcast_daemon.collect.ledger import Ledger
from rankcast_daemon.collect.scribe import Scribe
from rankcast_daemon.export.supervisor import Exporter

GALLERY = "gallery"

_MANIFEST_SECONDS = 1.0
_SLOW_FOLDER_SECONDS = 60.0
_MOST_CHECKPOINTS = 8

Progress = dict[int, tuple[int, int]]


@dataclass
class _Job:
    future: Future[Written]
    began: float
    events: list[dict[str, Any]]
    until: int
    manifest: dict[str, Any] | None
    progress: Progress | None


class Delivery:
    def __init__(self, run_dir: Path, ledger: Ledger, inbox: Inbox, scribe: Scribe, length: int) -> None:
        self.exporters: dict[str, Exporter] = {}
        self.progress: Progress = {}
        """As `Ledger.progress`, but of what is in every sink."""
        self.length = length
        self.written_until = inbox.unwritten()[0][0]["seq"] if inbox.outbox_bytes else inbox.next_event
        self.error: str | None = None
        """Why the run folder cannot be written."""
        self.moved_at = 0.0
        """When anything last reached the folder or a sink."""
        self._run_dir, self._ledger, self._inbox, self._scribe = run_dir, ledger, inbox, scribe
        self._folder = Folder(run_dir, inbox.files)
        self._job: _Job | None = None
        self._checkpoints: deque[tuple[int, Progress]] = deque()
        self._manifest: dict[str, Any] | None = None
        self._latest: Progress = {}
        self._options: dict[str, dict[str, Any]] = {}
        self._failed: dict[str, int] = {}
        self._manifest_at = self._retry_at = float("-inf")
        self._failures = 0
        if inbox.length is None:
            inbox.confirm([], 0, length)

    @property
    def is_written(self) -> bool:
        """Whether the run folder has all that the ledger has said."""
        return self._job is None and not self._inbox.outbox_bytes and self._manifest == self._current_manifest()

    @property
    def is_working(self) -> bool:
        behind = any(exporter.cursor < self.length for exporter in self.exporters.values())
        return behind or self._job is not None or bool(self._inbox.outbox_bytes)

    def finish_sinks(self) -> bool:
        """Ask every sink to finish. Returns whether all have."""
        for exporter in self.exporters.values():
            exporter.finish()
        return all(exporter.finished for exporter in self.exporters.values())

    def holdup(self) -> str:
        if self.error:
            return f"the run folder cannot be written: {self.error}"
        for name, exporter in self.exporters.items():
            if exporter.error:
                return f"sink {name}: {exporter.error}"
        return ""

    def sinks(self) -> dict[str, dict[str, Any]]:
        report = {FILES: {"backlog": self._inbox.outbox_bytes, "error": self.error}}
        for name, exporter in self.exporters.items():
            report[name] = {"backlog": max(self.length - exporter.cursor, 0), "error": exporter.error}
        return report

    def _current_manifest(self) -> dict[str, Any]:
        return self._ledger.manifest() | {"sinks": self.sinks()}

    def advance(self, now: float, *, urgent: bool) -> None:
        """Call with the ledger committed. Raises what the inbox raises."""
        if self._job is not None and self._job.future.done():
            self._conclude(self._job, now)
        if self._job is not None and self.error is None and now - self._job.began > _SLOW_FOLDER_SECONDS:
            self._set_error(f"it has not answered for {_SLOW_FOLDER_SECONDS:g} s", now)
        self._follow(now, urgent)
        if self._job is None and now >= self._retry_at and not self._ledger.changes:
            self._begin(now, urgent)

    def _begin(self, now: float, urgent: bool) -> None:
        events, until = self._inbox.unwritten() if self._inbox.outbox_bytes else ([], self._inbox.next_event)
        manifest = progress = None
        is_due = now >= self._manifest_at + _MANIFEST_SECONDS
        if urgent or is_due or any(e["kind"] == "launch" for e in events):
            manifest = self._current_manifest()
            if until == self._inbox.next_event and (progress := self._ledger.progress()) == self._latest:
                progress = None
            # While sinks catch up, their backlog changes all the time, and alone is no reason to write early.
            if manifest == self._manifest or (not is_due and self.is_working and self._has_same_counts(manifest)):
                manifest = None
            if is_due or manifest is not None:
                self._manifest_at = now
        if not events and manifest is None:
            self._add_checkpoint(progress)
            return
        known, preamble = self._inbox.length or 0, self._preamble()

        def write() -> Written:
            # The manifest goes first, so that a launch's number is taken before any event bears it.
            if manifest is not None:
                self._folder.write_manifest(manifest)
            return self._folder.append(events, known, preamble)  # with no events too, to see if the file is gone

        self._job = _Job(self._scribe.submit(write), now, events, until, manifest, progress)

    def _has_same_counts(self, manifest: dict[str, Any]) -> bool:
        return self._manifest is not None and self._manifest | {"sinks": manifest["sinks"]} == manifest

    def _preamble(self) -> list[dict[str, Any]]:
        launches = [launch for launch in self._ledger.launches.values() if launch.sources and launch.is_announced]
        events = [launch.event() for launch in launches]
        if launches and self._ledger.config:
            config = dict(self._ledger.config)
            events.append({"kind": "config", "launch": launches[-1].number, "time": time.time(), "config": config})
        return events

    def _conclude(self, job: _Job, now: float) -> None:
        error = job.future.exception()
        if error is not None:
            self._job, self._manifest = None, None
            self._retry_at, self._failures = now + min(0.1 * 2**self._failures, 2), min(self._failures + 1, 10)
            self._set_error(str(error), now)
            return
        written = job.future.result()
        if job.events or written.length != self._inbox.length:
            self._inbox.confirm(job.events, job.until, written.length)
            self.length, self.written_until, self.moved_at = written.length, job.until, now
        self._job, self._manifest = None, job.manifest or self._manifest
        for event, reason in written.failures:
            self._ledger.fail(self._ledger.launches[event["launch"]], event.get("key", ""), reason)
        if written.had_vanished:
            self._ledger.notices.post(f"{self._run_dir} was deleted or cut short; it goes on from here.")
            self._manifest = None
            self._checkpoints = deque((written.length, progress) for _, progress in self._checkpoints)
            for name in self.exporters:
                self._start(name)
        if self.error is not None and (job.events or not self._inbox.outbox_bytes):
            self._ledger.notices.recovery("folder", "the run folder can be written again, and is catching up.")
            self.error, self._failures = None, 0
        # With a failure to count, the next round's checkpoint stands in for this one.
        self._add_checkpoint(None if written.failures else job.progress)

    def _set_error(self, error: str, now: float) -> None:
        self.error = error
        text = f"the run folder cannot be written ({error}). Records are kept until it can."
        self._ledger.notices.trouble("folder", text, now)

    def _add_checkpoint(self, progress: Progress | None) -> None:
        if progress is not None:
            if len(self._checkpoints) >= _MOST_CHECKPOINTS:
                self._checkpoints.pop()
            self._checkpoints.append((self.length, progress))
            self._latest = progress

    def _follow(self, now: float, urgent: bool) -> None:
        wanted: dict[str, dict[str, Any]] = {}
        for launch in self._ledger.launches.values():
            wanted |= launch.sinks and launch.sinks | {GALLERY: {}}
        for name, options in wanted.items():
            if name != FILES and self._options.get(name) != options:
                self._options[name] = options
                self._start(name)
        for name, exporter in self.exporters.items():
            before = exporter.cursor
            for stream, text in exporter.poll(time.monotonic(), self.length, urgent=urgent):
                self._ledger.notices.post(text.removeprefix("rankcast: ") if stream == "err" else text, stream)
            if exporter.cursor > before:
                self.moved_at = now
            if exporter.failed > self._failed[name]:
                latest = self._ledger.launches[max(self._ledger.launches)]
                latest.counts["failed"] += exporter.failed - self._failed[name]
                self._ledger.changes.launches.add(latest)
                self._failed[name] = exporter.failed
        reached = min((exporter.cursor for exporter in self.exporters.values()), default=self.length)
        while self._checkpoints and self._checkpoints[0][0] <= reached:
            self.progress = self._checkpoints.popleft()[1]

    def _start(self, name: str) -> None:
        if name in self.exporters:
            self.exporters[name].kill()
        self.exporters[name], self._failed[name] = Exporter(self._run_dir, name, self._options[name]), 0

    def stop(self) -> None:
        for exporter in self.exporters.values():
            exporter.kill()
