"""Taking one offer into a run's ledger: its records, their parcels, and what it says about its stream."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from rankcast_core import wire
from rankcast_core.errors import FormatError
from rankcast_core.records import PARCEL, SCALARS
from rankcast_core.spool import Spool
from rankcast_daemon.collect import intake
from rankcast_daemon.collect.groups import Source
from rankcast_daemon.collect.ledger import Ledger
from rankcast_daemon.collect.spares import Spares
from rankcast_daemon.collect.transfer import Transfer

_DROP_NOTICE_SECONDS = 300.0
_MOST_RECORDS = 8192
"""Taken from one offer, so that no stream holds up the loop."""


class Reception:
    def __init__(self, ledger: Ledger, spool: Spool, spares: Spares) -> None:
        self._ledger, self._spool, self._spares = ledger, spool, spares
        self._told_of_drops = float("-inf")

    def read_log(self, source: Source, offer: wire.Offer, frames: Sequence[bytes], now: float) -> list[list[int]]:
        """Advance the source over whole records. Returns the parcel bytes wanted next. Raises `OSError`."""
        ledger, launch = self._ledger, self._ledger.launches[source.launch]
        ledger.touch(source)
        source.offset = begin = at = max(source.offset, offer.start)
        log = memoryview(offer.log)[begin - offer.start :]
        transfer: Transfer | None = None
        try:
            for raw, end in islice(intake.split(log), _MOST_RECORDS):
                # After a parcel that is not whole yet, later records only have theirs fetched.
                is_next, offset, at = at == source.offset, at, begin + end
                try:
                    kind, *fields = intake.check(raw, launch.world_size)
                    if kind == PARCEL:
                        transfer = transfer or Transfer(self._spool, self._spares, offer, frames)
                        name = transfer.fetch(offset, *fields[5:])
                        if name is None or not is_next:
                            if transfer.is_spent:
                                break
                            continue
                        ledger.add_parcel(source, tuple(fields[:5]), name, fields[7], now)
                    elif not is_next:
                        continue
                    elif kind == SCALARS:
                        ledger.add_scalars(source, now, *fields)
                    else:
                        ledger.add_config(source, fields[2])
                except FormatError as error:
                    if not is_next:
                        break
                    self._fail(source, str(error))
                source.offset = at
            if at == begin and log and (len(offer.log) >= wire.LOG_BYTES or offer.start + len(offer.log) == offer.end):
                raise FormatError("the stream's log ends in mid-record")
        except FormatError as error:
            if at == source.offset:
                self._fail(source, str(error))
                source.offset = begin + len(log)
        return transfer.wanted if transfer else []

    def _fail(self, source: Source, reason: str) -> None:
        launch = self._ledger.launches[source.launch]
        source.received += 1
        launch.counts["accepted"] += 1
        self._ledger.fail(launch, "", f"rank {source.rank}: {reason}")

    def read_state(self, source: Source, offer: wire.Offer, now: float) -> None:
        ledger, launch = self._ledger, self._ledger.launches[source.launch]
        was_lost, source.is_lost = source.is_lost, False
        source.heard_at, source.is_waiting = now, offer.waiting
        source.unread_bytes = max(offer.end - source.offset, 0)
        if offer.dropped > source.dropped or offer.rejected > source.rejected:
            self._count_losses(source, offer, now)
        if source.offset >= offer.end:
            # The offer was made after our last answer, however long it then spent on its way.
            source.caught_up_at = max(source.caught_up_at, source.answered_at)
            source.clock = source.clock if offer.state == wire.DEAD else offer.clock
            if offer.flushed > source.flushed:
                # An earlier daemon may have taken some of them, and gone with its inbox.
                source.flushed, source.received = offer.flushed, max(source.received, offer.flushed)
                ledger.touch(source)
            if offer.force:
                source.forced = source.received
        # A stream ends only once it has seen all of its records acknowledged. Then the inbox is safe to delete.
        state = offer.state if offer.start == offer.end else wire.OPEN
        if (state != source.state and offer.end >= source.offset and source.state != wire.CLOSED) or was_lost:
            source.state = state
            ledger.touch(source)
            launch.update_status()

    def _count_losses(self, source: Source, offer: wire.Offer, now: float) -> None:
        launch = self._ledger.launches[source.launch]
        dropped, rejected = max(offer.dropped - source.dropped, 0), max(offer.rejected - source.rejected, 0)
        source.dropped, source.rejected = source.dropped + dropped, source.rejected + rejected
        launch.counts["dropped"] += dropped
        launch.counts["rejected"] += rejected
        self._ledger.touch(source)
        # Rank zero has already said so itself, on the same terminal.
        has_told = source.rank == 0 and offer.state != wire.DEAD
        if dropped and not has_told and now - self._told_of_drops > _DROP_NOTICE_SECONDS:
            self._told_of_drops = now
            self._ledger.notices.post(
                f"rank {source.rank} has dropped records ({launch.counts['dropped']} in this launch so far); "
                "log less, or raise buffer_bytes or overflow_bytes."
            )
