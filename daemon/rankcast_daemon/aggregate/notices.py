"""Lines for the user, waiting for rank zero's next offer. They are bounded, so trouble cannot flood a terminal."""

import logging
from collections import deque
from collections.abc import Hashable

from rankcast_core.io.throttle import Throttle, Troubles
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate.streams import StreamState

_MOST_WAITING = 10_000
_REPLY_CHARACTERS = 1 << 20

log = logging.getLogger("rankcast")


class Notices:
    def __init__(self, run: str) -> None:
        self._run = run
        self._lines: deque[list[str]] = deque(maxlen=_MOST_WAITING)
        self._once, self._troubles = Throttle(), Troubles()
        self.drops = Throttle(seconds=TIMEOUTS.repeat_drops)

    def __bool__(self) -> bool:
        return bool(self._lines)

    def post(self, text: str, stream: str = "err", to: StreamState | None = None) -> None:
        line = [stream, text[:_REPLY_CHARACTERS].encode(errors="replace").decode()]
        (self._lines if to is None else to.mail).append(line)
        if stream == "err":
            log.warning(text, extra={"run": self._run})

    def once(self, topic: Hashable, text: str, to: StreamState | None = None) -> None:
        if self._once.allows(topic):
            self.post(f"{text} Further problems are only counted." if self._once.is_full else text, to=to)

    def trouble(self, topic: str, text: str, now: float) -> None:
        if self._troubles.begins(topic, now):
            self.post(text)

    def recovery(self, topic: str, text: str) -> None:
        if self._troubles.ends(topic):
            self.post(text)

    def take(self) -> list[list[str]]:
        taken, size = [], 0
        while self._lines and size < _REPLY_CHARACTERS:
            taken.append(self._lines.popleft())
            size += len(taken[-1][1])
        return taken
