"""A point while its parts arrive, and the event that it becomes."""

import operator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rankcast_core.schema.reductions import FOLDS, REDUCTIONS
from rankcast_daemon.aggregate import contents

SCALAR = "scalar"

Place = tuple[int, int, int]
"""Where a point lies among its key's: the rewind (how often the steps have gone back), the step, and the repeat of a
picture or a report at that step."""


class RenderResult(NamedTuple):
    """What a render worker made of a point."""

    event: dict[str, Any] | None
    hints: dict[str, str]
    failures: list[str]


@dataclass(slots=True)
class Part:
    """One stream's share of a point."""

    content: Any
    """Totals as their fold keeps them (weight × value for a mean), or for parcels a list of [file name, size]."""
    weight: float
    first_record: float
    """The number of its first record in the stream."""
    time: float
    rank: int
    reduce: str
    logged: Any = None
    """The values as they were logged, if the fold has changed them and they are all that the part has. For a kept
    batch, its path."""
    others: dict[str, Any] | None = None
    """By reduction, the total and weight of values that were logged with another one than `reduce`."""

    def add(self, reduce: str, content: Any, weight: float, time: float) -> None:
        """Take in what the stream logged later at the same step."""
        self.time, self.logged = time, None
        if reduce == self.reduce:
            self.content, self.weight = _added(reduce, self.content, self.weight, content, weight)
        else:
            others = self.others or {}
            share = _added(reduce, *others[reduce], content, weight) if reduce in others else (content, weight)
            self.others = others | {reduce: share}

    def picked(self, pick: contents.Picker) -> "Part":
        """The part of some of its row's keys."""
        others = self.others and {name: (pick(total), weight) for name, (total, weight) in self.others.items()}
        return replace(self, content=pick(self.content), logged=self.logged and pick(self.logged), others=others)

    def shares(self) -> dict[str, Any]:
        """The total and weight of each reduction in it."""
        return {self.reduce: (self.content, self.weight)} | (self.others or {})


def _added(reduce: str, *shares: Any) -> tuple[Any, float]:
    (old, old_weight, new, new_weight), reduction = shares, REDUCTIONS[reduce]
    if reduction.keeps_newest:
        return new, new_weight
    return contents.paired(FOLDS[reduction.fold].combine, old, new), old_weight + new_weight


@dataclass(slots=True, eq=False)
class PendingPoint:
    place: Place
    members: list[int] | None
    opened: float
    parts: dict[int, Part] = field(default_factory=dict)
    """By the stream's number."""
    repeaters: list[int] = field(default_factory=list)
    """Ranks that were already counted in the written point that this one adds to."""
    revision: str | None = None
    """None until it is sealed."""
    turn: int = 0
    """Its place among its track's sealed points."""
    number: int = 0
    """Its row in the inbox, once it has one."""
    rendered: RenderResult | None = None

    @property
    def step(self) -> int:
        return self.place[1]

    def ordered_parts(self) -> list[Part]:
        return sorted(self.parts.values(), key=operator.attrgetter("rank"))

    def files(self) -> list[list[Any]]:
        return [file for part in self.parts.values() for file in part.content]

    def picked(self, pick: contents.Picker) -> "PendingPoint":
        parts = {number: part.picked(pick) for number, part in self.parts.items()}
        return replace(self, parts=parts, repeaters=list(self.repeaters), number=0)

    def event(self, launch: int, kind: str, key: str) -> dict[str, Any]:
        """The fields that do not depend on what was logged."""
        parts = self.parts.values()
        ranks = len({part.rank for part in parts}.difference(self.repeaters))
        fields = {"kind": kind, "launch": launch, "step": self.step, "key": key}
        fields |= {"time": max([part.time for part in parts]), "ranks": ranks}
        return fields | {"revision": self.revision} if self.revision else fields

    def reductions(self) -> set[str]:
        found = {part.reduce for part in self.parts.values()}
        return found.union(*(part.others for part in self.parts.values() if part.others))


def interleaved(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Put a step's keys together, as sinks that make a row per step need, while each key keeps its own order."""
    reached: dict[tuple[str, str], int] = {}
    order = []
    for index, event in enumerate(events):
        track, step = (event["kind"], event["key"]), event["step"]
        reached[track] = step = max(step, reached.get(track, step))
        order.append((step, index))
    return [events[index] for _, index in sorted(order)]
