"""Decides which of a sink's troubles are worth a line on the user's terminal."""

from __future__ import annotations

from collections import deque

_QUIET_SECONDS = 600.0
_SPELLS = 3
_NOTICES = 20


class Health:
    """One line when trouble starts and one when it ends, for at most three spells in ten minutes."""

    def __init__(self, sink: str) -> None:
        self.failure: str | None = None
        """Why the sink is not running."""
        self.trouble: str | None = None
        """What it says is wrong, while it runs."""
        self._sink = sink
        self._announced = False
        self._spells: deque[float] = deque(maxlen=_SPELLS)
        self._notices: deque[tuple[float, str]] = deque(maxlen=_NOTICES)

    @property
    def error(self) -> str | None:
        return self.failure or self.trouble

    def news(self, now: float) -> str | None:
        if self.error is None and self._announced:
            self._announced = False
            return f"rankcast: sink {self._sink!r} has recovered"
        if self.error is None or self._announced:
            return None
        if len(self._spells) == _SPELLS and now - self._spells[0] < _QUIET_SECONDS:
            return None
        self._spells.append(now)
        self._announced = True
        return (
            f"rankcast: sink {self._sink!r} is failing: {self.error}. "
            "Its records are kept in the run folder, and it will be tried again"
        )

    def admits(self, now: float, line: str) -> bool:
        """Whether to show a line from the sink's stderr. A sink that keeps restarting keeps saying the same."""
        if not line.strip() or any(line == said for _, said in self._notices):
            return False
        if len(self._notices) == _NOTICES and now - self._notices[0][0] < _QUIET_SECONDS:
            return False
        self._notices.append((now, line))
        return True
