"""Who had the first NaN or infinity. A step later every rank has one, so only the earliest step says anything."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from rankcast_core.runfolder.alerts import ERROR, INFO, NONFINITE
from rankcast_core.schema import signs
from rankcast_core.schema.signs import GRADIENT, LOSS
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.diagnose import words
from rankcast_daemon.diagnose.book import Book, Fields
from rankcast_daemon.diagnose.evidence import Evidence, Finding

_MOST_KEYS, _MOST_SIDE_ALERTS = 32, 5
_RECOVERED, _LASTING, _OVERFLOWS, _FIRST_OVERFLOWS = 3, 3, 5, 20
"""Points in a row: finite ones that end a case, others that show a lasting one, and more than a loss scaler skips."""
_SAME_CAUSE_SECONDS = 5
_EACH = re.compile(r"(.*)/rank_\d+")

ValuesAt = Callable[[str, int], dict[int, float]]
"""The ranks' own values under a key and step, as far as an unwritten point has them."""


@dataclass(eq=False)
class Case:
    """A key that has stopped being finite."""

    key: str
    step: int
    time: float
    noticed: float
    is_sharded: bool
    """A shard's value says where a parameter lives, not who spoiled it."""
    values: dict[int, float] = field(default_factory=dict)
    """At that step, by rank."""
    seen: dict[int, int] = field(default_factory=dict)
    """Each rank's first such step."""
    good: int = 0
    bad: int = 0
    """Points in a row since then."""
    is_judged: bool = False
    alert: int = 0
    is_inherited: bool = False
    """Whether an earlier daemon raised its alert. Only the recovery is left to see."""
    is_early: bool = False
    """Whether it began with the job, when a loss scaler may need many steps to find its scale."""

    @property
    def outlasts_overflow(self) -> bool:
        return self.bad >= (_FIRST_OVERFLOWS if self.is_early else _OVERFLOWS)


