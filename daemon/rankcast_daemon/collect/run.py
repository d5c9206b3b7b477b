"""One run inside the daemon, from opening its inbox to leaving nothing behind.

Offers change the ledger in memory. `advance` commits it, and only then answers them.
"""

from __future__ import annotations

import contextlib
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rankcast_core import wire
from rankcast_core.locks import Lock
from rankcast_core.records import Identity
from rankcast_core.ring import Ring
from rankcast_core.spool import Spool
from rankcast_daemon.collect import presence
from rankcast_daemon.collect.delivery import Delivery
from rankcast_daemon.collect.groups import SILENT_SECONDS, Source
from rankcast_daemon.collect.inbox import Inbox
from rankcast_daemon.collect.ledger import Ledger
from rankcast_daemon.collect.pool import Pool
from rankcast_daemon.collect.reception import Reception
from rankcast_daemon.collect.renders import Renders
from rankcast_daemon.collect.scribe import Scribe
from rankcast_daemon.settings import Settings

Reply = Callable[[wire.Message], None]

PUSH_BACK_SECONDS = 0.05
_OFFERS_PER_SECOND = 2000
"""Ranks are asked to slow their offers, and so to batch more, past this rate."""
_FAILING_SECONDS = 60.0
_STUCK_SECONDS = 600.0
"""How long a run that everyone has left waits for a failing sink or folder, and for one that is merely slow."""
_FAREWELL_SECONDS = 1.0
_RECOVERED_SECONDS = 1.0

log = logging.getLogger("rankcast")


@dataclass(frozen=True)
class Host:
    """What a run has from the daemon around it."""

    settings: Settings
    spool: Spool
    pool: Pool
    wake: Callable[[], None]
    on_leaving: Callable[[bool], None]
    """Runs on the scribe before the last rank is released. It is told whether the inbox is kept."""


