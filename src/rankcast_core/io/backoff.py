"""How long to wait before trying again."""


class Backoff:
    def __init__(self, first: float, longest: float, growth: float = 2) -> None:
        self._first, self._longest, self._growth = first, longest, growth
        self._delay = first

    def next(self) -> float:
        """The seconds to wait after one more failure."""
        delay = min(self._delay, self._longest)
        self._delay = delay * self._growth
        return delay

    def reset(self) -> None:
        self._delay = self._first