class Nonfinite:
    def __init__(self, evidence: Evidence, book: Book, batch_of: Callable[[list[int], int], str]) -> None:
        self.cases: dict[str, Case] = {}
        self._evidence, self._book, self._batch_of = evidence, book, batch_of
        self._accused: dict[str, list[list[int]]] = {}
        self._raised_at = -math.inf
        self._lost_ranks: set[int] = set()
        """Those with whole rows that are not finite. To go through each would slow the daemon, and add nothing."""
        self.finite_at: dict[str, float] = {}
        """When each loss last had a finite point."""

    def stored(self) -> list[dict[str, Any]]:
        return [asdict(case) for case in self.cases.values() if not case.is_judged]

    def restore(self, stored: Sequence[dict[str, Any]], now: float) -> None:
        self.cases = {case["key"]: replace(Case(**case), time=now, noticed=now) for case in stored}
        for alert in self._book.alerts:
            if alert["kind"] == NONFINITE and not alert["resolved"] and alert["key"] not in self.cases:
                case = Case(
                    alert["key"], alert["step"], now, now, False, is_judged=True, alert=alert["id"], is_inherited=True
                )
                self.cases[case.key] = case

    def add(
        self, rank: int, step: int, keys: Sequence[str], values: Any, is_sharded: bool, time: float, now: float
    ) -> None:
        """Take a record's values."""
        found = [] if rank in self._lost_ranks else signs.nonfinite(values)
        for index, value in found:
            case, is_loss = self.cases.get(key := keys[index]), signs.role(key) == LOSS
            if case is None:
                if len(self.cases) >= _MOST_KEYS * (1 + is_loss):
                    continue
                case = self.cases[key] = Case(
                    key, step, time, now, is_sharded, is_early=len(self._evidence.pace.steps) < 4
                )
            if rank not in case.seen and not case.is_inherited:
                case.seen[rank] = step
                if step < case.step:
                    case.step, case.time, case.values, case.good, case.bad = step, min(time, case.time), {}, 0, 0
                if step == case.step:
                    case.values[rank] = value
            elif is_loss and case.outlasts_overflow and len(found) > _MOST_KEYS and 2 * len(found) > len(keys):
                self._lost_ranks.add(rank)

    def add_point(
        self, key: str, step: int, is_finite: bool, by_rank: Callable[[], dict[int, float]], now: float
    ) -> None:
        """Take a written point of a key that has a case."""
        case = self.cases[key]
        if not is_finite and case.good >= _RECOVERED:  # it recovered and went wrong again, between two reviews
            if not case.is_judged:
                self._judge([case], now, is_final=False)
            if alert := self._alert_of(case):
                self._book.change(alert, resolved=True)
            values = by_rank()
            seen = {rank: step for rank, value in values.items() if not math.isfinite(value)}
            case = self.cases[key] = Case(key, step, now, now, case.is_sharded, values, seen)
        if step == case.step and not (case.bad or case.good) and case.values:
            case.values = by_rank() | {rank: it for rank, it in case.values.items() if not math.isfinite(it)}
        if not is_finite:
            case.good, case.bad = 0, case.bad + 1
        elif case.bad or step > case.step:
            case.good += 1
            self._lost_ranks.clear()

    def review(self, now: float, values_at: ValuesAt, *, is_hurried: bool, is_final: bool) -> None:
        waiting = [case for case in self.cases.values() if not case.is_judged]
        for case in self.cases.values():
            if case.values and not case.bad:
                case.values = values_at(case.key, case.step) | case.values
        # Once a point is written, only other keys' values may be on their way.
        patience = 0 if is_hurried else 2 * TIMEOUTS.calm_offer
        if any(is_final or now >= it.noticed + (patience if it.bad else TIMEOUTS.other_values) for it in waiting):
            self._judge(waiting, now, is_final)
        self._correct_subject()
        for case in list(self.cases.values()):
            alert = self._alert_of(case)
            if alert and case.values:
                self._book.write(self._finding(case, alert["level"]), alert)  # a slow rank's value may have come
            needed = 1 if is_final or signs.role(case.key) == GRADIENT else _RECOVERED
            if case.is_judged and case.good >= needed:
                del self.cases[case.key]
                if alert:
                    self._book.change(alert, resolved=True)

    def _correct_subject(self) -> None:
        """An alert that singled out nobody goes to the loss, if a slow rank's value shows that it began there."""
        unnamed = [
            it for it in self.cases.values() if it.alert and it.is_judged and it.values and not self._culprits(it)
        ]
        for case in self.cases.values() if unnamed else ():
            is_free = case.is_judged and not case.alert and signs.role(case.key) == LOSS
            if is_free and case.step <= unnamed[0].step and not unnamed[0].good and self._culprits(case):
                case.alert, unnamed[0].alert = unnamed[0].alert, 0
                return

    def covers(self, step: int, time: float) -> bool:
        """Whether something else that began then is only a consequence."""
        cases = [case for case in self.cases.values() if signs.role(case.key) == LOSS]
        return any(
            case.step == step or (0 <= time - case.time < _SAME_CAUSE_SECONDS and not case.good) for case in cases
        )

    def _alert_of(self, case: Case) -> Fields | None:
        return next((alert for alert in self._book.alerts if alert["id"] == case.alert), None) if case.alert else None

    def _judge(self, waiting: list[Case], now: float, is_final: bool) -> None:
        gradients = [case for case in self.cases.values() if signs.role(case.key) == GRADIENT]
        real = [case for case in waiting if case not in gradients or case.outlasts_overflow]
        if not real:
            self._judge_overflow([case for case in waiting if case in gradients], is_final)
            return
        has_loss = any(signs.role(case.key) in (LOSS, GRADIENT) for case in real)
        lasting = [case for case in gradients if has_loss and not case.good and case not in real]
        first = self._first_cause(real + lasting)
        is_repeat = (culprits := self._culprits(first)) in self._accused.get(first.key, ())
        if is_repeat and not (first.good or first.bad >= _LASTING or is_final):
            return
        is_new = not (is_repeat and first.good) and not self._is_consequence(first, culprits, now)
        overflow = next(filter(None, map(self._alert_of, lasting + real)), None)
        if is_new and (alert := self._book.write(self._finding(first, ERROR), overflow)):
            for case in lasting + real:
                case.alert = 0
            first.alert, self._raised_at = alert["id"], now
            self._accused.setdefault(first.key, []).append(culprits)
        for case in real + lasting:
            case.is_judged = True

    def _judge_overflow(self, cases: list[Case], is_final: bool) -> None:
        """A loss scaler skips such a step. A case stays open until its gradients are finite again, or never are."""
        first = min(cases, key=lambda case: case.time)
        if not any(it["kind"] == NONFINITE and (it["level"] == INFO or not it["resolved"]) for it in self._book.alerts):
            first.alert = (self._book.write(self._finding(first, INFO)) or {}).get("id", 0)
        for case in cases:
            case.is_judged = bool(case.good) or is_final

    def _first_cause(self, cases: list[Case]) -> Case:
        """The loss if it singles out a rank, else an earlier key that does, else the earliest."""
        cases = sorted(cases, key=lambda case: case.time)
        losses = [case for case in cases if signs.role(case.key) == LOSS]
        lead = (losses or cases)[0]
        peers = [case for case in losses or cases if case.step == lead.step or _same_family(case, lead)]
        earliest = min(case.step for case in peers)
        peers = [case for case in peers if case.step == earliest]
        before = [
            it for it in cases if it not in losses and not it.good and (it.time < lead.time or it.step == earliest)
        ]
        singling = [case for case in peers + before if self._culprits(case)]
        return (singling or [case for case in before if case.step < earliest] or peers)[0]

    def _is_consequence(self, case: Case, culprits: list[int], now: float) -> bool:
        is_loss = signs.role(case.key) == LOSS
        errors = [it for it in self._book.alerts if (it["kind"], it["level"]) == (NONFINITE, ERROR)]
        roles = [signs.role(it["key"]) for it in errors if not it["resolved"]]
        is_fresh = now < self._raised_at + _SAME_CAUSE_SECONDS
        if LOSS in roles or GRADIENT in roles:
            was_unharmed = self.finite_at.get(case.key, -math.inf) > self._raised_at + TIMEOUTS.quiet
            return not (is_loss and (was_unharmed or (culprits and not (is_fresh and _EACH.fullmatch(case.key)))))
        sides = sum(signs.role(it["key"]) not in (LOSS, GRADIENT) for it in errors)
        return signs.role(case.key) is None and ((is_fresh and bool(roles)) or sides >= _MOST_SIDE_ALERTS)

    def _culprits(self, case: Case) -> list[int]:
        bad = sorted(rank for rank, value in case.values.items() if not math.isfinite(value))
        world_size = self._evidence.world_size
        if _EACH.fullmatch(case.key) and world_size > 1:  # one curve for each rank
            family = [it for it in self.cases.values() if _same_family(it, case) and it.step <= case.step]
            bad = sorted({rank for it in family for rank in it.seen})
            return bad if len(bad) < len(self._evidence.ranks) and case.key.endswith(f"_{bad[0]}") else []
        return bad if world_size == 1 or (len(bad) < len(case.values) and not case.is_sharded) else []

    def _finding(self, case: Case, level: str) -> Finding:
        culprits = [] if level == INFO else self._culprits(case)
        bad = {rank: value for rank, value in case.values.items() if not math.isfinite(value)}
        what = f"{case.key} = {words.number(bad[min(bad)] if bad else math.nan)}"
        if level == INFO:
            message = f"{what} at step {case.step}, as when a loss scaler overflows and skips the step"
        elif culprits:
            accused = [self._evidence.ranks[rank] for rank in culprits if rank in self._evidence.ranks]
            message = f"{words.who(accused) if accused else words.ranks(culprits)} {words.verb(culprits, 'is', 'are')} "
            message += f"the first with {what}, at step {case.step}{self._batch_of(culprits, case.step)}"
        else:
            why = "on every rank at once" if len(bad) == len(case.values) > 1 else "and no other rank's value is known"
            why = "in a sharded tensor" if case.is_sharded else why
            message = f"{what} at step {case.step}, {why}, so no rank is singled out"
        detail = words.values(case.key, case.step, case.values, bad)
        return Finding(NONFINITE, level, culprits, case.step, case.key, message, detail, case.time)


def _same_family(one: Case, other: Case) -> bool:
    """Whether they are two ranks' curves from `reduce="each"`."""
    first, second = _EACH.fullmatch(one.key), _EACH.fullmatch(other.key)
    return bool(first and second and first[1] == second[1])
