"""The signs of a bad value. The daemon raises alerts by them, and a rank decides by them when to store its batches."""

import functools
import math
import re
import statistics
from array import array
from collections import deque
from itertools import pairwise

LOSS, GRADIENT, LEARNING_RATE = "loss", "gradient", "learning rate"

_BEST = re.compile(r"(\b|_)(best|lowest)(\b|_)")
_ROLES = (
    (None, _BEST),
    (GRADIENT, re.compile(r"grad(?!e|u)|gnorm")),
    (LOSS, re.compile(r"(?<!g)loss(?![_/. -]?(scal|weight|coef|factor|mask|count|time|ratio|less|y))|(\b|_)nll")),
    (LEARNING_RATE, re.compile(r"(\b|_)lr(\b|_)|learning[_ -]?rate")),
)
_LEVEL_VALUES, _NOISE_VALUES, _FEWEST_VALUES = 16, 256, 20
NEW_LEVEL = 32
"""So many values in a row out of range are no spike any more."""
LEAST_LEAP = 2
"""A spike is at least so many times the recent level, however smooth the curve is."""


@functools.lru_cache(4096)
def role(key: str) -> str | None:
    """What a key's name says that it is."""
    return next((name for name, pattern in _ROLES if pattern.search(key.lower())), None)


def is_best(key: str) -> bool:
    """Whether it is a best value so far, which often begins as infinity."""
    return _BEST.search(key.lower()) is not None


def may_spike(key: str) -> bool:
    """Whether it is a loss or a gradient's norm."""
    return role(key) == LOSS or (role(key) == GRADIENT and "norm" in key.lower())


def nonfinite(values: float | bytes) -> list[tuple[int, float]]:
    """The NaNs and infinities of one value or a packed row, each with its index."""
    if not isinstance(values, bytes):
        return [] if math.isfinite(values) else [(0, values)]
    if not (b"\x7f" in (tops := values[7::8]) or b"\xff" in tops):  # the byte with the sign and most of the exponent
        return []
    return [(index, value) for index, value in enumerate(array("d", values)) if not math.isfinite(value)]


class RecentRange:
    """How high a curve may go next. That is judged against its level of the moment and its noise over a longer time."""

    def __init__(self) -> None:
        self._values: deque[float] = deque(maxlen=_NOISE_VALUES)
        self._levels: deque[float] = deque(maxlen=_NOISE_VALUES)  # the level that each value came to
        self._last: deque[float] = deque(maxlen=_LEVEL_VALUES)
        self._top = self.level = 0.0
        self._largest_rise = 1.0  # it outlasts the window, for a mean that begins again with each epoch

    def add(self, value: float) -> None:
        """Take a finite value."""
        self._values.append(value)
        self._levels.append(self.level if self._last else value)
        if self.level > 0 and len(self._last) > 2:
            self._largest_rise = max(self._largest_rise, min(value / self.level, 3))
        self._last.append(value)
        self.level = sorted(self._last)[len(self._last) // 2]
        self._top = max(self._top, abs(self.level))

    def is_leap(self, value: float, least: float = LEAST_LEAP) -> bool:
        # A curve that has fallen to almost nothing often doubles, and nobody cares.
        least = max(least, 1.5 * self._largest_rise)
        is_large = value > self.level + max((least - 1) * abs(self.level), self._top / 50)
        return is_large and len(self._values) >= _FEWEST_VALUES and value > self._noise_limit()

    def _noise_limit(self) -> float:
        """Twice the largest rise so far, and 6.5 standard deviations. A positive curve's are of its logarithm."""
        is_positive = min(self._values) > 0 and min(self._levels) > 0
        values, levels = (list(map(math.log, it) if is_positive else it) for it in (self._values, self._levels))
        deviation = statistics.median(abs(b - a) for a, b in pairwise(values)) / 0.95
        rise = max(value - level for value, level in zip(values, levels, strict=True))
        noise = max(6.5 * deviation, rise * (2 if is_positive else 5)) * (1 + 8 / len(values))
        if is_positive:
            return self.level * math.exp(min(noise, 700))
        return self.level + noise if noise else math.inf
