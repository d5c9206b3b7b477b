"""What a run's state has changed, for its inbox to store."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.points import PendingPoint
from rankcast_daemon.aggregate.streams import StreamState
from rankcast_daemon.aggregate.tracks import Track


@dataclass
class Changes:
    """Since the last commit."""

    streams: dict[int, StreamState | None] = field(default_factory=dict)
    journal: list[tuple[Any, ...]] = field(default_factory=list)
    """Scalars added and scalar points written, for `RunState.replay`."""
    needs_snapshot: bool = False
    """Whether a point has changed in a way that the journal does not tell."""
    has_config: bool = False
    events: list[dict[str, Any]] = field(default_factory=list)
    unused_files: list[str] = field(default_factory=list)
    launches: set[Launch] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.streams or self.journal or self.needs_snapshot or self.events or self.launches)


@dataclass
class SinceSnapshot:
    """Since the last snapshot of tracks and points.

    With a thousand ranks a point is large and changes with every offer, so most commits only add to the journal.
    """

    points: dict[PendingPoint, tuple[Launch, Track]] = field(default_factory=dict)
    tracks: dict[Track, Launch] = field(default_factory=dict)
    written_rows: list[int] = field(default_factory=list)
    parts: int = 0


class HeldFiles:
    """The parcel files that points still need, each given as [name, size]."""

    def __init__(self) -> None:
        self.uses: Counter[str] = Counter()
        self.bytes = 0
        """Of those that are `counted`: held by points that are not written yet."""

    def hold(self, files: list[list[Any]], *, counted: bool) -> None:
        self.uses.update(name for name, _ in files)
        self.bytes += counted * sum(size for _, size in files)

    def release(self, files: list[list[Any]], *, counted: bool) -> list[str]:
        """Returns the names that nothing needs any more."""
        self.uses.subtract(name for name, _ in files)
        self.bytes -= counted * sum(size for _, size in files)
        return [name for name, _ in files if self.uses.get(name) == 0 and not self.uses.pop(name)]
