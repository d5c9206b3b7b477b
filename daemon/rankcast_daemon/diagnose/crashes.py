"""Which rank failed first, among the many that one failure brings down."""

import math
import re
import signal
from collections.abc import Callable
from itertools import pairwise

from rankcast_core.runfolder import outcomes
from rankcast_core.runfolder.alerts import CRASH, ERROR
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.diagnose import stalls, words
from rankcast_daemon.diagnose.evidence import Evidence, Finding, Rank

_LINK = re.compile(
    r"gloo[/\\]|NCCL (error|communicator|timeout)|\bDist(Backend|Network|Store)Error|c10d::|ProcessGroup\w*\.cpp"
    r"|BrokenBarrierError|monitoredBarrier|Watchdog caught",
    re.IGNORECASE,
)
_BROKEN_PIPE = re.compile(r"(closed|reset) by peer|broken ?pipe|^(EOF|ConnectionReset)Error", re.IGNORECASE)
"""It may have led to another rank, or to anything else."""
_TIMEOUT = re.compile(r"timed? ?out|failed to pass", re.IGNORECASE)
_ENDED_BY_LAUNCHER = re.compile(
    r"killed by signal: (Terminated|Interrupt)|SIGTERM|SignalException|^exit code (143|-?15)$"
)
_ASKED = (-signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP)
_TOGETHER, _KILLED_TOGETHER = 2, 0.1
"""Seconds within which two exceptions, or two deaths, are both first."""
_WENT_ON = 1.5
"""Seconds for which another rank outlives one that the launcher did not end."""
_HANDLER = 0.3
_ERROR_CHARACTERS = 200

FINISHED, RAISED, EXITED, CUT_OFF, TIMED_OUT, ENDED, DIED = range(7)


def way(rank: Rank) -> int:
    """How a rank that has ended did. The second and third are its own doing, and the next three are not."""
    error, outcome = rank.facts.get("error", ""), rank.facts.get("outcome")
    if not outcome:
        return FINISHED if rank.has_closed else DIED
    if outcome == outcomes.INTERRUPTED or _ENDED_BY_LAUNCHER.search(error):
        return ENDED
    # A trainer may wrap the error, so the lines that say what it came from count too.
    causes = [line for line in rank.facts.get("traceback", "").splitlines() if not line.startswith(" ")]
    if found := next(filter(_LINK.search, [error, *causes]), None):
        return TIMED_OUT if _TIMEOUT.search(found) else CUT_OFF
    return RAISED if rank.facts.get("traceback") else EXITED


