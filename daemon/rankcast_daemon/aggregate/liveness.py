"""Who is still there: what an offer says of its stream, which streams have fallen silent, and who hears the notices."""

from collections.abc import Container

from rankcast_core.protocol import wire
from rankcast_core.runfolder import outcomes
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate import watching
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.aggregate.streams import StreamState


def hear(state: RunState, stream: StreamState, offer: wire.Offer, now: float) -> None:
    """Take in what an offer says about its stream, after its records have been read."""
    was_lost, stream.is_lost = stream.is_lost, False
    stream.heard_at, stream.waiting_since = now, (stream.waiting_since or now) if offer.waiting else None
    stream.unread_bytes = max(offer.end - stream.offset, 0)
    if offer.dropped > stream.dropped or offer.rejected > stream.rejected:
        _count_losses(state, stream, offer, now)
    if stream.offset >= offer.end:
        # The offer was made after our last answer, however long it then spent on its way.
        stream.caught_up_at = max(stream.caught_up_at, stream.answered_at)
        stream.clock = stream.clock if offer.state == wire.DEAD else offer.clock
        if offer.flushed > stream.flushed:
            # An earlier daemon may have taken some of them, and gone with its inbox.
            stream.flushed, stream.received = offer.flushed, max(stream.received, offer.flushed)
            state.touch(stream)
        if offer.outcome in (outcomes.FAILED, outcomes.INTERRUPTED) and not stream.outcome:
            stream.outcome = offer.outcome
            state.touch(stream)
            state.launches[stream.launch].update_status(stream)
        if offer.force:
            stream.forced = stream.received
    # A stream ends only once it has seen all of its records acknowledged. Then the inbox is safe to delete.
    said = offer.state if offer.start == offer.end else wire.OPEN
    if (said != stream.state and offer.end >= stream.offset and stream.state != wire.CLOSED) or was_lost:
        stream.state = said
        state.touch(stream)
        state.launches[stream.launch].update_status(stream)
    if stream.outcome or stream.state != wire.OPEN:
        watching.note_ending(state.launches[stream.launch], stream, now)
    elif stream.unread_bytes:
        watching.logged(state.launches[stream.launch], stream, offer.clock, now)


def offered(state: RunState, stream: StreamState, offer: wire.Offer, now: float) -> None:
    """Call before the offer's records are read."""
    stream.offered_at, stream.skew = offer.clock, now - offer.clock
    watching.offered(state.launches[stream.launch], stream, offer, now)


def answered(stream: StreamState, now: float) -> list[list[str]]:
    """Returns the notices that are for this stream alone."""
    stream.answered_at, mail, stream.mail = now, stream.mail, []
    return mail


def _count_losses(state: RunState, stream: StreamState, offer: wire.Offer, now: float) -> None:
    launch = state.launches[stream.launch]
    dropped, rejected = max(offer.dropped - stream.dropped, 0), max(offer.rejected - stream.rejected, 0)
    stream.dropped, stream.rejected = stream.dropped + dropped, stream.rejected + rejected
    watching.logged(launch, stream, offer.clock, now)
    state.count(launch, "dropped", dropped)
    state.count(launch, "rejected", rejected)
    state.touch(stream)
    # Rank 0 warns of its own drops, on the terminal that this notice would go to.
    has_told = stream.rank == 0 and offer.state != wire.DEAD
    if dropped and not has_told and state.notices.drops.allows(now=now):
        state.notices.post(
            f"rank {stream.rank} has dropped records ({launch.counts['dropped']} in this launch so far); "
            "log less, or raise buffer_bytes or overflow_bytes."
            + (" Those that its GPU had not delivered count too." if offer.state != wire.OPEN else "")
        )


def review(state: RunState, rings: Container[str], now: float, *, is_draining: bool) -> None:
    """Give up on silent streams. `rings` are the streams that have a ring on this host."""
    for launch in state.launches.values():
        is_over = is_draining or (launch.is_live and _is_replaced(state, launch))
        patience = TIMEOUTS.silent if is_over else max(launch.timeout, TIMEOUTS.lost)
        for stream in launch.streams.values():
            silence = now - stream.heard_at
            if stream.state != wire.OPEN or silence <= TIMEOUTS.silent:
                continue
            if stream.is_local and stream.id not in rings:
                stream.state = wire.DEAD
            elif stream.is_lost or silence <= patience:
                continue
            else:
                stream.is_lost = True
            watching.note_ending(launch, stream, now)
            state.touch(stream)
            launch.update_status(stream)
        if launch.is_live and now - launch.opened > TIMEOUTS.no_rank_zero:
            warn_if_split(state, launch)


def _is_replaced(state: RunState, launch: Launch) -> bool:
    """Whether its silent ranks on other hosts are dead, as after an elastic restart.

    A newer launch alone is no proof. It must look like the same job, and this one must have lost a rank, or not have
    been heard from since.
    """
    mains = launch.mains.values()
    has_lost_a_rank = any(stream.state == wire.DEAD for stream in mains)
    heard_at = max(stream.heard_at for stream in mains)
    return any(
        (has_lost_a_rank or not (launch.goes_on_beside(newer) or heard_at > newer.opened + TIMEOUTS.heartbeat))
        and (newer.world_size == launch.world_size or _share_a_key(newer, launch))
        for newer in state.launches.values()
        if newer.number > launch.number
    )


def _share_a_key(one: Launch, other: Launch) -> bool:
    return any(not tracks.keys().isdisjoint(other.tracks.get(kind, ())) for kind, tracks in one.tracks.items())


def warn_if_split(state: RunState, launch: Launch) -> None:
    if 0 not in launch.ranks and launch.mains and launch.lacks_ranks:
        state.notices.once(
            ("split", launch.number),
            "rank 0 has not joined this run. Every rank must pass the same run_dir, so keep the time out of its name. "
            "Hosts that share no file system need one `rankcast daemon`, named by RANKCAST_ADDRESS on every rank.",
        )


def forget_children(state: RunState, progress: dict[int, tuple[int, int]], now: float) -> None:
    for stream in list(state.streams.values()):
        is_over = stream.is_child and stream.state != wire.OPEN and now - stream.heard_at > TIMEOUTS.ended_child
        is_delivered = is_over and progress.get(stream.number) == (stream.received, stream.offset)
        if is_delivered and not any(stream.number in point.parts for point in state.points()):
            state.forget(stream)


def audience(state: RunState, dismissed: Container[int], now: float) -> StreamState | None:
    """Rank zero, or the lowest rank that is listening. A trainer that goes on beside a later launch comes before it."""
    newest = list(reversed(state.launches.values()))
    for launch in [launch for launch in newest if launch.is_live and launch.goes_on_beside(newest[0])] + newest:
        if 0 not in launch.ranks and launch.awaits_ranks(now):
            return None
        for rank in sorted(launch.mains):
            stream = launch.mains[rank]
            if stream.state != wire.DEAD and stream.number not in dismissed and now - stream.heard_at < TIMEOUTS.silent:
                return stream
    return None
