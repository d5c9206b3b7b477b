"""A process's stream of records: its ring, its sender, and their life across fork, pickling and exit."""

from __future__ import annotations

import atexit
import contextlib
import os
import shlex
import sys
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgpack

from rankcast._process import ending
from rankcast._process.warn import warn
from rankcast._stream.keeper import Keeper
from rankcast._stream.monitor import Monitor
from rankcast._stream.staging import Staging
from rankcast_core import env
from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol.records import FACTS, Identity
from rankcast_core.runfolder.outcomes import FAILED
from rankcast_core.spool.folders import Spool
from rankcast_core.spool.ring_reader import DROPPED, HEAD, OUTCOME, OUTCOMES, REJECTED, STAGED, VERSION
from rankcast_core.spool.ring_writer import ParcelSource, RingWriter
from rankcast_core.timeouts import TIMEOUTS
from rankcast_core.transport.autostart import SelfStarted
from rankcast_core.transport.discovery import GivenAddress, Locator

if TYPE_CHECKING:
    from rankcast._stream.sender import Sender

_CHILD_RING_BYTES = 8 << 20
_RECENT_LOG_BYTES = 256 << 10
_PRECEDES = "_rankcast_precedes"

_streams: weakref.WeakSet[Stream] = weakref.WeakSet()
_unfinished: set[Stream] = set()


@dataclass(frozen=True)
class Stats:
    """Counts of this process's log calls."""

    accepted: int = 0
    dropped: int = 0
    """Lost because the ring and the overflow were both full, or the run was closed."""
    rejected: int = 0
    """Refused as bad data."""
    pending: int = 0
    """Accepted, and not yet known to be in every sink."""


