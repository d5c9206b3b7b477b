"""The thread that samples the system for a rank's main stream. Nothing that goes wrong on it reaches training."""

from __future__ import annotations

import contextlib
import os
import queue
import sys
import threading
import time
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rankcast._process.warn import say
from rankcast_core.spool.ring_reader import ACKED, CLOSED, HEAD
from rankcast_core.spool.ring_writer import RingWriter
from rankcast_core.timeouts import TIMEOUTS

if TYPE_CHECKING:
    from rankcast._stream.sender import Sender
    from rankcast._system.sampler import Sampler

_VERSION = 2
_running: set[Monitor] = set()


class Monitor:
    def __init__(self, ring: RingWriter, sender: Sender, tell: Callable[[dict[str, Any]], object]) -> None:
        self._ring, self._sender, self._tell, self._argv = ring, sender, tell, list(sys.argv)
        self._sampler: Sampler | None = None
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._told_until = 0
        self._is_ending, self._is_fork_safe = False, False
        _running.add(self)
        try:
            threading.Thread(target=self._run, name="rankcast-system", daemon=True).start()
        except RuntimeError:  # there is no room for a thread, or Python is ending
            _running.discard(self)

    def finish(self, timeout: float) -> None:
        """Have the last sample taken. With a timeout of 0 it is safe in a finaliser."""
        self._is_ending = True
        self._wake.put(None)
        _poll(lambda: self not in _running, min(timeout, TIMEOUTS.last_figures))

    def _run(self) -> None:
        try:
            self._watch()
        except Exception as error:
            is_unsupported = isinstance(error, ImportError) and sys.platform != "linux"  # psutil has no build for it
            if self._ring.identity.rank == 0 and not is_unsupported:
                say(f"system figures are not recorded ({error!r}). Training goes on; system=False turns them off")
        finally:
            if self._sampler is not None:
                self._sampler.release_host()
            _running.discard(self)

    def _watch(self) -> None:
        from rankcast._system.sampler import Sampler  # on this thread, because psutil is slow to import

        identity = self._ring.identity
        launch = repr((identity.host, identity.world_size, identity.resume_step, identity.job)).encode()
        seat = f"{identity.stream[:16]}-{zlib.crc32(launch):08x}"
        sampler = self._sampler = Sampler(seat, "." if identity.address else identity.run, self._argv)
        sampler.claim_host()
        self._is_fork_safe, pause = True, TIMEOUTS.first_figures
        while self._rest(pause):
            if self._sender.daemon_reads is None:
                continue
            # One sample at most waits in the ring, however long the daemon is away.
            if self._sender.daemon_reads >= _VERSION and self._ring.counters[ACKED] >= self._told_until:
                self._ring.raise_version(_VERSION)
                self._tell({"system": sampler.sample()})
                self._told_until, self._is_fork_safe = self._ring.counters[HEAD], False
                sampler.claim_host()
                self._is_fork_safe = True
            # On the clock's round times, so that ranks pause together and the sinks are woken once for them all.
            pause = TIMEOUTS.figures * 1.1 - (time.time() + TIMEOUTS.figures * 0.1) % TIMEOUTS.figures
        if identity.address:  # a shared daemon is told nothing until it has said what it reads
            sender = self._sender
            _poll(lambda: sender.daemon_reads or sender.trouble or self._ring.counters[CLOSED], TIMEOUTS.last_figures)
        if not self._ring.counters[CLOSED]:
            self._tell({"system": sampler.sample() | {"last": True}})

    def _rest(self, seconds: float) -> bool:
        """Returns whether to go on."""
        with contextlib.suppress(queue.Empty):
            self._wake.get(timeout=seconds)
        return not self._is_ending


def _poll(is_over: Callable[[], object], timeout: float) -> None:
    """It takes no lock, so it works in a signal handler and in a fork's hook."""
    deadline = time.monotonic() + timeout
    while not is_over() and time.monotonic() < deadline:
        time.sleep(0.001)


def _before_fork() -> None:
    """A child would inherit the locks of a half-done import, and hang at its own. It would also keep git's pipes."""
    _poll(lambda: all(monitor._is_fork_safe for monitor in list(_running)), TIMEOUTS.fork)
    for monitor in list(_running):
        monitor._is_fork_safe = True  # one that hangs, as in a broken driver, holds up only one fork


def _forget_in_child() -> None:
    for monitor in _running:
        if monitor._sampler is not None:
            monitor._sampler.release_host()
    _running.clear()


os.register_at_fork(before=_before_fork, after_in_child=_forget_in_child)
