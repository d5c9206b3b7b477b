"""What a ledger has changed, for its inbox to store."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from rankcast_daemon.collect.groups import Group, Source, Track
from rankcast_daemon.collect.launches import Launch


@dataclass
class Changes:
    """Since the last commit."""

    sources: dict[int, Source | None] = field(default_factory=dict)
    journal: list[tuple[Any, ...]] = field(default_factory=list)
    """Scalars added and scalar points written, for `Ledger.replay`."""
    needs_snapshot: bool = False
    """Whether a group has changed in a way that the journal does not tell."""
    events: list[dict[str, Any]] = field(default_factory=list)
    unused_files: list[str] = field(default_factory=list)
    launches: set[Launch] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.sources or self.journal or self.needs_snapshot or self.events or self.launches)


@dataclass
class Drift:
    """Since the last snapshot of tracks and groups.

    With a thousand ranks a group is large and changes with every offer, so most commits only add to the journal.
    """

    groups: dict[Group, tuple[Launch, Track]] = field(default_factory=dict)
    tracks: dict[Track, Launch] = field(default_factory=dict)
    written_rows: list[int] = field(default_factory=list)
    values: int = 0