class Stream:
    """`init` opens a rank's main stream. A forked or unpickled copy opens a child stream at its first record."""

    def __init__(self, spool: Spool, identity: Identity, buffer_bytes: int | None, overflow_bytes: int) -> None:
        self._spool, self.identity = spool, identity
        self._buffer_bytes, self._overflow_bytes = buffer_bytes, overflow_bytes
        self.closed = False
        self._reset()
        _streams.add(self)

    def _reset(self) -> None:
        self.append: Callable[..., int] = self._open_and_append
        """As `RingWriter.append`."""
        self._ring: RingWriter | None = None
        self._sender: Sender | None = None
        self._monitor: Monitor | None = None
        self._lock = threading.RLock()
        self._opened = False
        self.setback: dict[str, Any] | None = None
        """How training last stopped, if badly, as from `ending.describe`. It stands if no error ends the rank."""
        self.staging = Staging(self, self._buffer_bytes) if env.CUDA_ASYNC.flag() else None
        self._keeper: Keeper | None = None
        self._no_ring: OSError | None = None
        self._counts = {DROPPED: 0, REJECTED: 0}

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self._spool, self.identity, self._buffer_bytes, self._overflow_bytes), {"closed": self.closed}

    def open(self) -> None:
        """Make the ring and start the sender. With no room for a ring anywhere, every record is dropped."""
        from rankcast._stream.probe import Probe
        from rankcast._stream.sender import Sender  # not at the top, because pyzmq is slow to import

        self._opened = True
        identity = self.identity
        locator: Locator = (
            GivenAddress(identity.address) if identity.address else SelfStarted(self._spool, Path(identity.run))
        )
        try:
            ring = RingWriter(self._spool, identity, self._buffer_bytes, self._overflow_bytes)
        except OSError as error:
            self._no_ring = error
            return
        if identity.owner == identity.stream:  # not for a child, which opens inside a log call and must not wait
            # Start the daemon now, so that it outlives a rank that is killed at once. The sender reports any trouble.
            with contextlib.suppress(OSError, ValueError):
                locator.locate()
            self._watch_the_ending()
        for counter, count in self._counts.items():
            ring.counters[counter] = count
        is_probed = identity.diagnose and identity.owner == identity.stream
        probe = Probe(self._spool, ring, self._tell_now) if is_probed else None
        self._ring, self._sender = ring, Sender(self._spool, ring, locator, probe)
        if probe:
            probe.start()
        self.append = ring.append
        _unfinished.difference_update([other for other in list(_unfinished) if other._is_finished()])
        _unfinished.add(self)

    def _watch_the_ending(self) -> None:
        # Training may run inside an `except` block, and that is no failure. To keep the exception would keep its
        # frames.
        if (handled := sys.exc_info()[1]) is not None:
            vars(handled)[_PRECEDES] = self.identity.stream
        ending.watch_exit()
        ending.watch_spawn()
        if (process := sys.modules.get("multiprocessing.process")) and process.parent_process():
            from multiprocessing import util

            # A rank that multiprocessing has forked runs no exit hooks but these.
            util.Finalize(None, _close_all, exitpriority=-100)

    def _note_ending(self, error: BaseException | None) -> None:
        """Tell the daemon if this rank is closing because of `error`, or after a setback."""
        ring, identity = self._ring, self.identity
        if ring and not self.closed and identity.stream == identity.owner:
            with contextlib.suppress(Exception):  # an exception's own methods may raise
                if (facts := ending.describe(error) or self.setback) and not ring.counters[OUTCOME]:
                    if self._keeper is not None and facts["outcome"] == FAILED:
                        self._await_gpu(2 * TIMEOUTS.gpu_grace)
                        self._keeper.fail()
                    self.tell({"ending": facts})
                    ring.counters[OUTCOME] = OUTCOMES.index(facts["outcome"])

    def watch_system(self) -> None:
        if self._ring is not None and self._sender is not None:
            self._monitor = Monitor(self._ring, self._sender, self.tell)

    def _finish_figures(self, timeout: float) -> None:
        if self._monitor is not None:
            self._monitor.finish(timeout)

    @property
    def has_failed(self) -> bool:
        return self._ring is not None and OUTCOMES[self._ring.counters[OUTCOME]] == FAILED

    def _is_finished(self) -> bool:
        return self._sender is None or self._sender.finished

    def _ensure_open(self) -> RingWriter | None:
        if self._ring is None:
            with self._lock:
                if not self._opened and not self.closed:
                    stream = self.identity.stream[:16] + os.urandom(8).hex()
                    if not all(folder.is_dir() for folder in self._spool.folders):  # unpickled on another host
                        with contextlib.suppress(OSError):
                            self._spool = Spool.find()
                    self.identity = self.identity._replace(
                        stream=stream, overflow_folder=str(self._spool.disk), cohort=_cohort()
                    )
                    self._buffer_bytes = min(self._buffer_bytes or _CHILD_RING_BYTES, _CHILD_RING_BYTES)
                    self.open()
        return self._ring

    def _open_and_append(self, record: bytes, count: int = 1) -> int:
        ring = self._ensure_open()
        return 0 if ring is None else ring.append(record, count)

    def append_parcel(self, fields: tuple[Any, ...], source: ParcelSource) -> int:
        ring = self._ring or self._ensure_open()
        if ring is None or self.closed:
            return 0
        end = ring.append_parcel(fields, source)
        if ring.is_filling and self._sender is not None:
            self._sender.wake()
        return end

    def keeper(self, step: int) -> Keeper | None:
        """It is made at the first `keep`, whose step this is. None if the stream takes no records."""
        if (ring := self._ensure_open()) is None or self.closed:
            return None
        with self._lock:
            if self._keeper is None:
                self._keeper = Keeper(self, step, ring.recent_log(_RECENT_LOG_BYTES))
                self.append = self._keeper.append
        return self._keeper

    def tell(self, facts: dict[str, Any]) -> bool:
        """Say something about this rank to the daemon, and return whether there was room. It is no log call.

        A daemon of version 1 would count it as failed. So a shared one that has not answered yet hears only of an
        ending.
        """
        if self._ring is not None and self._sender is not None:
            reads = self._sender.daemon_reads or (1 if self.identity.address and "ending" not in facts else 2)
            if reads >= 2:
                record = msgpack.packb((FACTS, 0, time.time(), facts), unicode_errors="replace")
                return self._ring.append(record, 0) > 0
        return False

    def _tell_now(self, facts: dict[str, Any]) -> None:
        self.tell(facts)
        self.wake()

    def wake(self) -> None:
        """Have what is in the ring offered at once."""
        if self._sender is not None:
            self._sender.wake()

    def is_read(self, since: int) -> bool:
        """Whether the daemon is known to read records of this version. If so, the ring is marked as having one."""
        ring, sender = self._ring, self._sender
        if ring is None or sender is None or (sender.daemon_reads or 0) < since:
            return False
        if ring.counters[VERSION] < since:
            ring.raise_version(since)
        return True

    def require_version(self, since: int, feature: str) -> None:
        """Call before appending a record of version `since`. Raises `InvalidRecord` if the daemon is too old for it."""
        if since > 1 and (ring := self._ensure_open()) and self._sender is not None:
            if (reads := self._sender.daemon_reads) is not None and reads < since:
                raise InvalidRecord(f"the daemon is too old for {feature}; upgrade rankcast where the daemon runs")
            ring.raise_version(since)

    def count(self, counter: int) -> None:
        ring = self._ensure_open()
        with self._lock:
            self._counts[counter] += 1
        if ring is not None:
            ring.count(counter)

    def note_staged(self, records: int) -> None:
        if self._ring is not None:
            self._ring.counters[STAGED] = records

    def is_taking(self) -> bool:
        return self._ensure_open() is not None and not self.closed

    def why_dropped(self) -> str:
        if self.closed:
            return "the run is closed; log before close(), or call init() again"
        if self._ring is None:
            return f"there is no room for a ring ({self._no_ring}); free some, or set RANKCAST_SPOOL to another folder"
        if self._ring.disk_error is not None:
            return f"the ring is full and so is the disk ({self._ring.disk_error}); free some, or set RANKCAST_STATE"
        return "the ring and the overflow are full; log less, or raise buffer_bytes or overflow_bytes"

    def stats(self) -> Stats:
        accepted = delivered = 0
        if self._ring is not None and self._sender is not None:
            delivered = self._sender.upload.receipt.delivered
            accepted = self._ring.accepted
            if self._sender.upload.receipt.done:
                delivered = accepted
        accepted += self.staging.records if self.staging else 0
        return Stats(accepted, self._counts[DROPPED], self._counts[REJECTED], max(accepted - delivered, 0))

    def _await_gpu(self, timeout: float) -> float:
        """Wait for records that are on their way from a GPU. Returns what is left of the timeout."""
        if not (self.staging and self.staging.holds(None)):
            return timeout
        began = time.monotonic()
        self.staging.settle(timeout / 2)
        return round(timeout - (time.monotonic() - began), 3)

    def flush(self, timeout: float) -> Stats:
        began, timeout = time.monotonic(), self._await_gpu(timeout)
        is_stuck = self.staging is not None and self.staging.has_any_before(began)
        ring, sender = self._ring, self._sender
        if ring is not None and sender is not None:
            accepted, head = ring.accepted, ring.counters[HEAD]
            sender.flushed = accepted

            def is_delivered() -> bool:
                receipt = sender.upload.receipt
                mine = receipt.settled >= head and receipt.delivered >= accepted
                return mine and receipt.launch > 0 and not receipt.children_pending

            if not self._wait(sender, is_delivered, timeout):
                self._warn_of_pending("flush", timeout, sender)
            elif is_stuck:
                warn("flush() gave up on records that the GPU has not delivered. They are pending; look for a hang.")
        return self.stats()

    def close_in_background(self) -> None:
        """Safe in a finaliser. The sender delivers what is left, and exit waits for it."""
        self._note_ending(ending.swallowed())
        if self.staging is not None:
            self.staging.abandon()
        if self._keeper is not None:
            if self.has_failed:  # its last batch may only just have come from the GPU
                self._keeper.fail()
            self._keeper.close()
        self.closed = True
        self._finish_figures(0)
        if self._ring is not None and self._sender is not None:
            self._sender.sweep_asked += 1
            self._ring.close()
            self._sender.wake()

    def close(self, timeout: float) -> Stats:
        error = sys.exc_info()[1]  # as in a `with` block, a `finally` or an `except`
        if error is not None and vars(error).get(_PRECEDES) != self.identity.stream:
            self._note_ending(error)
        elif not threading.main_thread().is_alive():  # from an exit hook that runs before ours
            self._note_ending(ending.uncaught())
        self._finish_figures(0 if self.closed else timeout / 4)
        timeout = self._await_gpu(timeout)
        self.close_in_background()
        sender = self._sender
        if sender is not None and not self._wait(sender, lambda: False, timeout) and sender.stay_for_sinks:
            self._warn_of_pending("close", timeout, sender)
            sender.stay_for_sinks = False
        _unfinished.discard(self)
        return self.stats()

    def _wait(self, sender: Sender, is_over: Callable[[], bool], timeout: float) -> bool:
        """Whether the sender finished, or `is_over` came true, in time."""
        # Polling takes no lock, so it works inside a signal handler, and Ctrl-C ends it.
        began = time.monotonic()
        token = object()
        sender.sweep_asked = asked = sender.sweep_asked + 1
        sender.waiters[token] = began + timeout - min(timeout / 2, 5)
        sender.wake()
        try:
            while not (sender.finished or (sender.swept >= asked and is_over())):
                waited = time.monotonic() - began
                if waited >= timeout:
                    return False
                time.sleep(min(0.001 + waited / 50, 0.05, timeout - waited))
            return True
        finally:
            del sender.waiters[token]

    def _warn_of_pending(self, call: str, timeout: float, sender: Sender) -> None:
        pending, run = self.stats().pending, shlex.quote(self.identity.run)
        state = f"{pending} records are pending" if pending else "the sinks have not finished"
        kept = (
            f"Nothing is lost while {self._spool.memory} lasts (a reboot or the end of a job or container may clear it)"
        )
        if call == "flush":
            cure = "They are kept, and delivery goes on."
        elif self.identity.address:
            cure = f"{kept}: once the daemon is up, run `rankcast drain {run}` on this host."
        else:
            cure = f"{kept}: if the daemon does not finish by itself, run `rankcast drain {run}` on this host."
        reason = sender.trouble or sender.upload.receipt.holdup
        warn(f"{call}() timed out after {timeout:g} s and {state}{f' ({reason})' if reason else ''}. {cure}")


