"""All the rules for one launch, and when each is asked."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from rankcast_core.protocol.pulse import Place
from rankcast_core.runfolder.alerts import CRASH, ERROR, INFO, STALL
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.diagnose import stacks
from rankcast_daemon.diagnose.book import Book
from rankcast_daemon.diagnose.crashes import Crashes
from rankcast_daemon.diagnose.evidence import Evidence, Finding, Rank
from rankcast_daemon.diagnose.nonfinite import Nonfinite, ValuesAt
from rankcast_daemon.diagnose.spikes import Spikes
from rankcast_daemon.diagnose.stalls import Stalls

if TYPE_CHECKING:
    from rankcast_daemon.diagnose.stragglers import Stragglers

_FIRST_COMPARISON = 10


class Diagnosis:
    def __init__(
        self,
        evidence: Evidence,
        book: Book,
        stall_timeout: float | None,
        batch_of: Callable[[list[int], int], str],
        about: Callable[[Rank], tuple[int | None, str]],
    ) -> None:
        """`batch_of` says where some ranks' batch of a step is, and `about` gives a rank's last step and figures."""
        self.evidence, self._book, self._about = evidence, book, about
        self.nonfinite, self.spikes = Nonfinite(evidence, book, batch_of), Spikes(evidence, book, batch_of)
        self._stalls, self._crashes = Stalls(evidence, book, stall_timeout), Crashes(evidence, about)
        self._stragglers: Stragglers | None = None
        self.watched: dict[bytes, list[tuple[int, str]]] = {}
        """For each row's keys, the place and name of those that the spike rule follows."""
        self.endings_changed_at = -math.inf
        self.has_verdict = self._is_settled = book.open(CRASH) is not None
        """Whether it has said why the job is ending. A hang's verdict is settled, as is an earlier daemon's."""
        self._examined_at, self._compare_at = -math.inf, evidence.pace.logged_at + _FIRST_COMPARISON

    def review(self, now: float, values_at: ValuesAt, *, is_hurried: bool, is_final: bool) -> None:
        """With `is_hurried`, a rank is about to leave. With `is_final`, all have."""
        if self.nonfinite.cases:
            self.nonfinite.review(now, values_at, is_hurried=is_hurried, is_final=is_final)
        self.spikes.review(now, self.nonfinite, is_hurried=is_hurried, is_final=is_final)
        if now < self._examined_at + TIMEOUTS.examine and not (is_final or self.endings_changed_at > self._examined_at):
            return
        self._examined_at = now
        stall = self._book.open(STALL)
        hung = stall["ranks"] if stall and stall["level"] == ERROR and stall["ranks"] else None
        is_ending = is_final or now < self.endings_changed_at + 2 * TIMEOUTS.verdict
        if is_ending and not self._is_settled and (verdict := self._crashes.verdict(now, hung, is_final=is_final)):
            self._conclude(verdict)
        if self.has_verdict:
            return
        if is_final:
            if all(rank.has_closed and not rank.facts.get("outcome") for rank in self.evidence.ranks.values()):
                self._stalls.resolve()
            return
        if hung is None or all(rank.ended_at is None for rank in self.evidence.ranks.values()):
            self._stalls.review(now)
        elif self.evidence.pace.logged_at > now - TIMEOUTS.heartbeat:
            self._stalls.resolve()
        if now >= self._compare_at and len(self.evidence.ranks) > 1 and len(self.evidence.pace.steps) > 2:
            self._compare_at = now + TIMEOUTS.compare_ranks * max(len(self.evidence.ranks) / 200, 1)
            self._compare(now)

    def _compare(self, now: float) -> None:
        if self._stragglers is None:
            from rankcast_daemon.diagnose.stragglers import Stragglers  # not at the top, because it needs numpy

            self._stragglers = Stragglers(self.evidence, self._book, lambda rank: self._about(rank)[1])
        self._stragglers.review(now)

    def _conclude(self, verdict: Finding) -> None:
        self.has_verdict, stall = True, self._book.open(STALL)
        if verdict.kind == CRASH:
            # A job that is ended for hanging has no second fault.
            if verdict.ranks or not stall or stall["level"] == INFO or self._book.open(CRASH):
                self._book.write(verdict, self._book.open(CRASH))
        elif stall is None or verdict.ranks or not stall["ranks"]:
            self._book.write(verdict, stall)
            self._is_settled = bool(verdict.ranks)

    def whereabouts(self, now: float) -> list[stacks.Group]:
        """Where each rank is now."""
        return stacks.grouped((rank, self._where(rank, now)) for rank in self.evidence.ranks.values())

    def _where(self, rank: Rank, now: float) -> Place | str:
        if rank.ended_at is not None:
            return stacks.GONE
        if not rank.times:
            return stacks.UNSAMPLED
        return stacks.SILENT if rank.sampled_at < now - TIMEOUTS.no_pulse else self.evidence.places[rank.visits[-1]]
