"""Logging CUDA tensors without waiting for the GPU. Off unless `RANKCAST_CUDA_ASYNC=1`.

A call queues a copy into pinned memory on the tensor's current stream, and records an event behind it. A thread
publishes the record once that event has passed. Until then the record does not survive a kill.
`begin_copy` is the only code here that touches CUDA.
"""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rankcast._arrays import Array, Cargo, as_array

_POLL_SECONDS = 0.02
_IDLE_SECONDS = 5.0
_MOST_BYTES = 256 << 20
_RECORD_BYTES = 4096


def is_cuda(value: Any) -> bool:
    return getattr(value, "is_cuda", False) is True


def begin_copy(tensors: Sequence[Any]) -> tuple[list[Any], Callable[[], bool]]:
    """Host tensors that will hold these values as they are now, and a test of whether they do yet."""
    torch = sys.modules["torch"]
    pinned = partial(torch.empty, device="cpu", pin_memory=True)
    copies = [pinned(t.shape, dtype=t.dtype).copy_(t, non_blocking=True) for t in tensors]
    events = [torch.cuda.current_stream(device).record_event() for device in {t.device for t in tensors}]
    return copies, lambda: all(event.query() for event in events)


class Staging:
    """Records on their way from a GPU, in the order of their calls. Others queue behind them, to keep that order."""

    def __init__(self) -> None:
        self._queue: deque[tuple[Callable[[], bool], Callable[[], object], Callable[[], object], int]] = deque()
        self._lock = threading.RLock()
        self._bytes = 0
        self._has_thread = False

    def __len__(self) -> int:
        return len(self._queue)

    def scalars(
        self, values: dict[str, Any], publish: Callable[[dict[str, float]], object], lose: Callable[[], object]
    ) -> bool:
        """Queue the values and return True, or return False if they can be published at once."""
        names = [name for name, value in values.items() if is_cuda(value)]
        if not names and not self._queue:
            return False
        copies, is_ready = begin_copy([values[name] for name in names]) if names else ([], lambda: True)
        held = values | dict(zip(names, copies, strict=True))
        self._put(is_ready, lambda: publish({name: float(value) for name, value in held.items()}), lose, 0)
        return True

    def parcel(self, cargo: Cargo, size: int, publish: Callable[[Cargo], object], lose: Callable[[], object]) -> bool:
        """As `scalars`."""
        options, arrays = cargo
        tensors = [array.data for group in arrays.values() for array in group if is_cuda(array.data)]
        if not tensors and not self._queue:
            return False
        copies, is_ready = begin_copy(tensors) if tensors else ([], lambda: True)
        coming = iter(copies)
        held = {
            name: [as_array(next(coming)) if is_cuda(array.data) else _snapshot(array) for array in group]
            for name, group in arrays.items()
        }
        self._put(is_ready, lambda: publish((options, held)), lose, size)
        return True

    def _put(
        self, is_ready: Callable[[], bool], publish: Callable[[], object], lose: Callable[[], object], size: int
    ) -> None:
        # Past the limit on pinned memory, the call waits for the GPU as a plain copy would.
        while self._queue and self._bytes + size > _MOST_BYTES:
            time.sleep(0.001)
        with self._lock:
            self._bytes += size + _RECORD_BYTES
            self._queue.append((is_ready, publish, lose, size + _RECORD_BYTES))
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._run, name="rankcast-cuda", daemon=True).start()

    def _run(self) -> None:
        busy_at = time.monotonic()
        while True:
            time.sleep(_POLL_SECONDS)
            with self._lock:
                if self._queue:
                    busy_at = time.monotonic()
                elif time.monotonic() - busy_at > _IDLE_SECONDS:
                    self._has_thread = False
                    return
            while self._queue and self._publish_oldest():
                with self._lock:
                    self._bytes -= self._queue.popleft()[3]

    def _publish_oldest(self) -> bool:
        is_ready, publish, lose, _ = self._queue[0]
        try:
            if not is_ready():
                return False
            publish()
        except Exception:  # after a CUDA error every event fails, and the job hears of that by itself
            lose()
        return True

    def settle(self, timeout: float) -> None:
        """Wait until the queue is empty."""
        deadline = time.monotonic() + timeout
        while self._queue and time.monotonic() < deadline:
            time.sleep(0.001)


def _snapshot(array: Array) -> Array:
    return as_array(array.data.cpu()) if array.on_device else Array(array.data.copy(), array.dtype)
