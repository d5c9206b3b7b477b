"""An exporter process. It talks to its supervisor in JSON lines.

In: one object with the sink's options, then "wake" or "finish". The end of the input means that the daemon died.
Out: `[what, value]` with `progress` (cursor, events set aside), `out`, `err`, `trouble`, `idle`, `done` or `error`.
"""

import atexit
import contextlib
import io
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.base import garbage
from rankcast_daemon.export.feeder import SinkFeeder
from rankcast_daemon.sinks import base, errors


class _Pipe:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._lock = threading.RLock()

    def send(self, what: str, value: Any = None) -> None:
        data = memoryview(json.dumps([what, value]).encode() + b"\n")
        with self._lock, contextlib.suppress(BrokenPipeError):
            while data:
                data = data[os.write(self._fd, data) :]


class _Printed(io.TextIOBase):
    """Stands in for stdout or stderr, and passes on whole lines."""

    encoding = "utf-8"

    def __init__(self, pipe: _Pipe, stream: str) -> None:
        self._pipe, self._stream, self._rest = pipe, stream, ""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1 if self._stream == "out" else 2

    def write(self, text: str) -> int:
        *lines, rest = (self._rest + text).split("\n")
        self._rest = rest[-100_000:]
        for line in lines:
            self._pipe.send(self._stream, errors.redact(line) if self._stream == "err" else line)
        return len(text)


class _Orders(threading.Thread):
    """Reads the supervisor's orders on a thread, so that the daemon's death is seen even while the sink hangs."""

    def __init__(self, source: BinaryIO, orphan_seconds: float) -> None:
        super().__init__(daemon=True)
        self.arrived = threading.Event()
        self.finish = False
        self._source, self._orphan_seconds = source, orphan_seconds

    def run(self) -> None:
        for line in self._source:
            self.finish |= line == b'"finish"\n'
            self.arrived.set()
        self.finish = True
        self.arrived.set()
        time.sleep(self._orphan_seconds)
        _leave()


def _leave() -> NoReturn:
    """End this process and whatever the sink started. A sink's threads and exit hooks could hold it for ever."""
    if os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


def main() -> None:
    # A preempted job's SIGTERM reaches every process. The daemon says when there is no more to write.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        os.nice(5)
    # Move the pipes to private descriptors, where a sink can neither prompt on them nor garble them.
    source, pipe = open(os.dup(0), "rb"), _Pipe(os.dup(1))  # noqa: SIM115
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    sys.stdout, sys.stderr = _Printed(pipe, "out"), _Printed(pipe, "err")
    base.on_trouble = lambda text: pipe.send("trouble", text)
    atexit.register(_leave)  # The first hook runs last: after the sink's own, which remove temporary files.
    try:
        hello = json.loads(source.readline())
        orders = _Orders(source, hello["orphan_seconds"])
        orders.start()

        def report(offset: int) -> None:
            pipe.send("progress", [offset, feeder.failed])

        orders.arrived.wait()
        feeder = SinkFeeder(Path(sys.argv[2]), sys.argv[1], hello["options"], report, wait=True)
        garbage.collect_rarely()
        while True:
            orders.arrived.wait()
            orders.arrived.clear()
            finish = orders.finish  # read first, so that whatever was written before the order is delivered
            feeder.catch_up()
            if finish:
                break
            pipe.send("idle", feeder.cursor.offset)
        report(feeder.cursor.offset)
        feeder.close()
        pipe.send("done")
    except BaseException as error:
        pipe.send("error", errors.describe(error))
        _leave()
    limit = threading.Timer(TIMEOUTS.exporter_exit, _leave)
    limit.daemon = True
    limit.start()
