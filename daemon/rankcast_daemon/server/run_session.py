"""One run inside the daemon, from its first offer until it leaves nothing behind.

Offers change the run's state in memory. `advance` commits it, and only then answers them.
"""

import contextlib
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any

from rankcast_core.faults import fault_point
from rankcast_core.io.locks import Lock
from rankcast_core.protocol import records, wire
from rankcast_core.protocol.records import Identity
from rankcast_core.spool.folders import Spool
from rankcast_core.spool.ring_reader import Ring
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate import alerting, liveness
from rankcast_daemon.aggregate.streams import StreamState
from rankcast_daemon.base.settings import Settings
from rankcast_daemon.ingest.fetch_parcel import ParcelFetcher
from rankcast_daemon.ingest.read_offer import read_log
from rankcast_daemon.render.pool import Pool
from rankcast_daemon.server.exits import Exits
from rankcast_daemon.server.publisher import Publisher
from rankcast_daemon.server.render_queue import RenderQueue
from rankcast_daemon.server.status import describe_ranks

Reply = Callable[[wire.Message], None]

_OFFERS_PER_SECOND = 2000
"""Ranks are asked to slow their offers, and so to batch more, past this rate."""

log = logging.getLogger("rankcast")


@dataclass(frozen=True)
class Services:
    """What a run has from the daemon around it."""

    settings: Settings
    spool: Spool
    pool: Pool
    wake: Callable[[], None]
    on_leaving: Callable[[bool], None]
    """Runs on the I/O thread before the last rank is released. It is told whether the inbox is kept."""


class Phase(IntEnum):
    """A run's life in the daemon. It only moves forward, and may skip."""

    SERVING = 1
    STOPPING = 2
    """The daemon is ending. Nothing more is taken, and what there is gets written as it stands."""
    LEAVING = 3
    """All is written, or cannot be. The daemon record is being removed."""
    LEFT = 4
    """The last ranks are collecting their receipts."""
    CLOSED = 5


