"""The thread that samples where training is, for the daemon to compare between ranks."""

import contextlib
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from rankcast._process import stacks
from rankcast._stream.neighbours import Neighbours
from rankcast_core.io import processes
from rankcast_core.protocol import pulse
from rankcast_core.protocol.pulse import WORK, Place
from rankcast_core.spool.folders import Spool
from rankcast_core.spool.ring_reader import CLOSED, Ring
from rankcast_core.timeouts import TIMEOUTS


class Probe:
    """It follows the thread that made it, or the main thread once that has ended."""

    def __init__(self, spool: Spool, ring: Ring, tell: Callable[[dict[str, Any]], None]) -> None:
        self._spool, self._ring, self._tell = spool, ring, tell
        self._thread = threading.current_thread()
        self._samples: deque[tuple[float, Place]] = deque(maxlen=pulse.MOST_SAMPLES - 1)
        self._pulse_at = 0.0

    def start(self) -> None:
        """One rank has nobody to be compared with. The one sample that each pulse takes is enough for it."""
        if self._ring.identity.world_size > 1:
            threading.Thread(target=self._run, name="rankcast-probe", daemon=True).start()

    def take_pulse(self) -> list[Any]:
        """What it has seen since the last one, or nothing if that was a moment ago."""
        if time.monotonic() < self._pulse_at or self._ring.counters[CLOSED]:
            return []
        self._pulse_at = time.monotonic() + TIMEOUTS.pulse
        samples = [self._samples.popleft() for _ in range(len(self._samples))]
        with contextlib.suppress(Exception):  # no odd frame may hold up records
            frames = self._frames(is_whole=True)
            return pulse.pack([*samples, (time.time(), self._place(frames))], stacks.text_of(frames))
        return []

    def _frames(self, *, is_whole: bool) -> stacks.Frames:
        own = stacks.frames_of(self._thread.ident or 0, is_whole=is_whole)
        return own or stacks.frames_of(threading.main_thread().ident or 0, is_whole=is_whole)

    def _place(self, frames: stacks.Frames) -> Place:
        place = stacks.place_of(frames)
        # On the CPU, one call both computes the gradients and waits for the other ranks'.
        is_computing = place.call == stacks.BACKWARD and processes.is_computing(self._thread.native_id or 0)
        return place._replace(activity=WORK, call="torch.autograd.backward") if is_computing else place

    def _run(self) -> None:
        dice = random.Random()  # the job's own generator is left alone
        last, moved_at = None, time.monotonic()
        with contextlib.closing(Neighbours(self._spool, self._ring.identity)) as neighbours:
            while not self._ring.counters[CLOSED]:
                is_still = time.monotonic() - moved_at > TIMEOUTS.still
                # At even intervals, it could fall into step with the loop, and always see the same line.
                pause = (TIMEOUTS.still_sample if is_still else TIMEOUTS.sample) * dice.uniform(0.6, 1.4)
                try:
                    for death in neighbours.wait(pause):
                        self._tell({"death": death})
                    self._samples.append((time.time(), place := self._place(self._frames(is_whole=False))))
                    last, moved_at = place, moved_at if place == last else time.monotonic()
                except Exception:
                    time.sleep(TIMEOUTS.heartbeat)
