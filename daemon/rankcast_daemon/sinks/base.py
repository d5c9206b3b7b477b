"""What a sink is, and what it can declare. Built-in sinks and plug-ins use the same class."""

import contextlib
import pkgutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from rankcast_core.runfolder.events import Event
from rankcast_core.runfolder.rows import Row
from rankcast_core.schema import kinds, sink_specs
from rankcast_daemon.sinks import errors

POINT_KINDS = frozenset({"scalar", *(kind.event for kind in kinds.KINDS.values() if not kind.fallback)})
"""The kinds of point that every sink knows. Any newer kind falls back to one of them."""


ROWS = "rows"
"""Its `data` has `rows`, as `runfolder.rows` reads them, and their `start` and `end` in `events.jsonl`."""


def as_event(item: list[Row] | Event, start: int, end: int) -> Event:
    if isinstance(item, Event):
        return item
    return Event(ROWS, item[0].launch, item[0].time, data={"rows": item, "start": start, "end": end})


def has_rows(event: Event) -> bool:
    """Not so for a line of the file that happens to have that kind."""
    return (
        event.kind == ROWS
        and isinstance(rows := event.data.get("rows"), list)
        and all(type(it) is Row for it in rows[:1])
    )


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

    option_checks: ClassVar[sink_specs.OptionChecks | None] = None
    """By option, what to give in words and a test of a value. Other options are refused. None checks nothing."""
    known_kinds: ClassVar[Container[str]] = ()
    """Newer kinds that this sink shows in its own way. The others arrive as a `text` or an `image`."""
    curve_points_only: ClassVar[bool] = False
    """Whether a point that is late, or superseded by an earlier `launch` event, arrives as an empty `hidden` event."""

    _takes_rows: ClassVar[bool] = False
    """For built-in sinks: a stretch of plain scalars may come as one event of the kind `ROWS`."""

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

    @classmethod
    def outputs(cls, run_dir: Path) -> Iterable[Path]:
        """What this sink wrote in the run folder, for `rankcast clean`. A folder goes only if no file is left in it."""
        return ()

    def report_trouble(self, trouble: str | None) -> None:
        """Say what is wrong although no call fails, as when a client retries unseen. None ends it. Thread-safe."""
        on_trouble(trouble and errors.redact(trouble))


class StartOver(Exception):
    """Raised by a sink whose output is gone or unfinished, to get every event again with no state."""


def say(text: str) -> None:
    """Print a notice, which an exporter process passes on to rank zero."""
    print(f"rankcast: {text}", file=sys.stderr)


on_trouble: Callable[[str | None], None] = lambda trouble: say(trouble or "the sink has recovered")  # noqa: E731
"""An exporter process replaces this, to tell its supervisor."""


def declarations(name: str) -> type[Sink]:
    """The class of this sink. A plug-in that cannot be loaded, or is made by a function, declares nothing."""
    with contextlib.suppress(*() if name in sink_specs.BUILT_IN else (Exception,)):
        found = pkgutil.resolve_name(sink_specs.target(name))
        if isinstance(found, type) and issubclass(found, Sink):
            return found
    return Sink
