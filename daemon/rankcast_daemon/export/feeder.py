"""Feeds one sink from `events.jsonl`: write a batch, flush, then store the cursor with the sink's state.

A kill between any two of those repeats the batch on a new instance with the old state, and loses nothing.
"""

import contextlib
import dataclasses
import json
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from rankcast_core.io.throttle import Throttle
from rankcast_core.runfolder import events, layout, rows
from rankcast_core.runfolder.events import Event
from rankcast_core.runfolder.resumes import Resumes
from rankcast_core.schema import sink_specs
from rankcast_daemon.export.cursor import Cursor, lock_sink, mark, private_file
from rankcast_daemon.sinks import errors
from rankcast_daemon.sinks.base import Sink, StartOver, as_event, declarations, has_rows, say

_BATCH_BYTES = 1 << 20
_BATCH_MEDIA = 32
_TRIALS = 4
_ATTEMPTS_WHEN_UNSURE = 8


class Line(NamedTuple):
    event: Event
    start: int
    end: int
    resumes: Any


class SinkFeeder:
    """`on_progress` gets the cursor after each batch. Notices go to stderr. After an exception, make a new one."""

    def __init__(
        self, run_dir: Path, name: str, options: Mapping[str, Any], on_progress: Callable[[int], None], *, wait: bool
    ) -> None:
        self.failed = 0
        """Events set aside."""
        self.damaged = 0
        self._run_dir, self._name, self._options, self._on_progress = run_dir, name, options, on_progress
        self._make: Callable[..., Sink] = pkgutil.resolve_name(sink_specs.target(name))
        self._declared = declarations(name)
        if self._declared.option_checks is not None:
            sink_specs.check_options(name, options, self._declared.option_checks)
        self._sink: Sink | None = None
        self._first_keys = Throttle(topics=3)
        self.lock = lock_sink(run_dir, name, wait=wait)
        try:
            self.cursor = Cursor.load(run_dir, name)
        except BaseException:
            self.lock.release()
            raise

    def catch_up(self) -> None:
        """Deliver every whole line."""
        for _ in range(100):
            try:
                while self._deliver_batch():
                    pass
                return
            except StartOver:
                self._start_over()
        raise OSError(f"the output of sink {self._name!r} keeps vanishing")

    def close(self) -> None:
        if self._sink is not None:
            self._sink.close()
        if self.damaged:
            say(f"sink {self._name!r} passed over {self.damaged} damaged line(s) of {layout.EVENTS}")
        if self.failed > 1:
            say(f"sink {self._name!r} set {self.failed} events aside in all")

    def _check_folder(self) -> None:
        if not self.lock.is_at(private_file(self._run_dir, self._name, "lock")):
            self.lock.release()
            self.lock = lock_sink(self._run_dir, self._name, wait=True)
        if mark(self._run_dir, self.cursor.offset) != self.cursor.mark:
            if self._sink is not None:
                with contextlib.suppress(Exception):  # Its output was probably deleted with the events.
                    self._sink.close()
            self._start_over()

    def _start_over(self) -> None:
        self._sink, self.cursor = None, Cursor()
        self.cursor.save(self._run_dir, self._name)
        self._on_progress(0)

    def _open(self) -> Sink:
        if self._sink is None:
            self._sink = self._make(self._run_dir, self._options, _copy(self.cursor.state))
        return self._sink

    def _deliver_batch(self) -> bool:
        self._check_folder()
        self._open()
        lines: list[Line] = []
        start = self.cursor.offset
        media = damaged = 0
        resumes = self._resumes()
        for item, end in (rows.scan if self._declared._takes_rows else events.scan)(self._run_dir, start):
            if item is None:
                damaged += 1
            else:
                event = as_event(item, start, end)
                media += bool(event.path or event.files)
                lines.append(Line(self._prepare(event, resumes), start, end, resumes and resumes.state))
            start = end
            if end - self.cursor.offset >= _BATCH_BYTES or media >= _BATCH_MEDIA:
                break
        if start == self.cursor.offset:
            return False
        self._deliver(lines)
        if self.cursor.offset < start:
            self._commit(start)
        self.damaged += damaged
        return True

    def _resumes(self) -> Resumes | None:
        """The resumes before the cursor, if the sink needs them. An older cursor lacks them, so they are read again."""
        if not self._declared.curve_points_only:
            return None
        resumes = Resumes(self.cursor.resumes or ())
        if self.cursor.resumes is None:
            for event, _ in takewhile(lambda line: line[1] <= self.cursor.offset, events.scan(self._run_dir)):
                if event and event.kind == "launch":
                    resumes.note(event)
            self.cursor.resumes = resumes.state
        return resumes

    def _prepare(self, event: Event, resumes: Resumes | None = None) -> Event:
        """The event as this sink asks for it. A hidden one keeps its place, because W&B's rows are numbered by it."""
        if event.path or event.files:
            event = self._with_media_checked(event)
        if has_rows(event):
            if not (resumes and resumes.state):
                return event
            shown_rows = [row for row in event.data["rows"] if not resumes.is_superseded(row.launch, row.step)]
            return dataclasses.replace(event, data={**event.data, "rows": shown_rows})
        if resumes is None or event.kind in ("config", "about", "graph", "missing", "end", "alert"):
            shown = True
        elif event.kind == "launch":
            shown = resumes.note(event)
        else:
            shown = event.revision != events.LATE and not resumes.is_superseded(event.launch, event.step)
        known = self._declared.known_kinds
        return events.as_known(event, known) if shown else Event("hidden", event.launch, event.time)

    def _with_media_checked(self, event: Event) -> Event:
        """An event whose file is gone, or is not the run's own, keeps its place but names no file."""
        for path in filter(None, (event.path, *event.files.values())):
            try:
                if layout.inside(self._run_dir, path).is_file():
                    continue
                why = f"{path} is missing"
            except ValueError as error:
                why = str(error)
            os.stat(self._run_dir / layout.EVENTS)  # If the whole folder is away, that is an outage.
            return dataclasses.replace(event, kind="missing", path=None, files={}, data={"why": why})
        return event

    def _deliver(self, lines: Sequence[Line]) -> None:
        """Halve a batch that the sink refuses, until one event is left to judge."""
        if not lines:
            return
        error = self._offer([line.event for line in lines])
        if error is not None and len(lines) > 1:
            self._deliver(lines[: len(lines) // 2])
            self._deliver(lines[len(lines) // 2 :])
            return
        if error is not None and self._is_to_blame(lines[0].event, error):
            self._set_aside(lines[0].event, errors.describe(error))
        else:
            self.cursor.state = _copy(self._open().flush())
            for event, start, *_ in lines:
                if event.kind == "missing":
                    self._set_aside(event, event.data.get("why", "its file is missing"))
                elif event.kind != "hidden":
                    self.cursor.accepted[event.kind] = start
        self.cursor.resumes = lines[-1].resumes
        self._commit(lines[-1].end)

    def _offer(self, batch: Sequence[Event]) -> Exception | None:
        sink = self._open()
        try:
            sink.write(batch)
        except Exception as error:
            if isinstance(error, StartOver) or errors.is_outage(error):
                raise
            self._sink = None
            return error
        return None

    def _is_to_blame(self, event: Event, error: Exception) -> bool:
        """True if the event is at fault, False if the sink took it after all. Raises if the sink is at fault.

        Many services' clients have no special exception for an outage. So the event is blamed only if it fails
        every time while, in between, the sink still takes the control: an event that it took before.
        """
        accepted = self.cursor.accepted
        start = accepted.get(event.kind, max(accepted.values(), default=None))
        control = None if start is None else next(events.scan(self._run_dir, start))[0]
        for taken_before in [control] * _TRIALS if control else ():
            if self._offer([self._prepare(taken_before)]) is not None:
                raise error
            self._open().flush()
            self._sink = None
            if self._offer([event]) is None:
                return False
        # A sink may ignore the control's kind, and then taking it shows nothing.
        sure = event.kind in accepted or (control is not None and errors.is_about_data(error))
        if not sure and self.cursor.stuck < _ATTEMPTS_WHEN_UNSURE:
            self.cursor.stuck += 1
            self.cursor.save(self._run_dir, self._name)
            raise error
        return True

    def _set_aside(self, event: Event, why: str) -> None:
        self.failed += 1
        if self._first_keys.allows(event.key):
            say(f"sink {self._name!r} set aside {event.key or event.kind!r} at step {event.step} and goes on: {why}")

    def _commit(self, offset: int) -> None:
        self.cursor.offset, self.cursor.mark, self.cursor.stuck = offset, mark(self._run_dir, offset), 0
        self.cursor.save(self._run_dir, self._name)
        self._on_progress(offset)


def _copy(state: Any) -> Any:
    """A sink may go on changing what its `flush` returned, and the next instance must not see that."""
    return json.loads(json.dumps(state))


def export(
    run_dir: Path, name: str, options: Mapping[str, Any], on_progress: Callable[[int], None] = lambda _: None
) -> int:
    """Bring a sink up to date in this process, close it, and return how many events were set aside.

    `on_progress` gets the bytes of `events.jsonl` delivered so far. Raises `ValueError` for a wrong sink or one that
    is being written, and `OSError` if the sink fails; a later call goes on from there.
    """
    sink_specs.check({name: options}, installed=True)
    if name == sink_specs.FILES:
        return 0
    try:
        feeder = SinkFeeder(run_dir.absolute(), name, options, on_progress, wait=False)
    except (ImportError, AttributeError) as error:
        raise OSError(f"sink {name!r} cannot be loaded ({errors.describe(error)}); install it again") from error
    try:
        feeder.catch_up()
        feeder.close()
    except Exception as error:
        raise OSError(f"sink {name!r} failed ({errors.describe(error)}); export again to go on from there") from error
    finally:
        feeder.lock.release()
    return feeder.failed
