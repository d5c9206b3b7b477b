"""A call's arrays on a device, joined there so that one copy brings them all."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast._encode.arrays import Array
from rankcast._process import device
from rankcast_core.protocol.parcel import STORED

_JOINS = ("cuda", "xpu")


class Bundle:
    """Arrays on one device. The widest dtypes come first, so that each array is aligned."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        groups: dict[str, list[Array]] = {}
        for array in arrays:
            groups.setdefault(array.dtype, []).append(array)
        self._groups = sorted(groups.values(), key=lambda group: -STORED[group[0].dtype].itemsize)
        self.size = sum(array.size for array in arrays)

    def joined(self) -> Any:
        return device.joined([[array.data for array in group] for group in self._groups])

    def move_to(self, content: NDArray[np.uint8]) -> None:
        """Make the arrays views of the host bytes that `joined` is copied to. They let go of their tensors."""
        offset = 0
        for group in self._groups:
            for array in group:
                array.data = np.ndarray(array.shape, STORED[array.dtype], content, offset)
                offset += array.data.nbytes


def by_device(arrays: Sequence[Array]) -> dict[Any, list[Array]]:
    found: dict[Any, list[Array]] = {}
    for array in arrays:
        found.setdefault(array.data.device, []).append(array)
    return found


def bundles(arrays: Sequence[Array], alone_from: float = math.inf) -> list[Bundle]:
    """Of arrays on one device. Joining takes device memory, so those of `alone_from` bytes or more go alone."""
    small = [array for array in arrays if array.size < alone_from]
    return [Bundle(group) for group in (small, *([array] for array in arrays if array.size >= alone_from)) if group]


def fetch(arrays: Sequence[Array]) -> None:
    """Bring them to the host, with one wait for each GPU."""
    for where, group in by_device(arrays).items():
        try:
            pieces = [(it, it.joined()) for it in bundles(group, math.inf if where.type in _JOINS else 0)]
        except RuntimeError:  # no memory to join them in
            pieces = [(it, it.joined()) for it in bundles(group, 0)]
        for bundle, tensor in pieces:
            bundle.move_to(device.fetch(tensor))
