"""Saying a thing once, or seldom, so that no trouble can flood a terminal. The time is an argument."""

import math
from collections.abc import Hashable

from rankcast_core.timeouts import TIMEOUTS


class Throttle:
    """Allows each topic so many `times` in `seconds`, by default once for ever, and so many `topics` in that time."""

    def __init__(self, *, times: int = 1, seconds: float = math.inf, topics: int = 100) -> None:
        self._times, self._seconds, self._topics = times, seconds, topics
        self._said: dict[Hashable, list[float]] = {}

    @property
    def is_full(self) -> bool:
        return len(self._said) >= self._topics

    def allows(self, topic: Hashable = "", now: float = 0.0) -> bool:
        """Whether to say it now. If so, it counts as said."""
        if self.is_full and self._seconds < math.inf:
            self._said = {name: said for name, said in self._said.items() if now - said[-1] <= self._seconds}
        recent = [at for at in self._said.get(topic, ()) if now - at <= self._seconds]
        if len(recent) >= self._times or (self.is_full and topic not in self._said):
            return False
        self._said[topic] = [*recent, now]
        return True


class Troubles:
    """Allows a line when a trouble begins and one when it ends. One that comes and goes is announced three times."""

    def __init__(self) -> None:
        self._throttle = Throttle(times=3, seconds=TIMEOUTS.repeat_trouble)
        self._announced: dict[Hashable, bool] = {}

    def begins(self, topic: Hashable, now: float) -> bool:
        is_news = topic not in self._announced and self._throttle.allows(topic, now)
        return is_news and self._announced.setdefault(topic, True)

    def ends(self, topic: Hashable) -> bool:
        return self._announced.pop(topic, False)
