"""A job that has stopped logging, and the ranks that are not where the others wait.

Silence alone is no fault: the job may be evaluating. What tells the two apart is whether the stacks still move.
"""

import math
import re
from collections import Counter
from typing import NamedTuple

from rankcast_core.protocol.pulse import COLLECTIVE, NO_GRAD, PIPELINE, WORK, Place
from rankcast_core.runfolder.alerts import ERROR, INFO, STALL, WARNING
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.diagnose import stacks, words
from rankcast_daemon.diagnose.book import Book
from rankcast_daemon.diagnose.evidence import Evidence, Finding, Rank
from rankcast_daemon.diagnose.stacks import GONE, SILENT, UNSAMPLED, Group

_CHORE = re.compile(
    r"\((\w*_)?(eval|valid|generat|predict|(save|load)_(checkpoint|ckpt|model)|checkpoint\)|save\))"
    r"|torch/(_dynamo|_inductor)/"
)
"""In a stack: what a job does now and then, for a long time."""
_PROMPT = re.compile(r"ipykernel/|IPython/|<stdin>|\bpdb\.py")
_LOOK_SECONDS, _SETTLED_STEPS = 20, 5


class Scene(NamedTuple):
    """Where the ranks have been since they last logged."""

    groups: list[Group]
    culprits: list[Rank]
    is_moving: bool
    is_chore: bool

    @property
    def has_waiters(self) -> bool:
        return any(group.waits for group in self.groups)


def look(evidence: Evidence, end: float, waiting: frozenset[int] = frozenset()) -> Scene:
    """The job as it stood at `end`. The ranks in `waiting` are known to have waited for others."""
    began, start = evidence.pace.logged_at, _start(evidence, end)
    found: list[tuple[Rank, Place | str]] = []
    unreachable, evaluating, is_moving = set(), set(), False
    for rank in evidence.ranks.values():
        visits = evidence.visits(rank, start, end)
        place = visits.most_common(1)[0][0] if visits else None
        if rank.number in waiting:
            line = place.line if place else "an unknown line"
            found.append((rank, place if place and place.activity != WORK else Place(COLLECTIVE, line, "a collective")))
        elif rank.ended_at is not None and rank.ended_at < start:
            found.append((rank, GONE))
        elif not rank.times:
            found.append((rank, UNSAMPLED))
        elif rank.sampled_at < end - TIMEOUTS.no_pulse:
            found.append((rank, SILENT))
            if rank.sampled_at < began - 2 * TIMEOUTS.no_pulse - evidence.pace.usual_gap:
                unreachable.add(rank)  # the job went on long after it fell silent
        else:
            found.append((rank, place or UNSAMPLED))
            is_moving |= _is_moving(visits) and len(evidence.visits(rank, (start + end) / 2, end)) > 1
            if place and place.call == NO_GRAD:
                evaluating.add(rank)
    groups = stacks.grouped(found)
    culprits = [rank for group in _odd_ones(groups) for rank in group.ranks if rank not in unreachable]
    culprits = list(evidence.ranks.values()) if evidence.world_size == 1 else culprits or _laggards(evidence)
    suspects = culprits or [group.ranks[0] for group in groups if group.place and not group.waits]
    is_chore = bool(suspects) and all(rank in evaluating or _is_at_a_chore(rank, groups) for rank in suspects)
    return Scene(groups, sorted(culprits, key=lambda rank: rank.number), is_moving, is_chore)


def _is_at_a_chore(rank: Rank, groups: list[Group]) -> bool:
    """The function that holds the training loop does not count, though it be called `train_and_evaluate`."""
    training = rank.usual_stack + "".join(group.stack for group in groups if group.waits)
    frames = (line for line in rank.stack.splitlines() if _CHORE.search(line))
    return any(line.partition(" ")[2] not in training or line.startswith("torch/") for line in frames)


def _laggards(evidence: Evidence) -> list[Rank]:
    """Those that have not reached the step at which the others finished."""
    steps = {rank: rank.top_step for rank in evidence.ranks.values() if rank.top_step is not None}
    finished = min((step for rank, step in steps.items() if rank.has_closed), default=-math.inf)
    return [rank for rank, step in steps.items() if rank.ended_at is None and step < finished]


def _start(evidence: Evidence, end: float) -> float:
    """Of the samples that count. After its last record, the job still went on for part of a step."""
    began = evidence.pace.logged_at
    return max(end - _LOOK_SECONDS, began + min((end - began) / 3, 2 * evidence.pace.usual_gap + 1))


def _is_moving(visits: Counter[Place]) -> bool:
    """A loop that waits for something goes round a few lines. One that works is seen inside torch, or all over."""
    return len(visits) >= 6 or (len(visits) > 1 and any(place.call.startswith("torch.") for place in visits))


