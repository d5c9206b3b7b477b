"""Where the ranks are, with like ranks grouped."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from rankcast_core.protocol.pulse import WORK, Place
from rankcast_daemon.diagnose import words
from rankcast_daemon.diagnose.evidence import Rank

_MOST_GROUPS = 6


class Group(NamedTuple):
    ranks: list[Rank]
    place: Place | None
    """None for ranks that are silent, or have ended."""
    state: str = ""
    """What those are, in words."""

    @property
    def waits(self) -> bool:
        return self.place is not None and self.place.activity != WORK

    @property
    def stack(self) -> str:
        """The commonest among its ranks."""
        if (place := self.place) is None:
            found = [rank.stack for rank in self.ranks]
        else:
            found = [text for rank in self.ranks for at, text in rank.stacks.items() if at[:2] == place[:2]]
        return Counter(found).most_common(1)[0][0] if found else ""

    def describe(self, *, with_hosts: bool = True) -> str:
        who = words.who(self.ranks) if with_hosts else words.ranks([rank.number for rank in self.ranks])
        if self.place is None:
            return f"{who} {words.verb(self.ranks, 'is', 'are')} {self.state}"
        return f"{who} {words.doing(self.ranks, self.place)}"


SILENT, GONE, UNSAMPLED = "silent", "gone", "not sampled"
_MEANINGS = {
    SILENT: "It holds the GIL in one long call, is suspended, or cannot reach the daemon. It was last seen at:",
    GONE: "It has ended, and was last seen at:",
}


def grouped(found: Iterable[tuple[Rank, Place | str]]) -> list[Group]:
    """The largest first. Ranks that work on one line are alike, whatever that line has called."""
    groups: dict[Place | str, list[Rank]] = {}
    for rank, where in sorted(found, key=lambda pair: pair[0].number):
        is_work = isinstance(where, Place) and where.activity == WORK
        groups.setdefault(where._replace(call="") if isinstance(where, Place) and is_work else where, []).append(rank)
    made = [Group(ranks, None, it) if isinstance(it, str) else Group(ranks, it) for it, ranks in groups.items()]
    return sorted(made, key=lambda group: -len(group.ranks))


def in_a_line(groups: list[Group]) -> str:
    """`1,023 ranks wait in ...; rank 612 is at ...`."""
    shown = groups if len(groups) <= 3 else [groups[0], *groups[-2:]]
    rest = sum(len(group.ranks) for group in groups) - sum(len(group.ranks) for group in shown)
    texts = [group.describe(with_hosts=not group.waits and len(group.ranks) <= 8) for group in shown]
    return "; ".join(texts + ([f"{rest:,} more are elsewhere"] if rest else []))


def in_full(groups: list[Group], most: int = _MOST_GROUPS) -> str:
    """Each group with its stack. Where there are many, the largest and the smallest."""
    shown = groups if len(groups) <= most else groups[: most // 3] + groups[most // 3 - most :]
    blocks = []
    for group in shown:
        lines = group.stack.splitlines()
        meaning = [_MEANINGS[group.state]] if lines and group.state in _MEANINGS else []
        blocks.append("\n    ".join([group.describe(), *meaning, *lines]))
    if len(groups) > most:
        blocks.append(f"and {len(groups) - most:,} more groups")
    return "\n".join(blocks)
