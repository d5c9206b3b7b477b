"""From the outbox to the run folder to the sinks, and how far each stream's records have got."""

import contextlib
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rankcast_core.io.backoff import Backoff
from rankcast_core.runfolder import layout
from rankcast_core.runfolder.about import ABOUT, About
from rankcast_core.schema.sink_specs import FILES, JOB, WANDB, WEBHOOK
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.export.supervisor import Exporter
from rankcast_daemon.sinks.choices import Choice, ChoiceWriter
from rankcast_daemon.sinks.gallery.status_feed import write_health
from rankcast_daemon.store.inbox import Inbox
from rankcast_daemon.store.io_thread import IoThread
from rankcast_daemon.store.run_writer import RunWriter, Written

GALLERY = "gallery"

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
    ended: dict[int, set[int]] | None


class Publisher:
    def __init__(self, run_dir: Path, state: RunState, inbox: Inbox, io_thread: IoThread, length: int) -> None:
        self.exporters: dict[str, Exporter] = {}
        self.progress: Progress = {}
        """As `RunState.progress`, but of what is in every sink."""
        self.ended: dict[int, set[int]] = {}
        """By launch, the ranks whose end `run.json` has."""
        self.length = length
        self.written_until = inbox.unwritten()[0][0]["seq"] if inbox.outbox_bytes else inbox.next_event
        self.error: str | None = None
        """Why the run folder cannot be written."""
        self.moved_at = 0.0
        """When anything last reached the folder or a sink."""
        self.run_dir, self.state, self.inbox, self.io_thread = run_dir, state, inbox, io_thread
        self._writer = RunWriter(run_dir, inbox.files)
        self._job: _Job | None = None
        self._checkpoints: deque[tuple[int, Progress]] = deque()
        self._manifest: dict[str, Any] | None = None
        self._latest: Progress = {}
        self._options: dict[str, dict[str, Any]] = {}
        self._failed: dict[str, int] = {}
        self._manifest_at = self._retry_at = self._beat_at = float("-inf")
        self._choices: dict[int, Choice] = {}
        self._choice_writer = ChoiceWriter(run_dir)
        self._backoff = Backoff(0.1, 2)
        if inbox.length is None:
            inbox.confirm([], 0, length)

    @property
    def is_written(self) -> bool:
        """Whether the run folder has all that the run's state has said."""
        return self._job is None and not self.inbox.outbox_bytes and self._manifest == self._current_manifest()

    @property
    def is_working(self) -> bool:
        behind = any(exporter.cursor < self.length for exporter in self._awaited())
        return behind or self._job is not None or bool(self.inbox.outbox_bytes)

    def finish_sinks(self) -> bool:
        """Ask every sink to finish. Returns whether all have."""
        for exporter in self.exporters.values():
            exporter.finish()
        return all(exporter.finished for exporter in self._awaited())

    def _awaited(self) -> list[Exporter]:
        """A dead hook must not hold up the job. Its alerts wait in the run folder, and `run.json` has its error."""
        patience = TIMEOUTS.failing_webhook
        return [it for it in self.exporters.values() if it.name != WEBHOOK or not it.has_failed_for(patience)]

    def holdup(self) -> str:
        if self.error:
            return f"the run folder cannot be written: {self.error}"
        for name, exporter in self.exporters.items():
            if exporter.error:
                return f"sink {name}: {exporter.error}"
        return ""

    def sinks(self) -> dict[str, dict[str, Any]]:
        report = {FILES: {"backlog": self.inbox.outbox_bytes, "error": self.error}}
        for name, exporter in self.exporters.items():
            report[name] = {"backlog": max(self.length - exporter.cursor, 0), "error": exporter.error}
        return report

    def _current_manifest(self) -> dict[str, Any]:
        return self.state.manifest() | {"sinks": self.sinks()}

    def advance(self, now: float, *, urgent: bool) -> None:
        """Call with the run's state committed. Raises what the inbox raises."""
        if self._job is not None and self._job.future.done():
            self._conclude(self._job, now)
        if self._job is not None and self.error is None and now - self._job.began > TIMEOUTS.slow_output:
            self._set_error(f"it has not answered for {TIMEOUTS.slow_output:g} s", now)
        self._follow(now, urgent)
        if self._job is None and now >= self._retry_at and not self.state.changes:
            self._begin(now, urgent)

    def _begin(self, now: float, urgent: bool) -> None:
        events, until = self.inbox.unwritten() if self.inbox.outbox_bytes else ([], self.inbox.next_event)
        manifest = progress = ended = None
        if any(event["kind"] == "config" for event in events):
            self._manifest = None  # a value may have changed from 1 to True, which compare equal
        is_due = now >= self._manifest_at + TIMEOUTS.refresh
        if urgent or is_due or any(e["kind"] == "launch" for e in events):
            manifest, ended = self._current_manifest(), self.state.ended_ranks()
            if until == self.inbox.next_event and (progress := self.state.progress()) == self._latest:
                progress = None
            # While sinks catch up, their backlog changes all the time, and alone is no reason to write early.
            if manifest == self._manifest or (not is_due and self.is_working and self._has_same_counts(manifest)):
                manifest = None
            if is_due or manifest is not None:
                self._manifest_at = now
        if not events and manifest is None:
            self._add_checkpoint(progress)
            self.ended = self.ended if ended is None else ended
            return
        known, values_end, preamble = self.inbox.length or 0, self.inbox.values_end, self._preamble()

        def write() -> Written:
            # The manifest goes first, so that a launch's number is taken before any event bears it.
            if manifest is not None:
                self._write_manifest(manifest)
            self._choice_writer.write(self._choices)
            # With no events too, to see if the file is gone.
            return self._writer.append(events, known, preamble, values_end)

        self._job = _Job(self.io_thread.submit(write), now, events, until, manifest, progress, ended)
        self._beat_at = self._beat_at if manifest is None else now

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        manifest = manifest | {"updated": time.time()}
        self._writer.write_manifest(manifest)
        with contextlib.suppress(OSError, ValueError):  # the gallery's exporter meets this too, and reports it
            write_health(self.run_dir, manifest)

    def beat(self, now: float) -> None:
        """Keep the time in `run.json` fresh while a launch is live. It shows a reader that this daemon is alive."""
        manifest, is_due = self._manifest, self._job is None and now > self._beat_at + TIMEOUTS.manifest_beat
        if is_due and manifest is not None and any(launch.is_live for launch in self.state.launches.values()):

            def write() -> Written:
                if (self.run_dir / layout.MANIFEST).exists():  # only new records bring a deleted folder back
                    self._write_manifest(manifest)
                return Written(length)

            length, self._beat_at = self.inbox.length or 0, now
            self._job = _Job(self.io_thread.submit(write), now, [], self.written_until, None, None, None)

    def _has_same_counts(self, manifest: dict[str, Any]) -> bool:
        return self._manifest is not None and self._manifest | {"sinks": manifest["sinks"]} == manifest

    def _preamble(self) -> list[dict[str, Any]]:
        launches = [launch for launch in self.state.launches.values() if launch.streams and launch.is_announced]
        events = [launch.event() for launch in launches]
        for kind, known in (("config", dict(self.state.config)), (ABOUT, About(self.state.about).fields)):
            if launches and known:
                events.append({"kind": kind, "launch": launches[-1].number, "time": time.time(), kind: known})
        return events

    def _conclude(self, job: _Job, now: float) -> None:
        error = job.future.exception()
        if error is not None:
            self._job, self._manifest = None, None
            self._retry_at = now + self._backoff.next()
            self._set_error(str(error), now)
            return
        written = job.future.result()
        if job.events or written.length != self.inbox.length:
            self.inbox.confirm(job.events, job.until, written.length, written.values_end)
            self.length, self.written_until, self.moved_at = written.length, job.until, now
        self._job, self._manifest = None, job.manifest or self._manifest
        self.ended = self.ended if job.ended is None else job.ended
        for event, reason in written.failures:
            self.state.fail(self.state.launches[event["launch"]], event.get("key", ""), reason)
        if written.had_vanished:
            self.state.notices.post(f"{self.run_dir} was deleted or cut short; it goes on from here.")
            self._manifest = None
            self._checkpoints = deque((written.length, progress) for _, progress in self._checkpoints)
            for name in self.exporters:
                self._start(name)
        if self.error is not None and (job.events or not self.inbox.outbox_bytes):
            self.state.notices.recovery("folder", "the run folder can be written again, and is catching up.")
            self.error = None
            self._backoff.reset()
        # With a failure to count, the next round's checkpoint stands in for this one.
        self._add_checkpoint(None if written.failures else job.progress)

    def _set_error(self, error: str, now: float) -> None:
        self.error = error
        text = f"the run folder cannot be written ({error}). Records are kept until it can."
        self.state.notices.trouble("folder", text, now)

    def _add_checkpoint(self, progress: Progress | None) -> None:
        if progress is not None:
            if len(self._checkpoints) >= _MOST_CHECKPOINTS:
                self._checkpoints.pop()
            self._checkpoints.append((self.length, progress))
            self._latest = progress

    def _follow(self, now: float, urgent: bool) -> None:
        wanted: dict[str, dict[str, Any]] = {}
        for launch in self.state.launches.values():
            wanted |= launch.sinks and launch.sinks | {GALLERY: {}}
        self._choices = {
            launch.number: Choice.of(launch.sinks, lacks_ranks=launch.lacks_ranks)
            for launch in self.state.launches.values()
            if launch.sinks
        }
        if WANDB in wanted:
            wanted[WANDB] = {}  # It reads each launch's own from the choices.
        for name, options in wanted.items():
            if name not in (FILES, JOB) and self._options.get(name) != options:
                self._options[name] = options
                self._start(name)
        for name, exporter in self.exporters.items():
            before = exporter.cursor
            for stream, text in exporter.poll(time.monotonic(), self.length, urgent=urgent):
                self.state.notices.post(text.removeprefix("rankcast: ") if stream == "err" else text, stream)
            if exporter.cursor > before:
                self.moved_at = now
            if exporter.failed > self._failed[name]:
                self.state.count(self.state.latest, "failed", exporter.failed - self._failed[name])
                self._failed[name] = exporter.failed
        reached = min((exporter.cursor for exporter in self._awaited()), default=self.length)
        while self._checkpoints and self._checkpoints[0][0] <= reached:
            self.progress = self._checkpoints.popleft()[1]

    def _start(self, name: str) -> None:
        if name in self.exporters:
            self.exporters[name].kill()
        self.exporters[name], self._failed[name] = Exporter(self.run_dir, name, self._options[name]), 0

    def stop(self) -> None:
        for exporter in self.exporters.values():
            exporter.kill()
        self.io_thread.stop()
