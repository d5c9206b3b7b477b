"""Keeps one sink's exporter process running. Nothing here waits, or touches the run folder."""

import contextlib
import json
import os
import signal
import threading
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, Literal

from rankcast_core.io.backoff import Backoff
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.base.child_process import ChildProcess
from rankcast_daemon.export.health import Health

_READS_PER_POLL = 16

Message = tuple[Literal["out", "err"], str]
"""A stream, and a whole line for rank zero to print on it, without its newline."""


class _Child(ChildProcess):
    def __init__(self, name: str, run_dir: Path) -> None:
        super().__init__("rankcast_daemon.export.process", name, str(run_dir), stderr=DEVNULL, start_new_session=True)
        os.set_blocking(self.orders.fileno(), False)
        self._unsent = self._unread = b""
        self.done = self.ended = False

    def send(self, order: Any) -> None:
        self._unsent += json.dumps(order).encode() + b"\n"
        self._push()

    def _push(self) -> None:
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            self._unsent = self._unsent[os.write(self.orders.fileno(), self._unsent) :]

    def receive(self, *, check: bool) -> list[Any]:
        """With `check`, notice a death even if a process that the sink forked keeps the pipe open."""
        if self._unsent:
            self._push()
        dead = check and self.process.poll() is not None
        for _ in range(_READS_PER_POLL):
            if not (data := self.replies.read(1 << 16)):
                self.ended = dead or data == b""
                break
            self._unread += data
        *lines, self._unread = self._unread.split(b"\n")
        replies = []
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):  # A site hook may print before the child takes the pipe.
                what, value = json.loads(line)
                replies.append((what, value))
        return replies

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.orders.close()
        self.replies.close()
        if self.process.poll() is None:
            threading.Thread(target=self.process.wait, daemon=True).start()


class Exporter:
    """Call `poll` often. It starts, wakes and restarts the process, and returns what the user should see."""

    def __init__(self, run_dir: Path, name: str, options: dict[str, Any]) -> None:
        self.name = name
        self.cursor = 0
        """Bytes of `events.jsonl` that are in the sink. It goes back when a sink has to start over."""
        self.failed = 0
        """Events set aside."""
        self.finished = False
        self._run_dir, self._options = run_dir.absolute(), options
        self._backoff = Backoff(TIMEOUTS.exporter_retry, TIMEOUTS.longest_exporter_retry)
        self._health = Health(name)
        self._child: _Child | None = None
        self._length = 0
        self._asked = 0
        """The size of `events.jsonl` when the process was last told to read it. -1 if it must be told again."""
        self._finishing = self._busy = False
        self._heard = self._woken = self._next_start = self._polled = self._working_until = float("-inf")
        # How many events earlier processes set aside, and where the cursor stood at the last failure.
        self._failed_before = self._failed_at = 0

    @property
    def error(self) -> str | None:
        return self._health.error

    def has_failed_for(self, seconds: float) -> bool:
        """As of the last `poll`."""
        return self._health.failure is not None and self._polled - self._working_until >= seconds

    @property
    def pid(self) -> int | None:
        return self._child.process.pid if self._child else None

    def finish(self) -> None:
        """Have the sink catch up, close and leave. Go on polling until `finished`."""
        if not self.finished:
            self._finishing = True

    def kill(self) -> None:
        """End the process now. A later `poll` starts another."""
        if self._child is not None:
            self._child.kill()
        self._child, self._busy, self._health.trouble = None, False, None
        self._failed_before = self.failed

    def poll(self, now: float, length: int, *, urgent: bool = False) -> list[Message]:
        """`now` is `time.monotonic()`, and `length` the size of `events.jsonl`. `urgent` wakes the sink now."""
        messages: list[Message] = []
        if now - self._polled > TIMEOUTS.slow_output:
            self._heard = now  # The job was suspended, and the sink with it.
        self._polled = now
        if self._health.failure is None:
            self._working_until = now
        if urgent:
            self._woken = float("-inf")
        if length < self._length:
            self.cursor, self._asked = 0, -1
        self._length = length
        if self._child is not None:
            self._listen(self._child, now, messages)
        if self.finished and length != self._asked:
            self.finished = False
        if self._child is None and not self.finished and now >= self._next_start:
            self._start(now)
        if self._child is not None:
            self._direct(self._child, now)
        if news := self._health.news(now):
            messages.append(("err", news))
        return messages

    def _start(self, now: float) -> None:
        try:
            self._child = _Child(self.name, self._run_dir)
        except (OSError, ValueError) as error:
            self._fail(now, f"its process cannot start ({error})")
            return
        self._child.send({"options": self._options, "orphan_seconds": TIMEOUTS.orphaned_exporter})
        self._asked = -1

    def _direct(self, child: _Child, now: float) -> None:
        if self._busy:
            if now - self._heard >= TIMEOUTS.hung:
                self._fail(now, f"it hung for {TIMEOUTS.hung:g} s and was restarted")
            elif now - self._heard >= TIMEOUTS.slow_output and self.error is None:
                self._health.failure = f"it has not answered for {TIMEOUTS.slow_output:g} s"
                self._failed_at = self.cursor
        elif self._length == 0:
            if self._finishing:  # There is nothing to deliver, and the folder may not even exist.
                self._asked = 0
                self._end()
        elif self._finishing or (self._length != self._asked and now - self._woken >= TIMEOUTS.exporter_wake):
            child.send("finish" if self._finishing else "wake")
            self._busy, self._asked, self._heard, self._woken = True, self._length, now, now

    def _listen(self, child: _Child, now: float, messages: list[Message]) -> None:
        for what, value in child.receive(check=self._busy and now - self._heard > TIMEOUTS.exporter_check):
            if what == "out" or (what == "err" and self._health.admits(now, value)):
                messages.append((what, value))
            elif what == "progress":
                self.cursor, self.failed, self._heard = value[0], self._failed_before + value[1], now
                if self.cursor > self._failed_at:
                    self._recover()
            elif what == "idle":
                self.cursor, self._busy = value, False
                self._recover()
            elif what == "done":
                child.done = True
            elif what == "trouble":
                self._health.trouble = value
            elif what == "error":
                self._fail(now, value)
                return
        if child.ended and child.done:
            self._end()
        elif child.ended:
            self._fail(now, "its process died")

    def _end(self) -> None:
        self.kill()
        self._recover()
        self.finished = self._length == self._asked  # If the file grew while the sink closed, it must finish again.
        self._finishing = not self.finished

    def _recover(self) -> None:
        self._health.failure = None
        self._backoff.reset()

    def _fail(self, now: float, error: str) -> None:
        self.kill()
        if self._health.failure is None:
            self._failed_at = self.cursor
        self._health.failure = error.rstrip(".")
        self._next_start = now + self._backoff.next()
