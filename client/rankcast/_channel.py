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
from typing import Any

from rankcast._cuda import Staging
from rankcast._warnings import warn
from rankcast_core import ring as rings
from rankcast_core.endpoint import GivenAddress, Locator
from rankcast_core.records import Identity
from rankcast_core.ringwriter import RingWriter, Source
from rankcast_core.selfstart import SelfStarted
from rankcast_core.sender import Sender
from rankcast_core.spool import Spool

TIMEOUT_SECONDS = 60.0
FAILING_TIMEOUT_SECONDS = 10.0
"""A rank that is dying of an exception must not keep the launcher from ending the job."""

_CHILD_RING_BYTES = 8 << 20
_CHILD_EXIT_SECONDS = 2.0  # a DataLoader gives its workers five

_channels: weakref.WeakSet[Channel] = weakref.WeakSet()
_unfinished: set[Channel] = set()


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


class Channel:
    def __init__(self, spool: Spool, identity: Identity, buffer_bytes: int | None, overflow_bytes: int) -> None:
        self._spool, self.identity = spool, identity
        self._buffer_bytes, self._overflow_bytes = buffer_bytes, overflow_bytes
        self.closed = False
        self._reset()
        _channels.add(self)

    def _reset(self) -> None:
        self.append: Callable[..., int] = self._open_and_append
        """As `RingWriter.append`."""
        self._ring: RingWriter | None = None
        self._sender: Sender | None = None
        self._lock = threading.RLock()
        self._opened = False
        self.staging = Staging() if os.environ.get("RANKCAST_CUDA_ASYNC") == "1" else None
        self._no_ring: OSError | None = None
        self._counts = {rings.DROPPED: 0, rings.REJECTED: 0}

    def __reduce__(self) -> tuple[Any, ...]:
        return Channel, (self._spool, self.identity, self._buffer_bytes, self._overflow_bytes), {"closed": self.closed}

    def open(self) -> None:
        """Make the ring and start the sender. With no room for a ring anywhere, every record is dropped."""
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
        if identity.owner == identity.stream:  # a child opens inside a log call
            # Start the daemon now, so that it outlives a rank that is killed at once. The sender reports any trouble.
            with contextlib.suppress(OSError, ValueError):
                locator.locate()
        for counter, count in self._counts.items():
            ring.counters[counter] = count
        self._ring, self._sender = ring, Sender(self._spool, ring, locator)
        self.append = ring.append
        _unfinished.difference_update([other for other in list(_unfinished) if other._is_finished()])
        _unfinished.add(self)

    def _is_finished(self) -> bool:
        return self._sender is None or self._sender.finished

    def _ensure_open(self) -> RingWriter | None:
        """In a forked or spawned child, the first record opens a small stream under the same rank."""
        if self._ring is None:
            with self._lock:
                if not self._opened and not self.closed:
                    stream = self.identity.stream[:16] + os.urandom(8).hex()
                    if not all(folder.is_dir() for folder in self._spool.folders):  # unpickled on another host
                        with contextlib.suppress(OSError):
                            self._spool = Spool.find()
                    self.identity = self.identity._replace(stream=stream, overflow_folder=str(self._spool.disk))
                    self._buffer_bytes = min(self._buffer_bytes or _CHILD_RING_BYTES, _CHILD_RING_BYTES)
                    self.open()
        return self._ring

    def _open_and_append(self, record: bytes, count: int = 1) -> int:
        ring = self._ensure_open()
        return 0 if ring is None else ring.append(record, count)

    def append_parcel(self, fields: tuple[Any, ...], source: Source) -> int:
        ring = self._ring or self._ensure_open()
        if ring is None or self.closed:
            return 0
        end = ring.append_parcel(fields, source)
        if ring.is_filling and self._sender is not None:
            self._sender.wake()
        return end

    def count(self, counter: int) -> None:
        ring = self._ensure_open()
        with self._lock:
            self._counts[counter] += 1
        if ring is not None:
            ring.count(counter)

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
            delivered = self._sender.courier.receipt.delivered
            accepted = self._ring.accepted
            if self._sender.courier.receipt.done:
                delivered = accepted
        accepted += len(self.staging or ())
        return Stats(accepted, self._counts[rings.DROPPED], self._counts[rings.REJECTED], max(accepted - delivered, 0))

    def _settle(self, timeout: float) -> float:
        """Wait for records that are on their way from a GPU. Returns what is left of the timeout."""
        if not self.staging:
            return timeout
        began = time.monotonic()
        self.staging.settle(timeout / 2)
        return round(timeout - (time.monotonic() - began), 3)

    def flush(self, timeout: float) -> Stats:
        timeout = self._settle(timeout)
        ring, sender = self._ring, self._sender
        if ring is not None and sender is not None:
            accepted, head = ring.accepted, ring.counters[rings.HEAD]
            sender.flushed = accepted

            def is_delivered() -> bool:
                receipt = sender.courier.receipt
                mine = receipt.settled >= head and receipt.delivered >= accepted
                return mine and receipt.launch > 0 and not receipt.children_pending

            if not self._wait(sender, is_delivered, timeout):
                self._warn_of_pending("flush", timeout, sender)
        return self.stats()

    def close_in_background(self) -> None:
        """Safe in a finaliser. The sender delivers what is left, and exit waits for it."""
        self.closed = True
        if self._ring is not None and self._sender is not None:
            self._sender.sweep_asked += 1
            self._ring.close()
            self._sender.wake()

    def close(self, timeout: float) -> Stats:
        timeout = self._settle(timeout)
        self.close_in_background()
        sender = self._sender
        if sender is not None and not self._wait(sender, lambda: False, timeout) and sender.stay_for_sinks:
            self._warn_of_pending("close", timeout, sender)
            sender.stay_for_sinks = False
        _unfinished.discard(self)
        return self.stats()

    def _wait(self, sender: Sender, is_over: Callable[[], bool], timeout: float) -> bool:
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
        if call == "flush":
            cure = "They are kept, and delivery goes on."
        elif self.identity.address:
            cure = f"Nothing is lost: once the daemon is up, run `rankcast drain {run}` on this host."
        else:
            cure = f"Nothing is lost: if the daemon does not finish by itself, run `rankcast drain {run}` on this host."
        reason = sender.trouble or sender.courier.receipt.holdup
        warn(f"{call}() timed out after {timeout:g} s and {state}{f' ({reason})' if reason else ''}. {cure}")


def close_earlier(tag: str, rank: int) -> None:
    for channel in list(_unfinished):
        if channel.identity.stream.startswith(tag) and channel.identity.rank == rank:
            channel.close(TIMEOUT_SECONDS)


def _close_all() -> None:
    failing = getattr(sys, "last_value", None) is not None and not hasattr(sys, "ps1")
    deadline = time.monotonic() + (FAILING_TIMEOUT_SECONDS if failing else TIMEOUT_SECONDS)
    channels = list(_unfinished)
    for channel in channels:
        channel._settle(FAILING_TIMEOUT_SECONDS)
        channel.close_in_background()
    for channel in channels:
        timeout = round(max(deadline - time.monotonic(), 0.1), 1)
        if channel.identity.stream != channel.identity.owner and channel._sender is not None:
            channel._sender.stay_for_sinks = False  # the parent's close waits for them
            timeout = min(timeout, _CHILD_EXIT_SECONDS)
        channel.close(timeout)


def _forget_in_child() -> None:
    _unfinished.clear()
    for channel in list(_channels):
        channel._reset()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_forget_in_child)
