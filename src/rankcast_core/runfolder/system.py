"""System figures and the environment, as a run folder has them.

A long run has many lines of figures, so readers pass over them by their first bytes until someone asks for one.
"""

import os
from array import array
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from rankcast_core.runfolder import events, layout
from rankcast_core.runfolder.events import Event
from rankcast_core.schema.figures import Figures

SYSTEM, ENVIRONMENT = "system", "environment"
LINE_START = b'{"kind":"system",'
_LONGEST_STRETCH = 32 << 20

Source = tuple[str, int | None]
"""A host, and a rank or None for the host itself."""


def of_event(event: Event) -> tuple[Source, Figures] | None:
    """None if the event is of another kind, or damaged."""
    host, rank, found = (event.data.get(name) for name in ("host", "rank", "figures"))
    if event.kind != SYSTEM or type(host) is not str or type(found) is not dict or type(rank) not in (int, type(None)):
        return None
    if not 0 <= event.time < 1e11:
        return None
    return (host, rank), {name: it for name, it in found.items() if type(it) in (int, float) and abs(it) < 1e30}


def has_only_figures(file: BinaryIO, start: int, end: int) -> bool:
    """Whether every line in this stretch of `events.jsonl` is one of figures."""
    if end - start > _LONGEST_STRETCH or os.pread(file.fileno(), len(LINE_START), start) != LINE_START:
        return False
    lines = os.pread(file.fileno(), end - start, start)
    return lines.count(b"\n" + LINE_START) + 1 == lines.count(b"\n")


def environment(found: Iterable[Event]) -> dict[str, Any]:
    """Of the newest launch that has one: what its lowest reporting rank said, with the names of all its hosts."""
    sound = [it for it in found if type(it.data.get(ENVIRONMENT)) is dict and type(it.data.get("rank")) is int]
    sound.sort(key=lambda event: (-event.launch, event.data["rank"]))
    hosts = dict.fromkeys(str(event.data.get("host")) for event in sound if event.launch == sound[0].launch)
    return {"hosts": list(hosts), **sound[0].data[ENVIRONMENT]} if sound else {}


class StoredFigures:
    """Those in the first `size` bytes of a run's events."""

    def __init__(self, run_dir: Path, size: int) -> None:
        self._run_dir, self._size = run_dir, size

    @cached_property
    def by_name(self) -> dict[str, dict[Source, "array[float]"]]:
        """Times and values, in turns."""
        found: dict[str, dict[Source, array[float]]] = {}
        if not (left := self._size):
            return found
        with open(self._run_dir / layout.EVENTS, "rb", buffering=1 << 20) as file:
            for line in file:
                if (left := left - len(line)) < 0:
                    break
                event = events.decode(line, self._run_dir) if line.startswith(LINE_START) else None
                if event and (sample := of_event(event)):
                    for name, value in sample[1].items():
                        found.setdefault(name, {}).setdefault(sample[0], array("d")).extend((event.time, value))
        return found
