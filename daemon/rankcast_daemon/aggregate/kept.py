"""Which kept batches a launch stores.

One rank's NaN is every rank's a step later, and a thousand ranks then send their batches. So each kind of trouble has
room for a few ranks at each step, and the rank that went wrong a step before the others always finds room. Once a
launch has stored its fill of a trouble, it still takes one that began earlier than all of those.
"""

import itertools

from rankcast_core import limits
from rankcast_core.protocol.records import KeptRecord
from rankcast_core.runfolder import kept
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.streams import StreamState


def admit(launch: Launch, stream: StreamState, record: KeptRecord) -> bool:
    """Whether the batch is to be stored. Asking again, as each offer of a large one does, gives the same answer."""
    if _is_stored(launch, stream, record):
        return False
    causes = launch.kept_causes.setdefault(record.trouble, {})
    if stream.number in (streams := causes.get(record.since, {})):
        return True
    sizes = [sum(batches.values()) for others in causes.values() for batches in others.values()]
    is_full = len(sizes) >= limits.KEPT_LAUNCH_CAUSES or sum(sizes) >= limits.KEPT_LAUNCH_BYTES
    if len(streams) >= limits.KEPT_RANKS or (is_full and record.since >= min(causes)):
        return False
    causes.setdefault(record.since, {})[stream.number] = {}
    return True


def _is_stored(launch: Launch, stream: StreamState, record: KeptRecord) -> bool:
    everyone = (streams for causes in launch.kept_causes.values() for streams in causes.values())
    return any(record.number in streams.get(stream.number, ()) for streams in everyone)


def take(launch: Launch, stream: StreamState, record: KeptRecord) -> str:
    """Note a batch that was admitted. Returns its path in the run folder."""
    launch.kept_causes[record.trouble][record.since][stream.number][record.number] = record.size
    stored = launch.kept.setdefault(stream.rank, [])
    taken = {path.casefold() for _, path in stored}
    paths = (kept.path(record.key, record.step, stream.rank, launch.number, repeat) for repeat in itertools.count())
    stored.append([record.step, path := next(path for path in paths if path.casefold() not in taken)])
    return path


def skip(notices: Notices, launch: Launch, stream: StreamState, record: KeptRecord) -> None:
    if not _is_stored(launch, stream, record):
        launch.kept_skipped += 1
        notices.once(
            ("kept", launch.number),
            f"{record.key!r} of rank {stream.rank} at step {record.step} is not stored, as this launch has enough kept "
            "batches of that trouble. The first rank's are stored; run.json counts the others as kept_skipped.",
        )
