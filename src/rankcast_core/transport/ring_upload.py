"""A stream's side of the protocol, with no socket: what to offer next, and what a receipt changes.

The same code delivers a live rank's ring and a dead one's. It never decodes a record.
"""

import time

from rankcast_core.protocol import wire
from rankcast_core.spool.ring_reader import (
    ACKED,
    ADOPTED,
    CLOSED,
    DROPPED,
    HEAD,
    LAUNCH,
    OUTCOME,
    OUTCOMES,
    REJECTED,
    STAGED,
    Ring,
)

_BATCH_BYTES = 128 << 10


class RingUpload:
    def __init__(self, ring: Ring) -> None:
        self.ring = ring
        self.receipt = wire.Receipt(0)
        self._batch = _BATCH_BYTES
        self._offer: wire.Offer | None = None
        self._is_cut = False
        self.may_close = True
        """False keeps the daemon from hearing yet that the ring is closed."""

    def offer(self, flushed: int = 0, force: bool = False, waiting: bool = False) -> tuple[wire.Offer, list[bytes]]:
        ring, counters = self.ring, self.ring.counters
        # Read in this order, so that the clock and the state never speak for records that `end` leaves out.
        clock = time.time()
        state = wire.CLOSED if counters[CLOSED] and self.may_close else wire.DEAD if counters[ADOPTED] else wire.OPEN
        end = counters[HEAD]
        size = min(self._batch, end - counters[ACKED])
        log = ring.read_log(counters[ACKED], size)
        self._is_cut = len(log) < size
        wanted = self.receipt.wanted
        self._offer = wire.Offer(
            ring.identity.stream,
            ring.packed_identity,
            counters[ACKED],
            end,
            log,
            clock,
            state,
            counters[LAUNCH],
            counters[DROPPED] + (counters[STAGED] if counters[ADOPTED] else 0),
            counters[REJECTED],
            flushed,
            force,
            waiting,
            [want[:2] for want in wanted],
            OUTCOMES[counters[OUTCOME] % len(OUTCOMES)],
        )
        return self._offer, [ring.read_parcel(file, at, min(size, wire.CREDIT_BYTES)) for *_, file, at, size in wanted]

    def take(self, receipt: wire.Receipt) -> None:
        offer, self.receipt = self._offer, receipt
        self.ring.acknowledge(receipt.offset)
        if receipt.launch > 0:
            self.ring.counters[LAUNCH] = receipt.launch
        if offer is None or receipt.offset > offer.start:
            self._batch = _BATCH_BYTES
        elif receipt.wanted or receipt.pause:
            pass
        elif self._is_cut:
            # An overflow file is lost, and the daemon has every whole record before it. How many it held is unknown.
            self.ring.acknowledge(min(self.ring.next_stored(offer.start + len(offer.log)), offer.end))
            self.ring.counters[DROPPED] += 1
        elif len(offer.log) == self._batch:
            self._batch = min(self._batch * 4, wire.LOG_BYTES)  # the next record is longer than the batch

    @property
    def has_more(self) -> bool:
        """Whether the last offer left something unsaid that should not wait for the next round."""
        offer = self._offer
        return offer is None or self.receipt.offset < offer.end or (offer.state != wire.OPEN and not self.receipt.ended)

    @property
    def has_news(self) -> bool:
        counters = self.ring.counters
        return counters[HEAD] > counters[ACKED]
