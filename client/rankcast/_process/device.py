"""Every call that rankcast makes on an accelerator. Only `fetch` and `wait` wait for it.

torch is never imported here: a value can only be on a device if the caller has imported it.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any


class Capturing(Exception):
    """The device is recording a graph. A wait would spoil that, and a copy would be repeated by each replay."""


def _backend() -> Any:
    """Such as `torch.cuda`, `torch.xpu` or `torch.mps`, as torch was built. Asking opens no context."""
    torch = sys.modules["torch"]
    with contextlib.suppress(AttributeError, RuntimeError):  # no accelerator, or a torch before 2.6
        return getattr(torch, torch.accelerator.current_accelerator().type)
    return torch.cuda


@functools.cache
def test_of_use() -> Callable[[], bool]:
    """A quick test of whether any tensor may be on a device yet."""
    return getattr(_backend(), "is_initialized", lambda: True)


def refuse_capture(tensor: Any) -> None:
    """Raises `Capturing`."""
    backend = getattr(sys.modules["torch"], tensor.device.type, None)
    if getattr(backend, "is_current_stream_capturing", bool)():
        raise Capturing


def random_states(indexes: Iterable[int]) -> list[Callable[[], None]]:
    """For the current device and those of these indexes, a call that puts its random state back as it is now."""
    backend = _backend()
    # Asking for the state of a GPU that is not in use would create a context on it. MPS has one device, and no context.
    if not hasattr(backend, "get_rng_state") or not getattr(backend, "is_initialized", backend.is_available)():
        return []
    indexes = {getattr(backend, "current_device", int)(), *indexes}
    return [functools.partial(backend.set_rng_state, backend.get_rng_state(index), index) for index in indexes]


def joined(groups: Sequence[Sequence[Any]]) -> Any:
    """One tensor with the bytes of all of these in order. Each group has one dtype, and all are on one device."""
    torch = sys.modules["torch"]
    if len(groups) == len(groups[0]) == 1:
        return groups[0][0].detach()
    with torch.no_grad():
        rows = [
            torch.cat([tensor.reshape(-1) for tensor in group]) if any(it.ndim for it in group) else torch.stack(group)
            for group in groups
        ]
        return rows[0] if len(rows) == 1 else torch.cat([row.view(torch.uint8) for row in rows])


def fetch(tensor: Any) -> Any:
    """Its bytes as a numpy array, by a plain copy."""
    torch = sys.modules["torch"]
    host = torch.empty(tensor.numel() * tensor.element_size(), dtype=torch.uint8, device="cpu")
    host.view(tensor.dtype).view(tensor.shape).copy_(tensor.detach())
    return host.numpy()


def pin(size: int) -> Any:
    """Host bytes that a device can write to by itself.

    They are never freed. That is a call on the device, which would abort a forked child or a rank whose GPU has failed.
    """
    torch = sys.modules["torch"]
    with torch.inference_mode(False):
        memory = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    return memory


def counting(beside: Any) -> Any:
    """The bytes 1 to 255, on the device of this tensor."""
    uint8 = sys.modules["torch"].uint8
    return beside.new_ones(255, dtype=uint8).cumsum(0).to(uint8)


def _stream(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    return getattr(torch, "accelerator", torch.cuda).current_stream(tensor.device)


def protect(tensors: Sequence[Any]) -> None:
    """Call before the current stream reads these, which are on one device.

    Otherwise one that another stream made could be freed and written over first.
    """
    stream = _stream(tensors[0])
    for tensor in tensors:
        tensor.record_stream(stream)


def begin_copy(tensor: Any, pinned: Any) -> None:
    """Queue a copy on the current stream, into pinned bytes of the same size."""
    pinned.view(tensor.dtype).view(tensor.shape).copy_(tensor, non_blocking=True)


def wait(tensor: Any) -> None:
    _stream(tensor).synchronize()
