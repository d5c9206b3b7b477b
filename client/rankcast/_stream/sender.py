"""The thread that carries a rank's ring to the daemon.

It shares the GIL with training, so it wakes five times a second at most unless parcels pile up or someone waits.
Other threads talk to it through plain attributes and a `SimpleQueue`, which are safe in signal handlers and finalisers.
"""

import contextlib
import queue
import threading
import time

from rankcast._process.warn import say
from rankcast._stream.probe import Probe
from rankcast_core.io.backoff import Backoff
from rankcast_core.protocol import wire
from rankcast_core.spool.folders import Spool
from rankcast_core.spool.ring_reader import CLOSED, VERSION
from rankcast_core.spool.ring_writer import RingWriter
from rankcast_core.timeouts import TIMEOUTS
from rankcast_core.transport.connection import Connection, Unreachable
from rankcast_core.transport.dead_rings import DeadRingUploader
from rankcast_core.transport.discovery import Locator
from rankcast_core.transport.ring_upload import RingUpload


class Sender:
    def __init__(self, spool: Spool, ring: RingWriter, locator: Locator, probe: Probe | None) -> None:
        self.upload = RingUpload(ring)
        self.daemon_reads: int | None = None
        """The newest record version that the daemon knows, or None until it has answered."""
        self.flushed = 0
        self.waiters: dict[object, float] = {}
        """For each caller in `flush` or `close`, the monotonic time from which points wait for no other rank."""
        self.sweep_asked = self.swept = 0
        """A waiter raises `sweep_asked`. Once `swept` reaches it, the rings of dead children have been delivered."""
        self.stay_for_sinks = True
        self.trouble: str | None = None
        self.finished = False
        self._spool, self._ring, self._locator, self._probe = spool, ring, locator, probe
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._answered_at = time.monotonic()
        self._backoff = Backoff(0.005, 0.5, growth=1.25)  # grows slowly, to find a starting daemon soon
        self._told = self._told_of_version = self._refused = False
        self._dead_rings = DeadRingUploader()
        threading.Thread(target=self._run, name="rankcast-sender", daemon=True).start()

    def wake(self) -> None:
        if self._wake.empty():
            self._wake.put(None)

    def _run(self) -> None:
        self._ring.touch()
        connection = None
        while not self.finished:
            try:
                connection = connection or Connection(self._locator)
                self._serve(connection)
                self._dead_rings.release()
                self._ring.remove()
                self.finished = True
            except Exception as error:
                self._fail(f"the sender failed ({error!r})", certain=True)
        if connection is not None:
            connection.close()

    def _serve(self, connection: Connection) -> None:
        upload, counters = self.upload, self._ring.counters
        is_main = self._ring.identity.owner == self._ring.identity.stream
        sweep_at = offer_at = 0.0
        if is_main or self._ring.identity.cohort:
            self._deliver_earlier_launches(connection)
        calm_at = time.monotonic()
        while True:
            now, asked = time.monotonic(), self.sweep_asked
            # Dead rings go a little at a time, since a full inbox may be waiting for our own records.
            is_clear = True
            if is_main and (now >= sweep_at or asked != self.swept):
                is_clear = self._upload_dead_rings(connection)
                sweep_at = now + TIMEOUTS.dead_ring_sweep if is_clear else now
            urgent = bool(self.waiters or counters[CLOSED])
            # Once it knows that we wait, the daemon writes our workers' points without waiting for their siblings.
            upload.may_close = is_clear or now > calm_at + TIMEOUTS.first_point or not self._dead_rings.has_workers
            if urgent or now >= offer_at or upload.has_news or upload.has_more:
                force = any(now >= force_at for force_at in list(self.waiters.values()))
                if not self._exchange(connection, upload, self.flushed, force, urgent and upload.may_close):
                    continue
                offer_at = now + TIMEOUTS.heartbeat
            self.swept = asked if is_clear else self.swept
            receipt = upload.receipt
            if (receipt.done and not self._dead_rings.uploads) or (receipt.ended and not self.stay_for_sinks):
                return
            if receipt.pause:
                time.sleep(min(receipt.pause, TIMEOUTS.heartbeat))
            if not upload.has_more and (is_clear or self._dead_rings.pause):
                # A long wait is for other ranks or a slow sink, and does not need a quick pace.
                pace = min(TIMEOUTS.urgent_offer + (now - calm_at) / 20, TIMEOUTS.offer)
                with contextlib.suppress(queue.Empty):
                    self._wake.get(timeout=pace if urgent else TIMEOUTS.calm_offer)
            if not urgent:
                calm_at = time.monotonic()

    def _deliver_earlier_launches(self, connection: Connection) -> None:
        """What this run's dead processes left here must arrive before a new launch does, or a new epoch's workers."""
        deadline = time.monotonic() + TIMEOUTS.other_adopter
        while not self._upload_dead_rings(connection) and (self._dead_rings.uploads or time.monotonic() < deadline):
            time.sleep(self._dead_rings.pause)

    def _upload_dead_rings(self, connection: Connection) -> bool:
        def exchange(upload: RingUpload) -> bool:
            is_answered = self._exchange(connection, upload)
            if not is_answered and self._refused:
                raise ValueError(self.trouble)
            return is_answered

        others = [path for path in self._spool.rings(self._ring.path.name[:16]) if path != self._ring.path]
        is_clear = self._dead_rings.advance(others, exchange)
        if is_clear:
            self._dead_rings.given_up.clear()  # tried again at the next sweep; `rankcast drain` says what is wrong
        return is_clear

    def _exchange(
        self, connection: Connection, upload: RingUpload, flushed: int = 0, force: bool = False, waiting: bool = False
    ) -> bool:
        try:
            offer, frames = upload.offer(flushed, force, waiting)
            if self._probe and upload is self.upload and self.daemon_reads and (pulse := self._probe.take_pulse()):
                offer = offer._replace(pulse=pulse)
            receipt = connection.ask(offer, frames)
            if not isinstance(receipt, wire.Receipt):
                raise Unreachable("the daemon's answer makes no sense; check the address", certain=True)
        except Unreachable as error:
            self._refused = error.certain
            self._fail(str(error), certain=error.certain)
            return False
        if self._told and upload is self.upload:
            say("the daemon answers again, and pending records are being delivered")
            self._told = False
        self.trouble, self._answered_at, self.daemon_reads = None, time.monotonic(), receipt.reads
        self._backoff.reset()
        if upload.ring.counters[VERSION] > receipt.reads and not self._told_of_version:
            self._told_of_version = True
            say(
                f"rank {self._ring.identity.rank}: the daemon is older than this client, and counts records of a newer "
                "kind or reduction as failed; upgrade rankcast where the daemon runs"
            )
        for stream, text in receipt.notices:
            say(text, stream)
        upload.take(receipt)
        return True

    def _fail(self, reason: str, *, certain: bool) -> None:
        self.trouble = reason
        if not self._told and (certain or time.monotonic() - self._answered_at > TIMEOUTS.outage):
            self._told = True
            say(f"rank {self._ring.identity.rank}: {reason}. Training goes on, and records stay pending")
        time.sleep(TIMEOUTS.heartbeat if certain else self._backoff.next())