class RunSession:
    def __init__(self, services: Services, run_dir: Path, lock: Lock, publisher: Publisher, now: float) -> None:
        self.run_dir, self.state, self._inbox = run_dir, publisher.state, publisher.inbox
        self.phase, self.due_at = Phase.SERVING, 0.0
        self._services, self._lock, self._publisher = services, lock, publisher
        self._renders = RenderQueue(publisher, services.pool, self.hurry)
        self._exits = Exits(self.state)
        self._unanswered: list[tuple[StreamState, wire.Offer, list[list[int]], float, Reply]] = []
        self._dismissed: set[int] = set()
        """The streams that have been told that they are done."""
        self._expects_streams = True
        """Whether this host has rings of the run that have not been heard from."""
        self._leaving: Future[None] = Future()
        self._sinks_have_finished = self._is_full = self._cannot_commit = False
        self._inbox_error, self._draining_until = "", 0.0
        self._rest_until = self._heard_at = self._logged_at = self._waited_at = self._inbox_failed_at = now
        self._phase_began = now

    def drain(self, now: float) -> None:
        self._draining_until = now + TIMEOUTS.draining

    def hurry(self) -> None:
        self.due_at = min(self.due_at, self._rest_until)

    def join(self, identity: Identity, offer: wire.Offer, now: float) -> StreamState:
        is_local = any((folder / f"{identity.stream}.ring").exists() for folder in self._services.spool.folders)
        is_orphan, age = offer.state == wire.DEAD, offer.clock - identity.started
        stream = self.state.join(identity, offer.launch, now, is_orphan=is_orphan, is_local=is_local, age=age)
        self._logged_at, self.state.is_idle = now, False
        self._exits.watch(stream)
        return stream

    def take(self, stream: StreamState, offer: wire.Offer, frames: Sequence[bytes], reply: Reply, now: float) -> None:
        wanted: list[list[int]] = []
        pause = 0.0
        liveness.offered(self.state, stream, offer, now)
        if offer.end > stream.offset:
            if self._admits(stream):
                received, self._sinks_have_finished = stream.received, False
                try:
                    fetcher = ParcelFetcher(self._services.spool, self._inbox.reusable, offer, frames)
                    read_log(self.state, stream, offer, fetcher, now)
                    wanted = fetcher.wanted
                except OSError as error:
                    self._report_inbox(error, now)
                    pause = TIMEOUTS.push_back
                if stream.received > received or wanted or self.state.changes.has_config:  # not for facts alone
                    self._logged_at, self.state.is_idle = now, False
            else:
                pause = TIMEOUTS.push_back
        if offer.state == wire.DEAD:
            self._exits.collect(now)
        liveness.hear(self.state, stream, offer, now)
        self._heard_at = now
        if offer.waiting or offer.state != wire.OPEN:
            self._waited_at = now
        self._unanswered.append((stream, offer, wanted, pause, reply))
        self.hurry()

    def _admits(self, stream: StreamState) -> bool:
        if self.phase is not Phase.SERVING or self._cannot_commit:
            return False
        if not self._is_full and self.state.files.bytes <= self._services.settings.inbox_bytes:
            return True
        # A full inbox that cannot empty by itself lets in the one rank that it is waiting for.
        return stream.number == self.state.blocker and not self._renders.backlog and not self._inbox.outbox_bytes

    def _report_inbox(self, error: Exception, now: float) -> None:
        self._inbox_error, self._inbox_failed_at = f"the daemon cannot write its inbox in {self._inbox.inbox_dir}", now
        text = f"{self._inbox_error} ({error}). Records wait in the ranks' rings; free some room there."
        self.state.notices.trouble("inbox", text, now)

    def advance(self, now: float) -> None:
        began, urgent = time.process_time(), now - self._waited_at < 0.25
        try:
            if self.phase < Phase.LEAVING:
                self._work(now, urgent)
                self._cannot_commit = False
        except (sqlite3.OperationalError, OSError) as error:
            self._report_inbox(error, now)
            self._cannot_commit = True
        if self._inbox_error and not self._cannot_commit and now - self._inbox_failed_at > TIMEOUTS.recovered:
            self._inbox_error = ""
            self.state.notices.recovery("inbox", "the daemon can write its inbox again, and is catching up.")
        self._consider_leaving(now)
        # Resting in proportion to the work keeps commits large and rare when there are many ranks.
        self._rest_until = now + min((time.process_time() - began), 0.25)
        self._answer(now)
        is_active = self._publisher.is_working or not self._is_attended()
        must_poll = urgent and not self._renders.backlog  # a finished render brings a turn by itself
        self.due_at = max(self._rest_until, now + (0.01 if must_poll else 0.1 if is_active else 0.5))
        if self.phase is Phase.LEFT and (now > self._phase_began + TIMEOUTS.farewell or self._all_dismissed()):
            self.close(discard=self._can_discard())

    @fault_point("a run's turn")
    def _work(self, now: float, urgent: bool) -> None:
        state, inbox, publisher = self.state, self._inbox, self._publisher
        state.sweep(now, time.time(), force=self.phase is Phase.STOPPING, is_hurried=now < self._draining_until)
        if state.changes:
            inbox.commit(state)
        if state.streams or inbox.outbox_bytes:
            # Ranks that have all closed are held until the last render, so no batch before that is urgent.
            publisher.advance(now, urgent=urgent if self._is_attended() else not self._renders.backlog)
            publisher.beat(now)
        self._renders.submit(now)
        self._is_full = self._used_bytes() > self._services.settings.inbox_bytes
        is_idle = state.is_idle = now - self._logged_at > self._services.settings.idle_seconds
        is_over = not self._is_attended() and not self._awaits_ranks(now)
        if (is_idle or is_over) and state.is_empty and (publisher.is_written or not state.streams):
            self._sinks_have_finished = publisher.finish_sinks() and is_over
        else:
            self._sinks_have_finished = False

    def _used_bytes(self) -> int:
        return self.state.files.bytes + self.state.scalar_bytes() + self._inbox.outbox_bytes

    def _is_attended(self) -> bool:
        return self.phase is Phase.SERVING and any(launch.is_live for launch in self.state.launches.values())

    def _awaits_ranks(self, now: float) -> bool:
        hurried = self.phase is Phase.STOPPING or now < self._draining_until
        return not hurried and any(launch.awaits_ranks(now) for launch in self.state.launches.values())

    def _has_streams(self) -> bool:
        return self._expects_streams or any(not stream.is_gone for stream in self.state.streams.values())

    def _consider_leaving(self, now: float) -> None:
        is_deserted = self.phase is Phase.SERVING and not (self._is_attended() or self._has_streams())
        if is_deserted or self.phase is Phase.STOPPING:
            still = now - max(self._publisher.moved_at, self._heard_at, self._logged_at)
            if self._sinks_have_finished or still > (TIMEOUTS.failing_output if self._holdup() else TIMEOUTS.hung):
                leave = partial(self._services.on_leaving, not self._can_discard())
                self._leaving = self._publisher.io_thread.submit(leave)
                self.phase, self._phase_began = Phase.LEAVING, now
        if self.phase is Phase.LEAVING and (self._leaving.done() or now - self._phase_began > TIMEOUTS.silent):
            self.phase, self._phase_began = Phase.LEFT, now

    def _can_discard(self) -> bool:
        return self._sinks_have_finished and all(stream.state != wire.OPEN for stream in self.state.streams.values())

    def _all_dismissed(self) -> bool:
        streams = self.state.streams.values()
        return all(s.number in self._dismissed for s in streams if s.state == wire.CLOSED and s.is_waiting)

    @fault_point("answer offers")
    def _answer(self, now: float) -> None:
        if not self._unanswered:
            return
        state, progress = self.state, self._publisher.progress
        unanswered, self._unanswered = self._unanswered, []
        is_attended, holdup = self._is_attended(), self._holdup()
        if not is_attended:
            for launch in state.launches.values():
                if not launch.awaits_ranks(now):
                    liveness.warn_if_split(state, launch)
        # The last rank is held until the sinks have finished, because its exit may end the daemon.
        may_go = is_attended or (self._sinks_have_finished and (self.phase is Phase.LEFT or self._has_streams()))
        audience = liveness.audience(state, self._dismissed, now) if state.notices else None
        children = self._children_pending() if any(offer.waiting for _, offer, *_ in unanswered) else Counter()
        crowd = len(state.streams) / _OFFERS_PER_SECOND
        for stream, offer, wanted, pause, reply in unanswered:
            notices = liveness.answered(stream, now) + (state.notices.take() if stream is audience else [])
            if self._cannot_commit:
                wait = TIMEOUTS.push_back * 4
                reply(wire.Receipt(offer.start, pause=wait, notices=notices, holdup=holdup, reads=records.VERSION))
                continue
            delivered, settled = progress.get(stream.number, (0, 0))
            is_delivered = (delivered, settled) == (stream.received, stream.offset) and not children[stream.id]
            ended = stream.state != wire.OPEN and offer.state != wire.OPEN and offer.start == offer.end
            is_delivered &= stream.is_child or stream.rank in self._publisher.ended.get(stream.launch, ())
            done = ended and (is_delivered or self._sinks_have_finished) and may_go and not (notices and state.notices)
            done = done and not alerting.holds(state.launches[stream.launch], stream, state.notices, now)
            if done:
                self._dismissed.add(stream.number)
            rest = max(pause, crowd) if crowd > 0.1 and stream.offset >= offer.end else pause
            pending = children[stream.id]
            facts = (
                delivered,
                settled,
                pending,
                ended,
                done,
                notices,
                holdup or state.holdups.get(stream.launch, ""),
                records.VERSION,
            )
            reply(wire.Receipt(stream.offset, stream.launch, rest, wanted, *facts))

    def _children_pending(self) -> Counter[str]:
        pending: Counter[str] = Counter()
        for stream in self.state.streams.values():
            if stream.is_child and stream.state != wire.OPEN:
                pending[stream.owner] += stream.received - self._publisher.progress.get(stream.number, (0, 0))[0]
        return pending

    def _holdup(self) -> str:
        return self._inbox_error or self._publisher.holdup()

    def review(self, rings: set[str], now: float, expects_streams: bool, must_stop: bool) -> None:
        self._expects_streams = expects_streams
        self.phase = max(self.phase, Phase.STOPPING) if must_stop else self.phase
        self._exits.collect(now)
        liveness.review(self.state, rings, now, is_draining=now < self._draining_until)
        liveness.forget_children(self.state, self._publisher.progress, now)

    def status(self, now: float) -> dict[str, Any]:
        sinks, manifest = self._publisher.sinks(), self.state.manifest()
        for name, exporter in self._publisher.exporters.items():
            sinks[name]["pid"] = exporter.pid
        return {
            "dir": str(self.run_dir),
            "counts": manifest["counts"],
            "world_size": self.state.latest.world_size if self.state.launches else 0,
            "ranks": describe_ranks(self.state, now),
            "launches": manifest["launches"],
            "sinks": sinks,
            "inbox_bytes": self._used_bytes(),
            "renders": self._renders.backlog,
            "is_written": self.state.is_empty and not self._publisher.is_working,
        }

    def close(self, *, discard: bool) -> None:
        """Let go of the run. Unless `discard`, the inbox stays for the next daemon."""
        self.phase = Phase.CLOSED
        for _, offer, _, _, reply in self._unanswered:
            reply(wire.Receipt(offer.start, pause=TIMEOUTS.push_back, reads=records.VERSION))
        self._renders.cancel()
        self._exits.close()
        self._publisher.stop()
        if discard:
            self._remove_dead_rings()
        self._inbox.close(discard=discard)
        self._lock.release()
        log.info("run closed", extra={"run": str(self.run_dir), "complete": discard})

    def _remove_dead_rings(self) -> None:
        """A rank that was killed while it waited in `close` has been delivered, but could not remove its ring."""
        for path in self._services.spool.rings():
            with contextlib.suppress(ValueError, OSError):
                if path.stem in self.state.streams and (ring := Ring.adopt(path)):
                    ring.remove()
