"""Prints one line per step, with its keys in sorted order. Rank zero shows the lines."""

import fnmatch
import functools
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rankcast_core import limits
from rankcast_core.errors import FormatError
from rankcast_core.runfolder import tables
from rankcast_core.runfolder.about import ABOUT, About
from rankcast_core.runfolder.events import Event
from rankcast_core.schema.sink_specs import BUILT_IN
from rankcast_daemon.base.terminal import printable
from rankcast_daemon.sinks import about_text
from rankcast_daemon.sinks.base import POINT_KINDS, Sink

_TEXT_CHARACTERS = 200
_CONFIG_CHARACTERS = 2000
_IN_STEPS = POINT_KINDS - {"graph"} | {tables.TABLE}


class ConsoleSink(Sink):
    option_checks = BUILT_IN["console"].options
    curve_points_only = True
    known_kinds = (tables.TABLE,)

    def __init__(self, run_dir: Path, options: Mapping[str, Any], state: Any) -> None:
        super().__init__(run_dir, options, state)
        keys = options.get("keys", "*")
        patterns = [keys] if isinstance(keys, str) else keys
        self._wants = functools.lru_cache(maxsize=1 << 14)(
            lambda key: any(key == pattern or fnmatch.fnmatchcase(key, pattern) for pattern in patterns)
        )
        self._every = options.get("every", 1)

    def write(self, events: Sequence[Event]) -> None:
        shown = (event for event in events if event.kind != "hidden")
        for is_point, group in itertools.groupby(shown, lambda event: event.kind in _IN_STEPS):
            for line in self._steps(group) if is_point else itertools.chain(*map(self._announce, group)):
                print(printable(line))

    def _steps(self, points: Iterator[Event]) -> Iterator[str]:
        steps: dict[tuple[int, int], dict[str, str]] = {}
        for event in points:
            if event.step % self._every == 0 and self._wants(event.key):
                steps.setdefault((event.launch, event.step), {})[event.key] = self._describe(event)
        for (_, step), values in sorted(steps.items()):
            yield "  ".join([f"step {step}", *(f"{key}={value}" for key, value in sorted(values.items()))])

    def _announce(self, event: Event) -> Iterator[str]:
        # A launch that only adds to the earlier ones resumes past every step.
        if event.kind == "launch" and (step := event.data.get("resume_step")) is not None and step < limits.STEP:
            yield f"resuming from step {step}"
        elif event.kind == "config" and event.data["config"] and self._wants("config"):
            settings = (f"{name}={_quote(value)}" for name, value in sorted(event.data["config"].items()))
            yield _shorten("  ".join(["config", *settings]), _CONFIG_CHARACTERS)
        elif event.kind == ABOUT and self._wants("summary"):
            yield from (_shorten(line, _TEXT_CHARACTERS) for line in about_text.lines(About(event.data.get(ABOUT))))
        elif event.kind == "graph" and self._wants(event.key):
            yield from str(event.data.get("text", "")).splitlines()

    def _describe(self, event: Event) -> str:
        if event.kind == "scalar":
            return f"{event.value:.6g}"
        if event.kind == "text":
            return _quote(_shorten(event.data["text"], _TEXT_CHARACTERS))
        if event.kind == tables.TABLE:
            return self._table(event)
        if event.path is not None:
            return str(event.path.relative_to(self.run_dir))
        edges, nonfinite = event.data["edges"], event.data["nonfinite"]
        span = f" in {edges[0]:.4g}..{edges[-1]:.4g}" if edges else ""
        return f"[{sum(event.data['counts'])} values{span}{f', {nonfinite} not finite' if nonfinite else ''}]"

    def _table(self, event: Event) -> str:
        """Its file, its length and its first row."""
        if event.path is None:
            return "[damaged]"
        try:
            columns, rows, _ = tables.load(event.path, event.files)
        except FormatError:
            return f"{event.path.relative_to(self.run_dir)} [damaged]"
        cells = ["(picture)" if isinstance(cell, Path) else cell for row in rows[:1] for cell in row]
        first = f": {_shorten(_quote(dict(zip(columns, cells, strict=True))), _TEXT_CHARACTERS)}" if rows else ""
        count = f"{len(rows)} row{'s' * (len(rows) != 1)}{first}{', ...' * (len(rows) > 1)}"
        return f"{event.path.relative_to(self.run_dir)} [{count}]"


def _quote(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "..."
