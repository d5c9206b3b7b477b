"""Feeds one sink from `events.jsonl`: write a batch, flush, then store the cursor with the sink's state.

A kill between any two of those repeats the batch on a new instance with the old state, and loses nothing.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rankcast_core import events, runfolder, sinks
from rankcast_core.events import Event
from rankcast_daemon.export import blame
from rankcast_daemon.export.cursor import Cursor, mark
from rankcast_daemon.export.lock import Lock
from rankcast_daemon.sinks.base import Sink
from rankcast_daemon.sinks.replay import StartOver

_BATCH_BYTES = 512 << 10
_BATCH_MEDIA = 32
_TRIALS = 4
_ATTEMPTS_WHEN_UNSURE = 8


class Line(NamedTuple):
    event: Event
    start: int
    end: int


class Follower:
    """`on_progress` gets the cursor after each batch. Notices go to stderr. After an exception, make a new one."""

    def __init__(
        self, run_dir: Path, name: str, options: Mapping[str, Any], on_progress: Callable[[int], None], *, wait: bool
    ) -> None:
        self.failed = 0
        """Events set aside."""
        self.damaged = 0
        self._run_dir, self._name, self._options, self._on_progress = run_dir, name, options, on_progress
        self._make: Callable[..., Sink] = pkgutil.resolve_name(sinks.target(name))
        self._sink: Sink | None = None
        self._said: set[str] = set()
        self._lock = Lock(run_dir, name, wait=wait)
        try:
            self._cursor = Cursor.load(run_dir, name)
        except BaseException:
            self._lock.close()
            raise

    @property
    def offset(self) -> int:
        return self._cursor.offset

    def catch_up(self) -> None:
        """Deliver every whole line."""
        starts = 0
        while True:
            try:
                self._check_folder()
                self._open()
                if not self._deliver_batch():
                    return
            except StartOver:
                starts += 1
                if starts > 100:
                    raise OSError(f"the output of sink {self._name!r} keeps vanishing") from None
                self._start_over()

    def close(self) -> None:
        if self._sink is not None:
            self._sink.close()
        if self.damaged:
            _say(f"sink {self._name!r} passed over {self.damaged} damaged line(s) of {runfolder.EVENTS}")
        if self.failed > 1:
            _say(f"sink {self._name!r} set {self.failed} events aside in all")

    def release(self) -> None:
        self._lock.close()

    def _check_folder(self) -> None:
        if not self._lock.is_in_place():
            old, self._lock = self._lock, Lock(self._run_dir, self._name, wait=True)
            old.close()
        if mark(self._run_dir, self.offset) != self._cursor.mark:
            if self._sink is not None:
                # Its output was probably deleted with the events, so it may well be unable to finish.
                with contextlib.suppress(Exception):
                    self._sink.close()
            self._start_over()

    def _start_over(self) -> None:
        self._sink, self._cursor = None, Cursor()
        self._cursor.save(self._run_dir, self._name)
        self._on_progress(0)

    def _open(self) -> Sink:
        if self._sink is None:
            self._sink = self._make(self._run_dir, self._options, _copy(self._cursor.state))
        return self._sink

    def _deliver_batch(self) -> bool:
        lines: list[Line] = []
        start = self.offset
        media = damaged = 0
        for event, end in events.scan(self._run_dir, start):
            if event is None:
                damaged += 1
            else:
                if event.path is not None or event.files:
                    media += 1
                    event = self._with_media_checked(event)  # noqa: PLW2901
                lines.append(Line(event, start, end))
            start = end
            if end - self.offset >= _BATCH_BYTES or media >= _BATCH_MEDIA:
                break
        if start == self.offset:
            return False
        self._deliver(lines)
        if self.offset < start:
            self._commit(start)
        self.damaged += damaged
        return True

    def _with_media_checked(self, event: Event) -> Event:
        """An event whose file is gone, or is not the run's own, keeps its place but names no file."""
        for path in filter(None, (event.path, *event.files.values())):
            try:
                if runfolder.inside(self._run_dir, path).is_file():
                    continue
                why = f"{path} is missing"
            except ValueError as error:
                why = str(error)
            os.stat(self._run_dir / runfolder.EVENTS)  # If the whole folder is away, that is an outage.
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
        if error is not None:
            error = self._judge(lines[0].event, error)
        if error is not None:
            self._set_aside(lines[0].event, blame.describe(error))
        else:
            self._cursor.state = _copy(self._open().flush())
            for event, start, _ in lines:
                if event.kind == "missing":
                    self._set_aside(event, event.data.get("why", "its file is missing"))
                else:
                    self._cursor.accepted[event.kind] = start
        self._commit(lines[-1].end)

    def _offer(self, batch: Sequence[Event]) -> Exception | None:
        sink = self._open()
        try:
            sink.write(batch)
        except Exception as error:
            if isinstance(error, StartOver) or blame.is_outage(error):
                raise
            self._sink = None
            return error
        return None

    def _judge(self, event: Event, error: Exception) -> Exception | None:
        """The error if the event is at fault, or None if the sink took it after all. Raises if the sink is at fault.

        Many services' clients report an outage as any old exception. So the event is blamed only if it fails every
        time while, in between, the sink still takes an event that it took before.
        """
        accepted = self._cursor.accepted
        start = accepted.get(event.kind, max(accepted.values(), default=None))
        control = None if start is None else next(events.scan(self._run_dir, start))[0]
        for _ in range(_TRIALS if control else 0):
            assert control is not None
            if self._offer([self._with_media_checked(control)]) is not None:
                raise error
            self._open().flush()
            self._sink = None
            if self._offer([event]) is None:
                return None
        # A sink may ignore the control's kind, and then taking it shows nothing.
        sure = event.kind in accepted or (control is not None and blame.is_about_data(error))
        if not sure and self._cursor.stuck < _ATTEMPTS_WHEN_UNSURE:
            self._cursor.stuck += 1
            self._cursor.save(self._run_dir, self._name)
            raise error
        return error

    def _set_aside(self, event: Event, why: str) -> None:
        self.failed += 1
        if event.key not in self._said and len(self._said) < 3:
            self._said.add(event.key)
            _say(f"sink {self._name!r} set aside {event.key or event.kind!r} at step {event.step} and goes on: {why}")

    def _commit(self, offset: int) -> None:
        self._cursor.offset, self._cursor.mark, self._cursor.stuck = offset, mark(self._run_dir, offset), 0
        self._cursor.save(self._run_dir, self._name)
        self._on_progress(offset)


def _copy(state: Any) -> Any:
    """A sink may go on changing what its `flush` returned, and the next instance must not see that."""
    return json.loads(json.dumps(state))


def _say(text: str) -> None:
    print(f"rankcast: {text}", file=sys.stderr)


def export(
    run_dir: Path, name: str, options: Mapping[str, Any], on_progress: Callable[[int], None] | None = None
) -> int:
    """Bring a sink up to date in this process, close it, and return how many events were set aside.

    `on_progress` gets the bytes of `events.jsonl` delivered so far. Raises `ValueError` for a wrong sink or one that
    is being written, and `OSError` if the sink fails; a later call goes on from there.
    """
    sinks.check({name: options}, installed=True)
    if name == sinks.FILES:
        return 0
    try:
        follower = Follower(run_dir.absolute(), name, options, on_progress or (lambda _: None), wait=False)
    except (ImportError, AttributeError) as error:
        raise OSError(f"sink {name!r} cannot be loaded ({blame.describe(error)}); install it again") from error
    try:
        follower.catch_up()
        follower.close()
    except Exception as error:
        raise OSError(f"sink {name!r} failed ({blame.describe(error)}); export again to go on from there") from error
    finally:
        follower.release()
    return follower.failed
