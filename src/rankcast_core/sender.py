"""The thread that carries a rank's ring to the daemon.

It shares the GIL with training, so it wakes ten times a second at most unless parcels pile up or someone waits.
Other threads talk to it through plain attributes and a `SimpleQueue`, which are safe in signal handlers and finalisers.
"""

from __future__ import annotations

import contextlib
import queue
import sys
import threading
import time
from typing import TYPE_CHECKING

from rankcast_core import ring as rings
from rankcast_core import wire
from rankcast_core.convoy import Convoy
from rankcast_core.courier import Courier
from rankcast_core.endpoint import Locator
from rankcast_core.ringwriter import RingWriter
from rankcast_core.spool import Spool

if TYPE_CHECKING:
    from rankcast_core.link import Link

_ROUND_SECONDS = 0.1
_WAITING_SECONDS = 0.005
_ORPHAN_SECONDS = 5.0
_OTHER_ADOPTER_SECONDS = 30.0
_QUIET_OUTAGE_SECONDS = 10.0


def say(text: str, stream: str = "err") -> None:
    """One line for the user. A closed or broken terminal is not training's problem."""
    with contextlib.suppress(Exception):
        file = sys.stdout if stream == "out" else sys.stderr
        file.write(f"{text}\n" if stream == "out" else f"rankcast: {text}\n")
        file.flush()


class Sender:
    def __init__(self, spool: Spool, ring: RingWriter, locator: Locator) -> None:
        self.courier = Courier(ring)
        self.flushed = 0
        self.waiters: dict[object, float] = {}
        """For each caller in `flush` or `close`, the monotonic time from which points wait for no other rank."""
        self.sweep_asked = self.swept = 0
        """A waiter adds to the first, and knows that dead children's rings are in when the second has caught up."""
        self.stay_for_sinks = True
        self.trouble: str | None = None
        self.finished = False
        self._spool, self._ring, self._locator = spool, ring, locator
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._answered_at = time.monotonic()
        self._failures = 0
        self._told = self._refused = False
        self._convoy = Convoy(lambda: (path for path in spool.rings(ring.path.name[:16]) if path != ring.path))
        # pyzmq is slow to import, so `import rankcast` leaves it. The thread cannot: a fork would inherit half of it.
        from rankcast_core.link import Link

        threading.Thread(target=self._run, args=(Link,), name="rankcast-sender", daemon=True).start()

    def wake(self) -> None:
        if self._wake.empty():
            self._wake.put(None)

    def _run(self, connect: type[Link]) -> None:
        self._ring.touch()
        link = None
        while not self.finished:
            try:
                link = link or connect(self._locator)
                self._serve(link)
                self._convoy.release()
                self._ring.remove()
                self.finished = True
            except Exception as error:
                self._fail(f"the sender failed ({error!r})", certain=True)
        if link is not None:
            link.close()

    def _serve(self, link: Link) -> None:
        courier, counters = self.courier, self._ring.counters
        is_main = self._ring.identity.owner == self._ring.identity.stream
        sweep_at = offer_at = 0.0
        if is_main:
            self._deliver_earlier_launches(link)
        calm_at = time.monotonic()
        while True:
            now, asked = time.monotonic(), self.sweep_asked
            # Dead rings go a little at a time, since a full inbox may be waiting for our own records.
            is_clear = True
            if is_main and (now >= sweep_at or asked != self.swept):
                is_clear = self._advance_convoy(link)
                sweep_at = now + _ORPHAN_SECONDS if is_clear else now
            urgent = bool(self.waiters or counters[rings.CLOSED])
            if urgent or now >= offer_at or courier.has_news or courier.has_more:
                force = any(now >= force_at for force_at in list(self.waiters.values()))
                if not self._exchange(link, courier, self.flushed, force, urgent):
                    continue
                offer_at = now + wire.HEARTBEAT_SECONDS
            self.swept = asked if is_clear else self.swept
            receipt = courier.receipt
            if (receipt.done and not self._convoy.couriers) or (receipt.ended and not self.stay_for_sinks):
                return
            if receipt.pause:
                time.sleep(min(receipt.pause, wire.HEARTBEAT_SECONDS))
            if not courier.has_more and (is_clear or self._convoy.pause):
                # A long wait is for other ranks or a slow sink, and does not need a quick pace.
                pace = min(_WAITING_SECONDS + (now - calm_at) / 20, _ROUND_SECONDS) if urgent else _ROUND_SECONDS
                with contextlib.suppress(queue.Empty):
                    self._wake.get(timeout=pace)
            if not urgent:
                calm_at = time.monotonic()

    def _deliver_earlier_launches(self, link: Link) -> None:
        """What this run's dead processes left here must arrive before a new launch does."""
        deadline = time.monotonic() + _OTHER_ADOPTER_SECONDS
        while not self._advance_convoy(link) and (self._convoy.couriers or time.monotonic() < deadline):
            time.sleep(self._convoy.pause)

    def _advance_convoy(self, link: Link) -> bool:
        def exchange(courier: Courier) -> bool:
            is_answered = self._exchange(link, courier)
            if not is_answered and self._refused:
                raise ValueError(self.trouble)
            return is_answered

        is_clear = self._convoy.advance(exchange)
        if is_clear:
            self._convoy.given_up.clear()  # tried again at the next sweep; `rankcast drain` says what is wrong
        return is_clear

    def _exchange(
        self, link: Link, courier: Courier, flushed: int = 0, force: bool = False, waiting: bool = False
    ) -> bool:
        from rankcast_core.link import Unreachable

        try:
            receipt = link.ask(*courier.offer(flushed, force, waiting))
            if not isinstance(receipt, wire.Receipt):
                raise Unreachable("the daemon's answer makes no sense; check the address", certain=True)
        except Unreachable as error:
            self._refused = error.certain
            self._fail(str(error), certain=error.certain)
            return False
        if self._told and courier is self.courier:
            say("the daemon answers again, and pending records are being delivered")
            self._told = False
        self.trouble, self._failures, self._answered_at = None, 0, time.monotonic()
        for stream, text in receipt.notices:
            say(text, stream)
        courier.take(receipt)
        return True

    def _fail(self, reason: str, *, certain: bool) -> None:
        self.trouble = reason
        if not self._told and (certain or time.monotonic() - self._answered_at > _QUIET_OUTAGE_SECONDS):
            self._told = True
            say(f"rank {self._ring.identity.rank}: {reason}. Training goes on, and records stay pending")
        self._failures += 1
        time.sleep(1.0 if certain else min(0.005 * self._failures, 0.5))
