"""Where a new point, a correction and a late part go among one key's points in one launch."""

import bisect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from rankcast_core.runfolder import events
from rankcast_core.runfolder.events import Event
from rankcast_core.runfolder.points import Media, Point, fold


class Series:
    """Runs of ascending steps, a new one beginning wherever the steps went back.

    A number may stand in for a point. `resolve` gives that point, if a late part has to be folded into it.
    """

    def __init__(self, resolve: Callable[[int], Point] | None = None) -> None:
        self.points: list[Any] = []
        self._steps: list[int] = []
        self._starts = [0]
        self._resolve = resolve

    def extend(self, points: Iterable[Any], steps: list[int], going_back: Iterable[int] = ()) -> None:
        """Add new points. `going_back` are the positions among them, past the first, at which the steps do."""
        if steps and self._steps and steps[0] < self._steps[-1]:
            self._starts.append(len(self._steps))
        self._starts += (len(self._steps) + at for at in going_back)
        self.points += points
        self._steps += steps

    def add(self, point: Point, event: Event) -> None:
        at = self._find(point) if event.revision in (events.REPLACE, events.LATE) else None
        if at is not None and isinstance(point, Media) and point._counts and self.points[at]._counts:
            self.points[at] = point  # a late confusion matrix has the earlier counts in it
        elif event.revision == events.LATE and (at is None or isinstance(point, Media)):
            self._insert(replace(point, ranks=max(point.ranks, 1)), None if at is None else at + 1)
        elif at is None:
            self.extend([point], [point.step])
        elif event.revision == events.REPLACE:
            self.points[at] = point
        else:
            old = self._resolve(self.points[at]) if self._resolve and type(self.points[at]) is int else self.points[at]
            self.points[at] = fold(old, point, event.data.get("reduce", "mean"))

    def _find(self, point: Point) -> int | None:
        """Where the most recent point of this kind and step is."""
        end = len(self.points)
        for start in reversed(self._starts):
            at = bisect.bisect_right(self._steps, point.step, start, end) - 1
            while at >= start and self._steps[at] == point.step:
                if getattr(self.points[at], "kind", "") == getattr(point, "kind", ""):
                    return at
                at -= 1
            end = start
        return None

    def _insert(self, point: Point, at: int | None) -> None:
        if at is None:
            at = bisect.bisect_right(self._steps, point.step, self._starts[-1])
        else:
            self._starts = [start + (start >= at) for start in self._starts]
        self.points.insert(at, point)
        self._steps.insert(at, point.step)
