"""What the import of one run has to tell the user."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

_MOST_NOTES = 12


class LeftOut(ValueError):
    """A value cannot be imported. The message is what it is counted as, such as "missing files"."""


@dataclass
class Report:
    notes: list[str] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    imported: Counter[str] = field(default_factory=Counter)
    """By kind of event."""
    left_out: Counter[str] = field(default_factory=Counter)

    def lines(self) -> Iterator[str]:
        for lead, found in (("warning: ", self.damage), ("", self.notes)):
            yield from (lead + line for line in found[:_MOST_NOTES])
            if len(found) > _MOST_NOTES:
                yield f"{lead}and {len(found) - _MOST_NOTES:,} more like those"
        if self.left_out:
            counts = self.left_out.most_common()
            named = [f"{what} ({count:,})" for what, count in counts[: 2 * _MOST_NOTES]]
            if rest := sum(count for _, count in counts[len(named) :]):
                named.append(f"others ({rest:,})")
            yield f"left out: {', '.join(named)}"
