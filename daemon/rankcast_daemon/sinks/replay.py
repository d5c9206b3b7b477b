"""What the built-in sinks share about the order of events."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rankcast_core import events
from rankcast_core.events import Event


class StartOver(Exception):
    """Raised by a sink whose output is gone or unfinished, to get every event again with no state."""


class Resumes:
    """Follows `launch` events, to tell which events still belong on a curve."""

    def __init__(self, state: Iterable[Sequence[int]] = ()) -> None:
        self._steps = {pair[0]: pair[1] for pair in state}

    def state(self) -> list[tuple[int, int]]:
        return list(self._steps.items())

    def note(self, launch: Event) -> int | None:
        """Take a `launch` event, and return the step from which it voids earlier launches, if it does."""
        step: int | None = launch.data.get("resume_step")
        if step is None or launch.launch in self._steps:
            return None
        self._steps[launch.launch] = step
        return step

    def shows(self, event: Event) -> bool:
        if event.revision == events.LATE:
            return False
        return not (self._steps and events.is_superseded(event.launch, event.step, self._steps))
