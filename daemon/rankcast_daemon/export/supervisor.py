"""Keeps one sink's exporter process running. Nothing here waits, or touches the run folder."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import threading
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rankcast_daemon import children
from rankcast_daemon.export.health import Health

_READS_PER_POLL = 16


class Message(NamedTuple):
    """A whole line for rank zero to print, without its newline."""

    stream: Literal["out", "err"]
    text: str


class _Child:
    """The process, and its two pipes."""

    def __init__(self, name: str, run_dir: Path) -> None:
        self.process = subprocess.Popen(
            [*children.command("rankcast_daemon.export.child"), name, str(run_dir)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
            env=children.environment(),
        )
        assert self.process.stdin
        assert self.process.stdout
        self._orders, self._replies = self.process.stdin, self.process.stdout
        os.set_blocking(self._orders.fileno(), False)
        os.set_blocking(self._replies.fileno(), False)
        self._unsent = self._unread = b""
        self.done = self.ended = False

    def send(self, order: Any) -> None:
        self._unsent += json.dumps(order).encode() + b"\n"
        self._push()

    def _push(self) -> None:
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            self._unsent = self._unsent[os.write(self._orders.fileno(), self._unsent) :]

    def receive(self, *, check: bool) -> list[Any]:
        """With `check`, notice a death even if a process that the sink forked keeps the pipe open."""
        if self._unsent:
            self._push()
        dead = check and self.process.poll() is not None
        for _ in range(_READS_PER_POLL):
            try:
                data = os.read(self._replies.fileno(), 1 << 16)
            except BlockingIOError:
                self.ended = dead
                break
            if not data:
                self.ended = True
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
        self._orders.close()
        self._replies.close()
        if self.process.poll() is None:
            threading.Thread(target=self.process.wait, daemon=True).start()


class Exporter:
    """Call `poll` often. It starts, wakes and restarts the process, and returns what the user should see."""

    def __init__(
        self,
        run_dir: Path,
        name: str,
        options: dict[str, Any],
        *,
        report_after: float = 60.0,
        kill_after: float = 600.0,
        orphan_seconds: float = 30.0,
        longest_backoff: float = 30.0,
        wake_interval: float = 0.1,
    ) -> None:
        self.name = name
        self.cursor = 0
        """Bytes of `events.jsonl` that are in the sink. It goes back when a sink has to start over."""
        self.failed = 0
        """Events set aside."""
        self.finished = False
        self._run_dir = run_dir.absolute()
        self._hello = {"options": options, "orphan_seconds": orphan_seconds}
        self._report_after, self._kill_after = report_after, kill_after
        self._longest_backoff, self._wake_interval = longest_backoff, wake_interval
        self._health = Health(name)
        self._child: _Child | None = None
        self._length = 0
        self._asked = 0
        """The length at the last order."""
        self._finishing = self._busy = False
        self._heard = self._woken = self._next_start = self._polled = float("-inf")
        self._failures = self._failed_before = self._failed_at = 0

    @property
    def error(self) -> str | None:
        return self._health.error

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
        """`now` is `time.monotonic()`, and `length` the size of `events.jsonl`. `urgent` forgoes batching."""
        messages: list[Message] = []
        if now - self._polled > self._report_after:
            self._heard = now  # The job was suspended, and the sink with it.
        self._polled = now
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
            messages.append(Message("err", news))
        return messages

    def _start(self, now: float) -> None:
        try:
            self._child = _Child(self.name, self._run_dir)
        except (OSError, ValueError) as error:
            self._fail(now, f"its process cannot start ({error})")
            return
        self._child.send(self._hello)
        self._asked = -1

    def _direct(self, child: _Child, now: float) -> None:
        if self._busy:
            if now - self._heard >= self._kill_after:
                self._fail(now, f"it hung for {self._kill_after:g} s and was restarted")
            elif now - self._heard >= self._report_after and self.error is None:
                self._health.failure, self._failed_at = f"it has not answered for {self._report_after:g} s", self.cursor
            return
        if self._length == 0:
            if self._finishing:  # The folder may not even exist.
                self._asked = 0
                self._end()
            return
        if self._finishing or (self._length != self._asked and now - self._woken >= self._wake_interval):
            child.send("finish" if self._finishing else "wake")
            self._busy, self._asked, self._heard, self._woken = True, self._length, now, now

    def _listen(self, child: _Child, now: float, messages: list[Message]) -> None:
        for what, value in child.receive(check=self._busy and now - self._heard > 1):
            if what == "out" or (what == "err" and self._health.admits(now, value)):
                messages.append(Message(what, value))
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
        self._health.failure, self._failures = None, 0

    def _fail(self, now: float, error: str) -> None:
        self.kill()
        if self._health.failure is None:
            self._failed_at = self.cursor
        self._health.failure = error.rstrip(".")
        self._next_start = now + min(self._longest_backoff, 0.1 * 2.0 ** min(self._failures, 20))
        self._failures += 1
