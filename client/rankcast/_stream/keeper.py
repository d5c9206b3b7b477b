"""The batches that `keep` holds in this process, and when they go into its stream.

The daemon hears of a NaN too late for the rank to still have its batch. So from the first `keep` on, the stream's
records pass through `Keeper.append`, and a run that keeps nothing pays nothing.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from rankcast._encode.arrays import ParcelLayout, Payload
from rankcast._process.warn import Once
from rankcast._stream.judge import Cause, Judge
from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol import records
from rankcast_core.protocol.records import Trouble
from rankcast_core.spool.ring_reader import DROPPED

if TYPE_CHECKING:
    from rankcast._stream.stream import Stream

_LEAST_BYTES = 4096


@dataclass(slots=True)
class _Batch:
    """A `ParcelSource`: its parcel is the first `size` bytes of `buffer`."""

    key: str
    step: int
    number: int
    buffer: NDArray[np.uint8]
    size: int
    sent_for: int = len(Trouble)

    def copy_into(self, target: memoryview) -> None:
        np.frombuffer(target, np.uint8)[:] = self.buffer[: self.size]

    def pieces(self) -> Iterator[Any]:
        yield self.buffer[: self.size]


@dataclass(slots=True)
class _Incident:
    """A cause, while batches of its step may still come."""

    cause: Cause
    is_counted: bool = False
    late: Counter[str] = field(default_factory=Counter)


class Keeper:
    def __init__(self, stream: Stream, step: int, earlier: bytes) -> None:
        """`earlier` is the end of the stream's log, in which the loss of this first `step` may be."""
        self._stream, self._append = stream, stream.append
        self._lock = threading.RLock()
        self._judge, self._once = Judge(), Once()
        self._held: dict[str, deque[_Batch]] = {}
        self._bytes = 0
        self._numbers = itertools.count()
        self._incidents: dict[Trouble, _Incident] = {}
        self._counts: Counter[Trouble | tuple[Trouble, str]] = Counter()
        unpacker = msgpack.Unpacker()
        unpacker.feed(earlier)
        with contextlib.suppress(Exception):  # another thread's records may have overtaken the read
            for record in unpacker:
                if record[1] == step:
                    self._look_at(record)

    def append(self, record: bytes, count: int = 1) -> int:
        """Stands in for the stream's. Batches go first, so that the daemon knows of them when it raises its alert."""
        if count:
            self._look_at(msgpack.unpackb(record))
        return self._append(record, count)

    def _look_at(self, record: list[Any]) -> None:
        with self._lock:
            causes = self._judge.causes(record)
        if causes:
            if self._stream.staging is not None:
                self._stream.staging.poll()  # `loss.item()` can be ahead of batches that have come from the GPU
            with self._lock:
                any(map(self._begin, causes))

    def hold(self, key: str, payload: Payload, step: int, last: int) -> None:
        """Raises `InvalidRecord` past the limit on memory."""
        source = ParcelLayout(payload)
        with self._lock:
            buffer = self._make_room(key, max(source.size, _LEAST_BYTES), last)
            source.copy_into(buffer.data)
            self._held.setdefault(key, deque()).append(
                batch := _Batch(key, step, next(self._numbers), buffer, source.size)
            )
            self._bytes += len(buffer)
            for _, incident in sorted(self._incidents.items()):
                if incident.cause.step == step and incident.late[key] < last:
                    incident.late[key] += 1
                    self._store(batch, incident)

    def _make_room(self, key: str, size: int, last: int) -> NDArray[np.uint8]:
        """Let go of the key's oldest batches. Returns a buffer, which is one of theirs if that suits."""
        held = self._held.get(key, deque())
        others = self._bytes - sum(len(batch.buffer) for batch in held)
        if others + last * size > limits.KEPT_BYTES:
            raise InvalidRecord(
                f"{last} such batches take {last * size / 2**20:,.0f} MiB and other keys {others / 2**20:,.0f} MiB, "
                f"past the limit of {limits.KEPT_BYTES >> 20:,} MiB that a rank keeps; keep a part of it, or lower last"
            )
        spare = None
        while len(held) >= last or self._bytes + size > limits.KEPT_BYTES:
            spare = held.popleft().buffer
            self._bytes -= len(spare)
        return spare if spare is not None and size <= len(spare) <= 2 * size else np.empty(size, np.uint8)

    def _begin(self, cause: Cause) -> bool:
        """Store what is held, unless the cause is past a limit. Each kind of trouble has a limit of its own."""
        trouble, key, _ = cause
        if self._counts[trouble] >= limits.KEPT_CAUSES or self._counts[trouble, key] >= limits.KEPT_CAUSES // 2:
            if trouble is not Trouble.GRADIENT:  # a loss scaler overflows all the time
                text = f"{key!r:.80} has gone wrong again at step {cause.step}, and its batches are no longer stored"
                self._once.warn("", trouble.name, f"rank {self._stream.identity.rank}: {text}: the first few were.")
            return False
        self._incidents[trouble] = incident = _Incident(cause)
        for batch in [batch for held in self._held.values() for batch in held]:
            self._store(batch, incident)
        return True

    def _store(self, batch: _Batch, incident: _Incident) -> None:
        """A batch is sent again for a graver trouble, since the daemon may have had no room for the lesser one."""
        trouble, key, step = incident.cause
        if batch.sent_for <= trouble:
            return
        if not incident.is_counted:
            incident.is_counted = True
            self._counts.update([trouble, (trouble, key)])
        fields = records.KEPT, batch.step, time.time(), batch.key, batch.number, int(trouble), step
        if self._stream.append_parcel(fields, batch):
            batch.sent_for = trouble
        else:
            self._stream.count(DROPPED)
            why = self._stream.why_dropped()
            self._once.warn("", why, f"the batch {batch.key!r:.80} of step {batch.step} could not be stored: {why}.")

    def fail(self) -> None:
        with self._lock:
            if steps := [held[-1].step for held in self._held.values() if held]:
                self._begin(Cause(Trouble.FAILURE, "", max(steps)))

    def close(self) -> None:
        with self._lock:
            self._held, self._bytes = {}, 0
