"""Prints one line per step, with its keys in sorted order. Rank zero shows the lines."""

from __future__ import annotations

import fnmatch
import functools
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rankcast_core.events import MEDIA_KINDS, Event
from rankcast_daemon.sinks.base import Sink
from rankcast_daemon.sinks.replay import Resumes

_TEXT_CHARACTERS = 200
_CONFIG_CHARACTERS = 2000


class ConsoleSink(Sink):
    def __init__(self, run_dir: Path, options: Mapping[str, Any], state: Any) -> None:
        super().__init__(run_dir, options, state)
        keys = options.get("keys", "*")
        patterns = [keys] if isinstance(keys, str) else keys
        self._wants = functools.lru_cache(maxsize=1 << 14)(
            lambda key: any(key == pattern or fnmatch.fnmatchcase(key, pattern) for pattern in patterns)
        )
        self._every = options.get("every", 1)
        self._resumes = Resumes(state or ())

    def write(self, events: Sequence[Event]) -> None:
        for line in self._lines(events):
            print(_printable(line))

    def flush(self) -> Any:
        return self._resumes.state()

    def _lines(self, events: Sequence[Event]) -> Iterator[str]:
        for is_point, group in itertools.groupby(events, _is_point):
            if is_point:
                yield from self._steps(group)
            else:
                for event in group:
                    yield from self._announce(event)

    def _steps(self, points: Iterator[Event]) -> Iterator[str]:
        steps: dict[tuple[int, int], dict[str, str]] = {}
        for event in points:
            if event.step % self._every == 0 and self._wants(event.key) and self._resumes.shows(event):
                steps.setdefault((event.launch, event.step), {})[event.key] = self._describe(event)
        for (_, step), values in sorted(steps.items()):
            yield "  ".join([f"step {step}", *(f"{key}={value}" for key, value in sorted(values.items()))])

    def _announce(self, event: Event) -> Iterator[str]:
        if event.kind == "launch" and (step := self._resumes.note(event)) is not None:
            yield f"resuming from step {step}"
        elif event.kind == "config" and event.data["config"] and self._wants("config"):
            settings = (f"{name}={_quote(value)}" for name, value in sorted(event.data["config"].items()))
            yield _shorten("  ".join(["config", *settings]), _CONFIG_CHARACTERS)
        elif event.kind == "graph" and self._wants(event.key):
            yield from str(event.data.get("text", "")).splitlines()

    def _describe(self, event: Event) -> str:
        if event.kind == "scalar":
            return f"{event.value:.6g}"
        if event.kind == "text":
            return _quote(_shorten(event.data["text"], _TEXT_CHARACTERS))
        if event.path is not None:
            return str(event.path.relative_to(self.run_dir))
        edges, nonfinite = event.data["edges"], event.data["nonfinite"]
        span = f" in {edges[0]:.4g}..{edges[-1]:.4g}" if edges else ""
        return f"[{sum(event.data['counts'])} values{span}{f', {nonfinite} not finite' if nonfinite else ''}]"


def _is_point(event: Event) -> bool:
    return event.kind in ("scalar", "text", "histogram") or (event.kind in MEDIA_KINDS and event.kind != "graph")


def _quote(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "..."


def _printable(line: str) -> str:
    """A logged escape sequence must not drive the user's terminal."""
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