class Run:
    def __init__(
        self,
        host: Host,
        run_dir: Path,
        lock: Lock,
        scribe: Scribe,
        ledger: Ledger,
        inbox: Inbox,
        length: int,
        now: float,
    ) -> None:
        self.run_dir, self.ledger = run_dir, ledger
        self.drain_until = 0.0
        """Until then, do not wait for silent ranks."""
        self.is_stopping = False
        """Take nothing more, and write what there is as it stands."""
        self.expects_streams = True
        """Whether this host has rings of the run that have not been heard from."""
        self.is_closed = False
        self.due_at = 0.0
        self._host, self._lock, self._scribe, self._inbox = host, lock, scribe, inbox
        self._delivery = Delivery(run_dir, ledger, inbox, scribe, length)
        self._reception = Reception(ledger, host.spool, inbox.spares)
        self._renders = Renders(ledger, host.pool, run_dir, inbox.files, self.hurry)
        self._unanswered: list[tuple[Source, wire.Offer, list[list[int]], float, Reply]] = []
        self._dismissed: set[int] = set()
        self._leaving: Future[None] | None = None
        self._left_at: float | None = None
        self._is_finished = self._is_full = self._cannot_commit = False
        self._inbox_error = ""
        self._rest_until = self._heard_at = self._logged_at = self._waited_at = self._inbox_failed_at = now

    def hurry(self) -> None:
        self.due_at = min(self.due_at, self._rest_until)

    @property
    def is_leaving(self) -> bool:
        return self._leaving is not None

    def join(self, identity: Identity, offer: wire.Offer, now: float) -> Source:
        source = self.ledger.join(identity, offer.launch, now, is_orphan=offer.state == wire.DEAD)
        source.is_local = any((folder / f"{identity.stream}.ring").exists() for folder in self._host.spool.folders)
        self._logged_at = now
        return source

    def take(self, source: Source, offer: wire.Offer, frames: Sequence[bytes], reply: Reply, now: float) -> None:
        wanted: list[list[int]] = []
        pause = 0.0
        if offer.end > source.offset:
            if self._admits(source):
                self._logged_at, self._is_finished = now, False
                try:
                    wanted = self._reception.read_log(source, offer, frames, now)
                except OSError as error:
                    self._report_inbox(error, now)
                    pause = PUSH_BACK_SECONDS
            else:
                pause = PUSH_BACK_SECONDS
        self._reception.read_state(source, offer, now)
        self._heard_at = now
        if offer.waiting or offer.state != wire.OPEN:
            self._waited_at = now
        self._unanswered.append((source, offer, wanted, pause, reply))
        self.hurry()

    def _admits(self, source: Source) -> bool:
        if self.is_stopping or self.is_leaving or self._cannot_commit:
            return False
        if not self._is_full and self.ledger.held_bytes <= self._host.settings.inbox_bytes:
            return True
        # A full inbox that cannot empty by itself lets in the one rank that it is waiting for.
        return source.number == self.ledger.blocker and not self._renders.backlog and not self._inbox.outbox_bytes

    def _report_inbox(self, error: Exception, now: float) -> None:
        self._inbox_error, self._inbox_failed_at = f"the daemon cannot write its inbox in {self._inbox.home}", now
        text = f"{self._inbox_error} ({error}). Records wait in the ranks' rings; free some room there."
        self.ledger.notices.trouble("inbox", text, now)

    def advance(self, now: float) -> None:
        began, urgent = time.process_time(), now - self._waited_at < 0.25
        try:
            if not self.is_leaving:
                self._work(now, urgent)
                self._cannot_commit = False
        except (sqlite3.OperationalError, OSError) as error:
            self._report_inbox(error, now)
            self._cannot_commit = True
        if self._inbox_error and not self._cannot_commit and now - self._inbox_failed_at > _RECOVERED_SECONDS:
            self._inbox_error = ""
            self.ledger.notices.recovery("inbox", "the daemon can write its inbox again, and is catching up.")
        self._consider_leaving(now)
        # Resting in proportion to the work keeps commits large and rare when there are many ranks.
        self._rest_until = now + min((time.process_time() - began), 0.25)
        self._answer(now)
        is_active = self._delivery.is_working or self.is_leaving or not self._is_attended()
        self.due_at = max(self._rest_until, now + (0.01 if urgent else 0.1 if is_active else 0.5))
        if self._left_at is not None and (now > self._left_at + _FAREWELL_SECONDS or self._all_dismissed()):
            self.close(discard=self._can_discard())

    def _work(self, now: float, urgent: bool) -> None:
        ledger, inbox, delivery = self.ledger, self._inbox, self._delivery
        ledger.sweep(now, time.time(), force=self.is_stopping)
        if ledger.changes:
            inbox.commit(ledger)
        if ledger.sources or inbox.outbox_bytes:
            delivery.advance(now, urgent=urgent or not self._is_attended())
        self._renders.submit(now, inbox.next_event, delivery.written_until)
        self._is_full = self._used_bytes() > self._host.settings.inbox_bytes
        is_idle = now - self._logged_at > self._host.settings.idle_seconds
        is_over = not self._is_attended() and not self._awaits_ranks(now)
        if (is_idle or is_over) and ledger.is_empty and (delivery.is_written or not ledger.sources):
            self._is_finished = delivery.finish_sinks() and is_over
        else:
            self._is_finished = False

    def _used_bytes(self) -> int:
        return self.ledger.held_bytes + self.ledger.scalar_bytes() + self._inbox.outbox_bytes

    def _is_attended(self) -> bool:
        return not self.is_stopping and any(launch.is_live for launch in self.ledger.launches.values())

    def _awaits_ranks(self, now: float) -> bool:
        hurried = self.is_stopping or now < self.drain_until
        return not hurried and any(presence.awaits_ranks(launch, now) for launch in self.ledger.launches.values())

    @property
    def has_streams(self) -> bool:
        return self.expects_streams or any(not source.is_gone for source in self.ledger.sources.values())

    def _consider_leaving(self, now: float) -> None:
        if self._leaving is None and (self.is_stopping or not (self._is_attended() or self.has_streams)):
            still = now - max(self._delivery.moved_at, self._heard_at, self._logged_at)
            is_failing = bool(self._holdup())
            if self._is_finished or (still > (_FAILING_SECONDS if is_failing else _STUCK_SECONDS)):
                keeps = not self._can_discard()
                self._leaving, self._logged_at = self._scribe.submit(lambda: self._host.on_leaving(keeps)), now
        if self._leaving and self._left_at is None and (self._leaving.done() or now - self._logged_at > SILENT_SECONDS):
            self._left_at = now

    def _can_discard(self) -> bool:
        return self._is_finished and all(source.state != wire.OPEN for source in self.ledger.sources.values())

    def _all_dismissed(self) -> bool:
        sources = self.ledger.sources.values()
        return all(s.number in self._dismissed for s in sources if s.state == wire.CLOSED and s.is_waiting)

    def _answer(self, now: float) -> None:
        if not self._unanswered:
            return
        ledger, progress = self.ledger, self._delivery.progress
        unanswered, self._unanswered = self._unanswered, []
        is_attended, holdup = self._is_attended(), self._holdup()
        if not is_attended:
            for launch in ledger.launches.values():
                if not presence.awaits_ranks(launch, now):
                    presence.warn_if_split(ledger, launch)
        # The last rank is held until the sinks have finished, because its exit may end the daemon.
        may_go = is_attended or (self._is_finished and (self._left_at is not None or self.has_streams))
        audience = presence.audience(ledger, self._dismissed, now) if ledger.notices else None
        children = self._children_pending() if any(offer.waiting for _, offer, *_ in unanswered) else Counter()
        crowd = len(ledger.sources) / _OFFERS_PER_SECOND
        for source, offer, wanted, pause, reply in unanswered:
            source.answered_at = now
            notices = ledger.notices.take() if source is audience else []
            if self._cannot_commit:
                reply(wire.Receipt(offer.start, pause=PUSH_BACK_SECONDS * 4, notices=notices, holdup=holdup))
                continue
            delivered, settled = progress.get(source.number, (0, 0))
            is_delivered = (delivered, settled) == (source.received, source.offset) and not children[source.stream]
            ended = source.state != wire.OPEN and offer.state != wire.OPEN and offer.start == offer.end
            done = ended and (is_delivered or self._is_finished) and may_go and not (notices and ledger.notices)
            if done:
                self._dismissed.add(source.number)
            rest = max(pause, crowd) if crowd > 0.1 and source.offset >= offer.end else pause
            pending = children[source.stream]
            facts = (delivered, settled, pending, ended, done, notices, holdup)
            reply(wire.Receipt(source.offset, source.launch, rest, wanted, *facts))

    def _children_pending(self) -> Counter[str]:
        pending: Counter[str] = Counter()
        for source in self.ledger.sources.values():
            if source.is_child and source.state != wire.OPEN:
                pending[source.owner] += source.received - self._delivery.progress.get(source.number, (0, 0))[0]
        return pending

    def _holdup(self) -> str:
        return self._inbox_error or self._delivery.holdup()

    def review(self, rings: set[str], now: float) -> None:
        presence.review(self.ledger, rings, now, is_draining=now < self.drain_until)
        presence.forget_children(self.ledger, self._delivery.progress, now)

    def status(self, now: float) -> dict[str, Any]:
        sinks = self._delivery.sinks()
        for name, exporter in self._delivery.exporters.items():
            sinks[name]["pid"] = exporter.pid
        return {
            "dir": str(self.run_dir),
            "counts": self.ledger.manifest()["counts"],
            "world_size": self.ledger.launches[max(self.ledger.launches)].world_size if self.ledger.launches else 0,
            "ranks": presence.describe(self.ledger, now),
            "sinks": sinks,
            "inbox_bytes": self._used_bytes(),
            "renders": self._renders.backlog,
            "is_written": self.ledger.is_empty and not self._delivery.is_working,
        }

    def close(self, *, discard: bool) -> None:
        """Let go of the run. Unless `discard`, the inbox stays for the next daemon."""
        self.is_closed = True
        for _, offer, _, _, reply in self._unanswered:
            reply(wire.Receipt(offer.start, pause=PUSH_BACK_SECONDS))
        self._renders.cancel()
        self._delivery.stop()
        self._scribe.stop()
        if discard:
            self._remove_dead_rings()
        self._inbox.close(discard=discard)
        self._lock.release()
        log.info("run closed", extra={"run": str(self.run_dir), "complete": discard})

    def _remove_dead_rings(self) -> None:
        """A rank that was killed while it waited in `close` has been delivered, but could not remove its ring."""
        for path in self._host.spool.rings():
            with contextlib.suppress(ValueError, OSError):
                if path.stem in self.ledger.sources and (ring := Ring.adopt(path)):
                    ring.remove()
