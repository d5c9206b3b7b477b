"""The host memory that a GPU copies records into while training goes on. It is pinned once for the process.

Behind a record's copies the same stream copies a flag. So anyone can see that the record has arrived by reading host
memory, with no call on the device.
"""

import functools
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast._encode.arrays import Array, as_array
from rankcast._process import device
from rankcast._stream import bundles
from rankcast_core.protocol.parcel import ALIGNMENT, STORED, aligned
from rankcast_core.spool import arena

_SMALL_BYTES, _SMALL_ARENA_BYTES = 64 << 10, 8 << 20
"""Small records have a part to themselves, so that scalars keep flowing when pictures have filled theirs."""
_ALONE_FROM = 1 << 20


@dataclass(slots=True)
class Block:
    start: int
    end: int
    flags: memoryview
    """A byte for each device, which is 0 until its copies have arrived."""
    is_released: bool = False

    def has_arrived(self) -> bool:
        return all(self.flags)


class _Arena:
    """A circle of blocks. One is used again once it is released and the GPU has finished with it."""

    def __init__(self, content: NDArray[np.uint8], start: int, end: int) -> None:
        self._content, self._start, self._end = content.data, start, end
        self._blocks: deque[Block] = deque()
        self._lock, self._is_reserving = threading.RLock(), False

    def reserve(self, size: int) -> Block | None:
        with self._lock:
            if self._is_reserving:  # a signal handler has interrupted a log call
                return None
            self._is_reserving = True
            try:
                blocks = self._blocks
                while blocks and blocks[0].is_released and blocks[0].has_arrived():
                    blocks.popleft()
                used = (blocks[0].start, blocks[-1].end) if blocks else None
                if (at := arena.place(size, self._start, self._end, used)) is None:
                    return None
                self._content[at : at + ALIGNMENT] = bytes(ALIGNMENT)
                blocks.append(block := Block(at, at + size, self._content[at:at]))
                return block
            finally:
                self._is_reserving = False


class Pinned:
    def __init__(self, size: int) -> None:
        self._tensor = device.pin(size)
        self._content: NDArray[np.uint8] = self._tensor.numpy()
        self._small = _Arena(self._content, 0, split := min(_SMALL_ARENA_BYTES, aligned(size // 4)))
        self._large = _Arena(self._content, split, size)
        self._ones: dict[Any, Any] = {}
        """On each device, the byte that flags are copied from."""
        self._passed: set[Any] = set()
        self._check_lock = threading.RLock()

    def check(self, tensor: Any) -> None:
        """The first time for a device, wait for it and compare a copy made this way with a plain one. It may raise."""
        if tensor.device in self._passed:
            return
        with self._check_lock:
            counting = device.counting(tensor)
            samples = [counting, tensor.detach()[(0,) * (tensor.ndim - 1)].reshape(-1)[:256]]
            self._ones.setdefault(tensor.device, counting[:1])
            block = self.begin(arrays := list(map(as_array, samples)))
            device.wait(tensor)
            if block is None or not block.has_arrived():
                raise RuntimeError("a copy did not arrive")
            copied, block.is_released = [array.data.tobytes() for array in arrays], True
            if copied != [device.fetch(sample).tobytes() for sample in samples]:
                raise RuntimeError("a copy differs from a plain one")
            self._passed.add(tensor.device)

    def begin(self, arrays: Sequence[Array]) -> Block | None:
        """Start to copy them as they are now, and make them views of the block. None if there is no room."""
        on_host = [array for array in arrays if not array.on_device and array.size]
        groups = bundles.by_device([array for array in arrays if array.on_device])
        plans = {where: bundles.bundles(group, _ALONE_FROM) for where, group in groups.items()}
        sizes = [array.size for array in on_host] + [bundle.size for plan in plans.values() for bundle in plan]
        size = ALIGNMENT + sum(map(aligned, sizes))
        if (block := (self._small if size <= _SMALL_BYTES else self._large).reserve(size)) is None:
            return None
        at = block.start + ALIGNMENT
        try:
            for array in on_host:
                copy: NDArray[Any] = np.ndarray(array.shape, STORED[array.dtype], self._content, at)
                copy[...], array.data, at = array.data, copy, at + aligned(array.size)
            for flag, (where, plan) in enumerate(plans.items(), block.start):
                try:
                    device.protect([array.data for array in groups[where]])
                    for bundle in plan:
                        device.begin_copy(bundle.joined(), self._tensor[at : at + bundle.size])
                        bundle.move_to(self._content[at : at + bundle.size])
                        at += aligned(bundle.size)
                finally:  # also after an error, as earlier copies may be under way
                    device.begin_copy(self._ones[where], self._tensor[flag : flag + 1])
                    block.flags = self._content.data[block.start : flag + 1]
        except BaseException:
            block.is_released = True
            raise
        return block


@functools.cache
def of_size(size: int) -> Pinned:
    return Pinned(size)
