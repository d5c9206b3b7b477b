"""When to log, decided from the step alone."""

import re
from numbers import Integral

_INTERVAL = re.compile(r"\s*([0-9]{1,18})\s*(ba|ep)\s*")


class Schedule:
    """Says at which steps to log. It never looks at a clock, so all ranks agree.

    Args:
        interval: `100` or `"100ba"` for steps 0, 100, 200, …; `"2ep"` for the first step seen in epochs 0, 2, 4, …
        ramp: Also be due at 1, 2, 4, … below the interval, in the interval's unit, to watch the start of training.

    Raises:
        ValueError: The interval is not one of those forms.

    Example:
        >>> pictures = Schedule(8, ramp=True)
        >>> [step for step in range(20) if pictures.due(step)]
        [0, 1, 2, 4, 8, 16]
    """

    def __init__(self, interval: int | str, *, ramp: bool = False) -> None:
        self._every, self._unit = _parse(interval)
        self._ramp = ramp
        self._answered_step: int | None = None
        self._epoch: int | None = None

    def due(self, step: int, epoch: float | None = None) -> bool:
        """Whether to log now. Micro-batches that share a step get `True` only once.

        `epoch` is needed with an interval in epochs; a fractional one counts as the epoch that it lies in. Steps may
        go back, as they do after a resume.

        Example:
            >>> each_epoch = Schedule("1ep")
            >>> [each_epoch.due(step, epoch=step // 2) for step in range(4)]
            [True, False, True, False]
        """
        step = int(step)
        if step == self._answered_step:
            return False
        due = self._starts_epoch(epoch) if self._unit == "ep" else self._falls_on(step)
        self._answered_step = step if due else None
        return due

    def _starts_epoch(self, epoch: float | None) -> bool:
        if epoch is None:
            raise ValueError(f"{self!r} counts epochs; call due(step, epoch)")
        previous, self._epoch = self._epoch, int(epoch)
        return self._epoch != previous and self._falls_on(self._epoch)

    def _falls_on(self, count: int) -> bool:
        return count % self._every == 0 or (self._ramp and 0 < count < self._every and count.bit_count() == 1)

    def __repr__(self) -> str:
        return f"Schedule('{self._every}{self._unit}'{', ramp=True' if self._ramp else ''})"


def _parse(interval: object) -> tuple[int, str]:
    every, unit = 0, "ba"
    if isinstance(interval, Integral) and not isinstance(interval, bool):
        every = int(interval)
    elif isinstance(interval, str) and (match := _INTERVAL.fullmatch(interval)):
        every, unit = int(match[1]), match[2]
    if every < 1:
        cure = "write 100, '100ba' or '1ep'"
        raise ValueError(f"interval {interval!r} is not a positive whole number of steps or epochs; {cure}")
    return every, unit
