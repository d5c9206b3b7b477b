"""What a sink is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rankcast_core.events import Event


class Sink(ABC):
    """Takes a run's events somewhere. It runs in a process of its own, so it may block or raise.

    Events come in the order of `events.jsonl`. After an exception or a kill, a new instance gets `state` as the last
    `flush` returned it, and every event since. What it prints is shown by rank zero.

    Register a subclass under the `rankcast.sinks` entry point; its name there is the name that `init` takes.

        class Losses(Sink):
            def write(self, events):
                for event in events:
                    if event.kind == "scalar" and event.key == "train/loss":
                        print(event.step, event.value)
    """

    def __init__(self, run_dir: Path, options: Mapping[str, Any], state: Any) -> None:
        self.run_dir = run_dir
        self.options = options

    @abstractmethod
    def write(self, events: Sequence[Event]) -> None:
        """Take the next batch."""

    def flush(self) -> Any:  # noqa: B027
        """Make what was written safe from a kill. May return JSON data, to be the next instance's `state`."""

    def close(self) -> None:  # noqa: B027
        """Finish. Called once, after the last `flush`."""
