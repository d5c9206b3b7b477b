"""What the readers of figures share: rates from running totals, and going on without a figure that is not there."""

import contextlib
import time
from collections.abc import Callable

from rankcast_core.schema.figures import Figures


def gather(*readers: Callable[[], Figures]) -> Figures:
    """A container, a kernel or a GPU may lack any figure, and that must not cost the others."""
    found: Figures = {}
    for read in readers:
        with contextlib.suppress(Exception):
            found |= read()
    return found


class Rates:
    def __init__(self) -> None:
        self._last: dict[str, tuple[float, float]] = {}

    def of(self, totals: Figures) -> Figures:
        """How fast each has grown since it was last given, per second. One that is new or has shrunk is left out."""
        now, rates = time.monotonic(), {}
        for name, total in totals.items():
            then, before = self._last.get(name, (now, total))
            if now > then and total >= before:
                rates[name] = (total - before) / (now - then)
            self._last[name] = now, total
        return rates
