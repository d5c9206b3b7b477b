"""Logging CUDA tensors without waiting for the GPU. Off unless `RANKCAST_CUDA_ASYNC=1`.

A call queues its copies into pinned memory, and a thread publishes the record once they have arrived. That thread makes
no call on the device, and holds none of its tensors. Until then the record does not survive a kill, so the ring has a
count of such records, which whoever delivers it adds to the dropped ones.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rankcast._encode.arrays import Array
from rankcast._process.warn import Once, say, warn
from rankcast._stream import bundles, pinned
from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.spool.ring_reader import DROPPED, REJECTED
from rankcast_core.timeouts import TIMEOUTS

if TYPE_CHECKING:
    from rankcast._stream.stream import Stream


@dataclass(slots=True, eq=False)
class _Entry:
    key: str
    block: pinned.Block
    publish: Callable[[], object] | None
    """None once it is over."""
    after: Collection[_Entry] | None
    """The entries that must go first, or None for all earlier ones."""
    is_record: bool
    began: float = field(default_factory=time.monotonic)

    def may_overtake(self) -> bool:
        return self.after is not None and not any(entry.publish for entry in self.after)


class Staging:
    """One stream's calls that are on their way. Those of one key keep their order, and hold up no other key."""

    def __init__(self, stream: Stream, buffer_bytes: int | None) -> None:
        self._stream, self._size = stream, max(limits.PINNED_BYTES, buffer_bytes or 0)
        self.records = 0
        """How many of the entries are records. The others are batches on their way to being kept."""
        self._pinned: pinned.Pinned | None = None
        self._entries: list[_Entry] = []
        self._newest: dict[str, _Entry] = {}
        self._lock, self._poll_lock, self._once = threading.RLock(), threading.RLock(), Once()
        self._has_thread = self._is_polling = self._is_off = self._has_told = False

    def holds(self, keys: Collection[str] | None) -> bool:
        """Whether a call with these keys must queue behind another. None asks about any."""
        return bool(self._entries) if keys is None else bool(self._entries and self._ahead(keys))

    def _ahead(self, keys: Collection[str]) -> list[_Entry]:
        return [entry for entry in set(map(self._newest.get, keys)) if entry and entry.publish]

    def takes(self, arrays: Sequence[Array]) -> bool:
        """Whether these arrays on devices can be copied without waiting. The first on each device is a trial."""
        groups = bundles.by_device(arrays)
        if self._is_off or any(where.type != "cuda" for where in groups):
            return False
        try:
            self._pinned = self._pinned or pinned.of_size(self._size)
            for array, *_ in groups.values():
                self._pinned.check(array.data)
        except Exception as error:
            self._is_off = True
            warn(f"copying from the GPU without waiting does not work here ({error!r:.200}), so calls wait for it.")
        return not self._is_off

    def put(
        self,
        keys: Sequence[str],
        arrays: Sequence[Array],
        publish: Callable[[], object],
        is_last: bool,
        is_record: bool,
    ) -> bool:
        """Call `publish` once the arrays are on the host, with `is_last` after every earlier call. False if full."""
        assert self._pinned is not None
        if len(self._entries) >= limits.STAGED_CALLS or (block := self._pinned.begin(arrays)) is None:
            return False
        with self._lock:
            entry = _Entry(keys[0], block, publish, None if is_last else self._ahead(keys), is_record)
            self._entries.append(entry)
            if is_record:
                self._newest.update(dict.fromkeys(keys, entry))
                self._count(1)
            if not self._has_thread:
                with contextlib.suppress(RuntimeError):  # at exit, when `settle` does its work
                    threading.Thread(target=self._run, name="rankcast-cuda", daemon=True).start()
                    self._has_thread = True
        if self._stream.closed:  # by another thread, just now
            self.abandon()
        return True

    @property
    def why_full(self) -> str:
        return (
            f"it does not fit the {self._size >> 20} MiB and {limits.STAGED_CALLS:,} calls that may be on their way "
            "from the GPU; unless the GPU is stuck, log less or raise buffer_bytes"
        )

    def _count(self, more: int) -> None:
        with self._lock:
            self.records += more
            self._stream.note_staged(self.records)

    def _run(self) -> None:
        busy_at, spent = time.monotonic(), 0.0
        while True:
            time.sleep(TIMEOUTS.gpu_poll + min(20 * spent, TIMEOUTS.heartbeat))
            began = time.thread_time()
            # The longer a fruitless poll takes, as with a long queue that is stuck, the longer the next sleep.
            spent = 0 if self.poll() else time.thread_time() - began
            with self._lock:
                if oldest := self._entries[:1]:
                    busy_at = time.monotonic()
                elif time.monotonic() - busy_at > TIMEOUTS.gpu_idle:
                    self._has_thread = False
                    return
            if oldest and not self._has_told and busy_at - oldest[0].began > TIMEOUTS.gpu_stuck:
                self._has_told = True
                say(
                    f"rank {self._stream.identity.rank}: the GPU has not delivered {oldest[0].key!r:.80} in "
                    f"{TIMEOUTS.gpu_stuck:g} s. {self.records} records wait, and are dropped if the rank ends first"
                )

    def poll(self, *, gives_up: bool = False) -> bool:
        """Publish what has arrived. Returns whether anything had. With `gives_up`, the rest is dropped."""
        # With a timeout, since a signal handler may have interrupted a call that the thread is waiting for.
        if not self._poll_lock.acquire(timeout=TIMEOUTS.heartbeat):
            return False
        try:
            return not self._is_polling and self._sweep(gives_up)
        finally:
            self._poll_lock.release()

    def _sweep(self, gives_up: bool) -> bool:
        self._is_polling = True
        try:
            entries, is_first = self._entries[:], True
            # From the newest back, so that no copy is seen to have overtaken an earlier one of its stream.
            arrived = [entry.block.has_arrived() for entry in reversed(entries)]
            for entry, has_arrived in zip(entries, reversed(arrived), strict=True):
                if gives_up or (has_arrived and (is_first or entry.may_overtake())):
                    self._end(entry, has_arrived)
                else:
                    is_first = False
        finally:
            with self._lock:
                self._entries, self._is_polling = [entry for entry in self._entries if entry.publish], False
        return not all(entry.publish for entry in entries)

    def _end(self, entry: _Entry, has_arrived: bool) -> None:
        try:
            if has_arrived and entry.publish:
                entry.publish()
            elif entry.is_record or self._stream.has_failed:
                self._lose(DROPPED, entry, "the GPU had not delivered it when the run closed; look for a hang")
        except Exception as error:
            self._lose(REJECTED, entry, str(error) if isinstance(error, InvalidRecord) else f"{error!r:.300}")
        entry.block.is_released, entry.after = True, ()
        self._count(-entry.is_record)
        entry.publish = None

    def _lose(self, counter: int, entry: _Entry, cause: str) -> None:
        self._stream.count(counter)
        self._once.warn(entry.key if counter == REJECTED else "", cause, f"{entry.key!r:.80} was not logged: {cause}.")

    def has_any_before(self, moment: float) -> bool:
        return any(entry.began <= moment for entry in self._entries[:1])

    def settle(self, timeout: float) -> None:
        """Wait for the calls made so far."""
        began = time.monotonic()
        while self.has_any_before(began) and time.monotonic() < began + timeout:
            if not self.poll():
                time.sleep(0.001)

    def abandon(self) -> None:
        self.poll(gives_up=True)
