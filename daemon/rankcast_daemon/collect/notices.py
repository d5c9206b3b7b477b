"""Lines for the user, waiting for rank zero's next offer. They are bounded, so trouble cannot flood a terminal."""

from __future__ import annotations

import logging
from collections import defaultdict, deque
from collections.abc import Hashable

_MOST_WAITING = 10_000
_MOST_TOPICS = 100
_SPELLS, _QUIET_SECONDS = 3, 600.0
_REPLY_CHARACTERS = 1 << 20

log = logging.getLogger("rankcast")


class Notices:
    def __init__(self, run: str) -> None:
        self._run = run
        self._lines: deque[list[str]] = deque(maxlen=_MOST_WAITING)
        self._topics: set[Hashable] = set()
        self._troubles: set[str] = set()
        self._spells: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_SPELLS))

    def __bool__(self) -> bool:
        return bool(self._lines)

    def post(self, text: str, stream: str = "err") -> None:
        self._lines.append([stream, text[:_REPLY_CHARACTERS].encode(errors="replace").decode()])
        if stream == "err":
            log.warning(text, extra={"run": self._run})

    def once(self, topic: Hashable, text: str) -> None:
        if topic not in self._topics and len(self._topics) < _MOST_TOPICS:
            self._topics.add(topic)
            self.post(text if len(self._topics) < _MOST_TOPICS else f"{text} Further problems are only counted.")

    def trouble(self, topic: str, text: str, now: float) -> None:
        """Say that something is failing. If it comes and goes, say so for three spells in ten minutes at most."""
        spells = self._spells[topic]
        if topic not in self._troubles and (len(spells) < _SPELLS or now - spells[0] > _QUIET_SECONDS):
            spells.append(now)
            self._troubles.add(topic)
            self.post(text)

    def recovery(self, topic: str, text: str) -> None:
        if topic in self._troubles:
            self._troubles.remove(topic)
            self.post(text)

    def take(self) -> list[list[str]]:
        taken, size = [], 0
        while self._lines and size < _REPLY_CHARACTERS:
            taken.append(self._lines.popleft())
            size += len(taken[-1][1])
        return taken
