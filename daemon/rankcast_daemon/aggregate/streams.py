"""A stream, as far as the daemon has read it."""

from dataclasses import dataclass, field
from typing import Any

from rankcast_core.protocol import wire


@dataclass(slots=True)
class StreamState:
    number: int
    id: str
    owner: str
    launch: int
    rank: int
    is_local: bool = False
    offset: int = 0
    received: int = 0
    dropped: int = 0
    rejected: int = 0
    flushed: int = 0
    clock: float = 0.0
    """The rank's own time up to which its records have been read."""
    last_step: int | None = None
    state: str = wire.OPEN
    cohort: int = 0
    process: dict[str, Any] = field(default_factory=dict)
    """A rank's `host`, `pid` and `fingerprint`. If it fails, also `ended`, `error` and `traceback`."""
    outcome: str = ""
    beside: dict[int, int] = field(default_factory=dict)
    """For each later launch, the first record that was logged after that had begun."""
    recorded: str = "running"
    """The outcome that the last `rank` event gave."""
    # The inbox stores the fields above. The rest start afresh with each daemon, which restarts every timeout.
    heard_at: float = 0.0
    logged_at: float | None = None
    caught_up_at: float = 0.0
    """We have everything that the stream held at this time of ours."""
    answered_at: float = float("-inf")
    unread_bytes: int = 0
    figures: dict[str, float] = field(default_factory=dict)
    """Its newest system figures."""
    offered_at: float = float("inf")
    """The rank's own time at its last offer."""
    skew: float = 0.0
    """From the rank's clock to ours, as of its last offer."""
    waiting_since: float | None = None
    mail: list[list[str]] = field(default_factory=list)
    """Notices for this rank's own terminal."""
    forced: int = 0
    """Points that hold a record up to this number wait for nobody."""
    is_lost: bool = False
    """Silent for too long to wait for. It may still come back."""

    @property
    def is_gone(self) -> bool:
        return self.state != wire.OPEN or self.is_lost

    @property
    def is_waiting(self) -> bool:
        return self.waiting_since is not None

    @property
    def is_child(self) -> bool:
        return self.owner != self.id
