"""Taking the records of one offer, and their parcels, into a run's state."""

from itertools import islice

from rankcast_core.errors import FormatError
from rankcast_core.protocol import wire
from rankcast_core.protocol.records import FactsRecord, KeptRecord, ParcelRecord, ScalarsRecord, SystemRecord
from rankcast_daemon.aggregate import kept, system_samples
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.aggregate.streams import StreamState
from rankcast_daemon.ingest import validate
from rankcast_daemon.ingest.fetch_parcel import ParcelFetcher

_MOST_RECORDS = 8192
"""Taken from one offer, so that no stream holds up the loop."""


def read_log(state: RunState, stream: StreamState, offer: wire.Offer, fetcher: ParcelFetcher, now: float) -> None:
    """Advance the stream over whole records, up to the first parcel that is not whole yet. Raises `OSError`."""
    launch = state.launches[stream.launch]
    begin = at = max(stream.offset, offer.start)
    state.advance(stream, begin)
    log = memoryview(offer.log)[begin - offer.start :]
    try:
        for raw, end in islice(validate.split(log), _MOST_RECORDS):
            # Past a parcel that is not whole, records are not taken, but their parcels are fetched ahead.
            is_next, offset, at = at == stream.offset, at, begin + end
            try:
                record = validate.check(raw, launch.world_size)
                if isinstance(record, ParcelRecord) or (
                    isinstance(record, KeptRecord) and kept.admit(launch, stream, record)
                ):
                    name = fetcher.fetch(offset, record.file, record.position, record.size)
                    if name is None or not is_next:
                        if fetcher.is_spent:
                            break
                        continue
                    if isinstance(record, KeptRecord):
                        state.add_kept(stream, record, name, now)
                    else:
                        state.add_parcel(stream, record, name, now)
                elif not is_next:
                    continue
                elif isinstance(record, KeptRecord):
                    state.add_kept(stream, record, None, now)
                elif isinstance(record, ScalarsRecord):
                    state.add_scalars(stream, record, now)
                elif isinstance(record, SystemRecord):
                    system_samples.add(state, stream, record)
                elif isinstance(record, FactsRecord):
                    state.add_facts(stream, record, now)
                else:
                    state.add_config(stream, record.config)
                    state.add_about(stream, record.about)
            except FormatError as error:
                if not is_next:
                    break
                state.add_unreadable(stream, str(error))
            state.advance(stream, at)
        if at == begin and log and (len(offer.log) >= wire.LOG_BYTES or offer.start + len(offer.log) == offer.end):
            raise FormatError("the stream's log ends in mid-record")
    except FormatError as error:
        if at == stream.offset:
            state.add_unreadable(stream, str(error))
            state.advance(stream, begin + len(log))