class Crashes:
    def __init__(self, evidence: Evidence, about: Callable[[Rank], tuple[int | None, str]]) -> None:
        """`about` gives a rank's last step, and its last system figures in words."""
        self._evidence, self._about = evidence, about
        self._ways: dict[Rank, tuple[int, int]] = {}

    def verdict(self, now: float, hung: list[int] | None, *, is_final: bool) -> Finding | None:
        """A crash, or the stall that the job died of. None while there is no fault, or it is too early to say.

        `hung` has the ranks of a stall that stands, if one does.
        """
        by_way = self._by_way()
        if not (failed := [rank for how in range(RAISED, DIED + 1) for rank in by_way[how]]):
            return None
        first = min(map(_ended, failed))
        died, cut_off = by_way[DIED], by_way[CUT_OFF] + by_way[TIMED_OUT]
        seen = [rank for rank in died if _was_seen(rank)]
        # Once the job has been asked to end, a handler may raise anything.
        asked_at = min((_ended(it) for it in seen if it.facts["exit_status"] in _ASKED), default=math.inf)
        raised, exited = ([it for it in by_way[how] if _ended(it) < asked_at - _HANDLER] for how in (RAISED, EXITED))
        if hang := self._hang(by_way, first, now, is_final):
            return hang if isinstance(hang, Finding) else None
        killed = [rank for rank in seen if _was_killed(rank)]
        if hung is not None and not raised and not (killed and killed[0].number in hung):
            return None  # someone is clearing up after the hang
        if raised and not (killed and _ended(killed[0]) < _ended(raised[0]) - 1):
            if not is_final and now < _ended(raised[0]) + TIMEOUTS.other_failures:
                return None
            return self._finding([it for it in raised if _ended(it) <= _ended(raised[0]) + _TOGETHER], failed)
        if killed:
            return self._of_killed(killed, died, failed)
        if not is_final and now < first + TIMEOUTS.other_failures:
            return None
        if by_way[ENDED] and _ended(by_way[ENDED][0]) <= first + _WENT_ON and not exited:
            return None  # Ctrl-C, or a launcher's polite request
        if exited:
            return self._finding([it for it in exited if _ended(it) <= _ended(exited[0]) + _TOGETHER], failed)
        return self._of_vanished(died, cut_off, by_way[FINISHED], failed, now, is_final)

    def _by_way(self) -> dict[int, list[Rank]]:
        """The ranks that have ended, the earliest first."""
        by_way: dict[int, list[Rank]] = {how: [] for how in range(DIED + 1)}
        for rank in sorted((it for it in self._evidence.ranks.values() if it.ended_at is not None), key=_ended):
            by_way[self._way(rank)].append(rank)
        broken = [rank for rank in by_way[RAISED] if _BROKEN_PIPE.search(rank.facts.get("error", ""))]
        causes = [it for it in by_way[RAISED] if it not in broken] + list(filter(_was_seen, by_way[DIED]))
        if broken[1:] or (broken and any(_ended(rank) < _ended(broken[0]) for rank in causes)):
            by_way[RAISED] = [rank for rank in by_way[RAISED] if rank not in broken]
            by_way[CUT_OFF] += broken
        return by_way

    def _of_killed(self, killed: list[Rank], died: list[Rank], failed: list[Rank]) -> Finding:
        """Neighbours saw these die, in this order."""
        alike = [rank for rank in killed if rank.facts["exit_status"] == killed[0].facts["exit_status"]]
        is_sweep = all(_ended(b) - _ended(a) <= _KILLED_TOGETHER for a, b in pairwise(alike))
        # A script that kills them one by one leaves no witness for the last.
        if is_sweep and len(died) == len(self._evidence.ranks) and len(alike) >= max(len(died) - 1, 2):
            return self._finding(died, failed, is_named=False)
        return self._finding([rank for rank in alike if _ended(rank) <= _ended(alike[0]) + _KILLED_TOGETHER], failed)

    def _way(self, rank: Rank) -> int:
        if (known := self._ways.get(rank)) is None or known[0] != len(rank.facts) + rank.has_closed:
            known = self._ways[rank] = len(rank.facts) + rank.has_closed, way(rank)
        return known[1]

    def _hang(self, by_way: dict[int, list[Rank]], first: float, now: float, is_final: bool) -> Finding | bool:
        """The stall that came before, if the first to go were only waiting. True if it is too early to tell."""
        evidence, pace, timed_out = self._evidence, self._evidence.pace, by_way[TIMED_OUT]
        is_timeout = bool(timed_out) and _ended(timed_out[0]) <= first + _TOGETHER
        is_long = pace.has_logged and first - pace.logged_at > max(5, 5 * pace.usual_gap, 2 * pace.longest_gap)
        own = by_way[RAISED] + by_way[EXITED]
        if not (is_timeout or is_long) or any(_ended(rank) <= first + 0.1 for rank in by_way[RAISED]):
            return False
        if is_timeout and not is_final and now < first + TIMEOUTS.other_failures:
            return True
        scene = stalls.look(evidence, first, frozenset(rank.number for rank in timed_out if is_timeout))
        if is_timeout:
            who = words.ranks([rank.number for rank in timed_out])
            return stalls.finding(evidence, scene, ERROR, first, f"; {who} timed out, which ended the job")
        is_killed = any((_was_seen(it) and _was_killed(it)) or it in own for it in scene.culprits)
        if scene.is_moving or scene.is_chore or not scene.has_waiters or is_killed:
            return False
        return stalls.finding(evidence, scene, ERROR, first, "; then the job was ended")

    def _of_vanished(
        self,
        died: list[Rank],
        cut_off: list[Rank],
        finished: list[Rank],
        failed: list[Rank],
        now: float,
        is_final: bool,
    ) -> Finding | None:
        """Nobody raised an error of their own, and nobody was seen to be killed."""
        first, ranks = min(map(_ended, failed)), self._evidence.ranks.values()
        # With no witness the order is unknown, but a launcher asks the others to end, and does not kill them.
        killed = [
            it for it in died if it.facts.get("exit_status") and _was_killed(it) and _ended(it) <= first + _TOGETHER
        ]
        if killed := [rank for rank in killed if rank.facts["exit_status"] == -signal.SIGKILL] or killed:
            # A kill of the whole job may have been seen when only some had gone.
            is_known = is_final or now >= min(rank.facts["noticed"] for rank in killed) + 1.2 * TIMEOUTS.review
            return self._finding(killed, failed) if is_known else None
        running = [rank for rank in ranks if rank.ended_at is None]
        unsure = [rank for rank in running if rank.heard_at < first + 0.2]
        if unsure and not is_final and any(now < rank.heard_at + _WENT_ON for rank in unsure):
            return None
        # A rank on another host is only silent. It is taken for dead if it fell silent as the others lost it.
        silent = [rank for rank in unsure if cut_off and rank.heard_at > first - TIMEOUTS.no_pulse]
        gone = [rank for rank in died if _ended(rank) <= first + _WENT_ON] + silent
        seen = list(filter(_was_seen, gone))
        survivors = {it.host for it in ranks if it not in gone and it.heard_at > first + _WENT_ON}
        if not gone:
            early = [rank for rank in finished if _ended(rank) <= first]
            return self._finding(early, failed, is_named=0 < 2 * len(early) <= len(ranks))
        if cut_off and (seen or len(gone) == 1):
            return self._finding(seen[:1] or gone, failed)
        if len(gone) == 1 and self._evidence.world_size == 1:
            return self._finding(gone, failed)
        if any(rank.facts.get("exit_status") == 0 for rank in gone) and not cut_off:
            return None  # `os._exit(0)` is how some jobs end
        if survivors and (len(gone) == 1 or all(rank.host in survivors for rank in gone)):
            return self._finding(gone, failed)
        if is_final and finished and len(gone) == len(failed) and _ended(finished[-1]) > first:
            return self._finding(gone, failed)
        return self._finding(gone, failed, is_named=False) if is_final or now > first + 2 * _WENT_ON else None

    def _finding(self, first: list[Rank], failed: list[Rank], *, is_named: bool = True) -> Finding:
        world_size, lead = self._evidence.world_size, min(first or failed, key=_ended)
        is_named &= len(first) < world_size or world_size == 1
        is_named &= len(first) < len(self._evidence.ranks) or len(first) == 1  # the rest may not have called init
        step, figures = self._about(lead)
        after = " before its first record" if step is None else f" after step {step}"
        subject = words.who(first or failed)
        if not is_named and len(first or failed) > 1:
            subject = "every rank" if len(first or failed) == world_size else f"{len(first or failed):,} ranks"
        verb, cause = _what_happened(lead)
        message = f"{subject} {verb}{after}{cause}"
        if not is_named:
            message += "; no rank is singled out"
        elif others := [rank.number for rank in failed if rank not in first]:
            message += f"; {words.ranks(others)} went down with {words.verb(first, 'it', 'them')}"
        where = lead.facts.get("traceback") or (lead.stack and f"Up to a second before, it was at:\n{lead.stack}")
        detail = "\n".join(filter(None, (f"rank {lead.number}, host {lead.host}, pid {lead.pid}", figures, where)))
        culprits = sorted(rank.number for rank in first) if is_named else []
        return Finding(CRASH, ERROR, culprits, step, None, message, detail.rstrip(), _ended(lead))


def _was_seen(rank: Rank) -> bool:
    """Whether a neighbour saw it die, so that it is known when."""
    return "at" in rank.facts and "exit_status" in rank.facts


def _was_killed(rank: Rank) -> bool:
    return rank.facts["exit_status"] not in (0, *_ASKED)


def _ended(rank: Rank) -> float:
    return rank.heard_at if rank.ended_at is None else rank.ended_at


def _what_happened(rank: Rank) -> tuple[str, str]:
    if error := rank.facts.get("error"):
        return "failed", f": {error.splitlines()[0][:_ERROR_CHARACTERS]}"
    if rank.has_closed:
        return ("failed", "") if rank.facts.get("outcome") else ("closed the run", ", while others still needed it")
    return ("vanished", f", {said}" if (said := describe_status(rank.facts.get("exit_status"))) else " with no word")


def describe_status(status: object) -> str:
    if type(status) is not int:
        return ""
    if status >= 0:
        return f"with exit code {status}"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    return f"killed by {name}" + (", as when memory runs out" if name == "SIGKILL" else "")
