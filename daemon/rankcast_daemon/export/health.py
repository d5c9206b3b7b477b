"""Decides which of a sink's troubles are worth a line on the user's terminal."""

from collections import deque

from rankcast_core.io.throttle import Throttle, Troubles
from rankcast_core.timeouts import TIMEOUTS

_NOTICES = 20


class Health:
    def __init__(self, sink: str) -> None:
        self.failure: str | None = None
        """Why the sink is not running."""
        self.trouble: str | None = None
        """What it says is wrong, while it runs."""
        self._sink = sink
        self._troubles = Troubles()
        self._notices = Throttle(times=_NOTICES, seconds=TIMEOUTS.repeat_trouble)
        self._shown: deque[str] = deque(maxlen=_NOTICES)

    @property
    def error(self) -> str | None:
        return self.failure or self.trouble

    def news(self, now: float) -> str | None:
        if self.error is None:
            return f"rankcast: sink {self._sink!r} has recovered" if self._troubles.ends(self._sink) else None
        if not self._troubles.begins(self._sink, now):
            return None
        outlook = "Its records are kept in the run folder, and it will be tried again"
        return f"rankcast: sink {self._sink!r} is failing: {self.error}. {outlook}"

    def admits(self, now: float, line: str) -> bool:
        """Whether to show a line from the sink's stderr. A sink that keeps restarting keeps saying the same."""
        if not line.strip() or line in self._shown or not self._notices.allows(now=now):
            return False
        self._shown.append(line)
        return True