def _cohort() -> int:
    """A DataLoader starts its workers in a row, and multiprocessing numbers the processes that it starts."""
    loading = sys.modules.get("torch.utils.data")
    if (worker := loading and loading.get_worker_info()) is None:
        return 0
    numbers = getattr(sys.modules["multiprocessing"].current_process(), "_identity", ())
    return max(int(numbers[-1] - worker.id), 0) if numbers else 0


def close_earlier(tag: str, rank: int) -> None:
    """Close what an earlier `init` in this process opened for the same run and rank."""
    for stream in list(_unfinished):
        if stream.identity.stream.startswith(tag) and stream.identity.rank == rank:
            stream.close(TIMEOUTS.wait)


def _close_all() -> None:
    error = ending.uncaught() or ending.unwinding()
    failing = error is not None and not isinstance(error, SystemExit)
    deadline = time.monotonic() + (TIMEOUTS.failing_exit if failing else TIMEOUTS.wait)
    streams = list(_unfinished)
    for stream in streams:
        stream._note_ending(error)
        stream._finish_figures((deadline - time.monotonic()) / 4)
        stream._await_gpu(TIMEOUTS.failing_exit)
        stream.close_in_background()
    for stream in streams:
        timeout = round(max(deadline - time.monotonic(), 0.1), 1)
        if stream.identity.stream != stream.identity.owner and stream._sender is not None:
            stream._sender.stay_for_sinks = False  # the parent's close waits for them
            timeout = min(timeout, TIMEOUTS.child_exit)
        stream.close(timeout)


def _forget_in_child() -> None:
    _unfinished.clear()
    ending.forget()
    for stream in list(_streams):
        stream._reset()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_forget_in_child)
