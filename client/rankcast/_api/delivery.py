"""Getting a call's arrays to the host before its record is written: at once, after one wait, or by way of `Staging`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from rankcast._encode.arrays import Array, Payload
from rankcast._process import device
from rankcast._stream import bundles

if TYPE_CHECKING:
    from rankcast._api.recorder import Recorder

Publish = Callable[[], bool]

_MOST_GATHERED_BYTES = 256 << 20


class _Gathered:
    """Calls that share one wait."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.size = recorder, 0
        self.calls: list[tuple[str, list[Array], Publish]] = []

    def add(self, key: str, arrays: list[Array], publish: Publish) -> None:
        self.calls.append((key, arrays, publish))
        self.size += sum(array.size for array in arrays)
        if self.size > _MOST_GATHERED_BYTES:  # to bound memory; the GPU has nothing left to do after the first wait
            self.flush()

    def flush(self) -> None:
        calls, self.calls, self.size = self.calls, [], 0
        waiting = [array for _, arrays, _ in calls for array in arrays]
        for key, _, publish in calls:
            try:
                if waiting:
                    bundles.fetch([array for array in dict.fromkeys(waiting) if array.on_device])
                    waiting = []
                publish()
            except Exception as error:
                self.recorder.reject(key, error)


_gathered: ContextVar[_Gathered | None] = ContextVar("rankcast.gathered", default=None)


@contextlib.contextmanager
def one_wait(recorder: Recorder) -> Iterator[None]:
    """For a call that makes many records. Those that would each wait for a device do so together, at the end."""
    token = _gathered.set(gathered := _Gathered(recorder))
    try:
        yield
    finally:
        _gathered.reset(token)
        gathered.flush()


def deliver(
    recorder: Recorder,
    keys: Sequence[str],
    arrays: list[Array],
    publish: Publish,
    payload: Any = None,
    *,
    is_last: bool = False,
    is_record: bool = True,
) -> bool:
    """Have `publish` called once the arrays are on the host. The keywords are those of `Staging.put`."""
    staging, on_device = recorder.stream.staging, [array for array in arrays if array.on_device]
    is_behind = staging is not None and staging.holds(None if is_last else keys)
    if not (on_device or is_behind):
        return publish()
    if not recorder.stream.is_taking():
        return recorder.drop(keys[0])
    if on_device:
        device.refuse_capture(on_device[0].data)
        if staging is None or not staging.takes(on_device):
            if not is_behind:
                return _after_a_wait(recorder, keys[0], on_device, publish, payload)
            bundles.fetch(on_device)
    if is_record:
        recorder.note_staged(keys)
    return staging.put(keys, arrays, publish, is_last, is_record) or recorder.drop(keys[0], staging.why_full)


def _after_a_wait(recorder: Recorder, key: str, arrays: list[Array], publish: Publish, payload: Any) -> bool:
    if (gathered := _gathered.get()) is not None and gathered.recorder is recorder:
        gathered.add(key, arrays, publish)
        return True
    # A payload's only array on a device is copied straight to its place.
    if arrays[1:] or not (isinstance(payload, Payload) and any(arrays[0] in it for it in payload.arrays.values())):
        bundles.fetch(arrays)
    return publish()