def _odd_ones(groups: list[Group]) -> list[Group]:
    known = [group for group in groups if group.state != UNSAMPLED]
    if any(group.waits for group in known) and (absent := [group for group in known if not group.waits]):
        # Most ranks on one line are more likely to wait there, in a way that we do not know, than to be at fault.
        most = max(sum(len(group.ranks) for group in known) / 2, 2)
        return [group for group in absent if len(group.ranks) <= most or group.place is None]
    present = [group for group in known if group.state != GONE]
    if not present or (crowd := present[0]).place is None or crowd.place.activity == PIPELINE:
        return []
    if 2 * len(crowd.ranks) <= sum(len(group.ranks) for group in present):
        return []
    # A rank may stop for its GPU on a line of its own, as rank zero does to print.
    return [group for group in present[1:] if not group.waits or (group.place and group.place.activity == COLLECTIVE)]


def finding(evidence: Evidence, scene: Scene, level: str, end: float, ending: str = "") -> Finding:
    pace = evidence.pace
    step = pace.steps[-1][1] if pace.steps else None
    since = "since the start" if not pace.has_logged else "" if step is None else f"since step {step}"
    message = f"no rank has logged for {words.seconds(end - pace.logged_at)} {since}".strip()
    if level == INFO:
        message += ", as in a long evaluation"
    message += f": {stacks.in_a_line(scene.groups)}{ending}"
    culprits = [] if level == INFO else [rank.number for rank in scene.culprits]
    if (missing := evidence.world_size - len(evidence.ranks)) and not evidence.are_ranks_optional:
        message += f"; {missing:,} of the ranks never called init"
    elif not culprits and level != INFO:
        message += "; no rank is singled out"
    return Finding(STALL, level, culprits, step, None, message, stacks.in_full(scene.groups), pace.logged_at)


class Stalls:
    def __init__(self, evidence: Evidence, book: Book, timeout: float | None) -> None:
        self._evidence, self._book, self._timeout = evidence, book, timeout
        self._since = -math.inf
        """When the stall that has an open alert began, unless an earlier daemon raised that."""
        self._look_at = 0.0

    def patience(self) -> float:
        pace = self._evidence.pace
        if not pace.has_logged:  # one rank may be downloading the data, or compiling
            return max(self._timeout, TIMEOUTS.stall) if self._timeout else TIMEOUTS.first_record
        if self._timeout is not None:
            return self._timeout
        return max(TIMEOUTS.stall, 5 * pace.usual_gap, 1.5 * pace.longest_gap)

    def review(self, now: float) -> None:
        pace, alert = self._evidence.pace, self._book.open(STALL)
        if alert and pace.has_logged and pace.logged_at > self._since:
            self.resolve()
            return
        quiet = now - pace.logged_at
        if quiet < (self._timeout or TIMEOUTS.stall) or now < self._look_at or quiet < (patience := self.patience()):
            return
        start, ranks = _start(self._evidence, now), self._evidence.ranks.values()
        if any(now - TIMEOUTS.no_pulse <= rank.sampled_at < start + 5 * TIMEOUTS.sample for rank in ranks):
            return  # it has not been seen in the stall yet, and is not known to be silent
        self._look_at, self._since = now + min(quiet / 4, 10), pace.logged_at
        scene = look(self._evidence, now)
        if (level := self._level(scene, quiet, patience)) is None:
            return
        found = finding(self._evidence, scene, level, now)
        if alert is None:
            is_news = level != INFO or not self._book.has(STALL, INFO)
        else:
            is_news = found.ranks != alert["ranks"] if found.ranks else not alert["ranks"] and level != alert["level"]
        if is_news and (alert is None or level != INFO):
            self._book.write(found, alert)

    def resolve(self) -> None:
        if alert := self._book.open(STALL):
            # If nobody waited and it passed by itself, it was only a pause.
            self._book.change(alert, resolved=True, level=INFO if alert["level"] == WARNING else alert["level"])

    def _level(self, scene: Scene, quiet: float, patience: float) -> str | None:
        """None if there is nothing to say."""
        pace, ranks = self._evidence.pace, self._evidence.ranks.values()
        is_excused = scene.is_moving or (scene.is_chore and quiet < max(5 * patience, 3 * TIMEOUTS.stall))
        if not is_excused and self._evidence.world_size > 1 and (scene.has_waiters or scene.culprits):
            return ERROR
        is_ending = any(rank.ended_at is not None for rank in ranks) and not scene.has_waiters
        is_settled = pace.has_logged if self._timeout else len(pace.steps) >= _SETTLED_STEPS
        if is_ending or not is_settled or any(_PROMPT.search(rank.stack) for rank in ranks):
            return None
        return INFO if is_excused else WARNING
