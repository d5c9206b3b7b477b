"""Runs side by side: their order, and the hyperparameters that differ."""

import difflib
import json
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

from rankcast_core.runfolder import layout, outcomes
from rankcast_core.runfolder.history import Contents
from rankcast_core.runfolder.summary import flat, summarise


class Entry(NamedTuple):
    name: str
    dir: str
    outcome: str | None
    config: dict[str, Any]
    summary: dict[str, Any]
    damaged_lines: int


def entry(folder: Path) -> Entry:
    """It keeps no curve, so any number of runs fit in memory. Raises `OSError` or `ValueError`."""
    manifest, contents = layout.read_manifest(folder), Contents(folder)
    outcome = outcomes.newest(manifest, time.time(), contents.outcome)
    name, config = contents.about.name or folder.resolve().name, manifest["config"] | contents.config
    return Entry(name, str(folder), outcome, config, summarise(contents.curves, contents.about), contents.damaged)


def in_order(entries: list[Entry], key: str, *, descending: bool) -> list[Entry]:
    """Those with no number under `key`, or a NaN, come last either way. Raises `ValueError` if none has the key."""
    summaries = [flat(it.summary) for it in entries]
    if key not in (known := sorted({name for summary in summaries for name in summary})):
        likely = difflib.get_close_matches(key, known, n=5, cutoff=0.4) or known[:10]
        raise ValueError(f"no run has the key {key!r}; choose one such as {', '.join(map(repr, likely)) or 'loss'}")

    def place(index: int) -> tuple[bool, float]:
        value = summaries[index].get(key)
        if not isinstance(value, int | float) or (isinstance(value, float) and math.isnan(value)):
            return True, 0
        return False, -value if descending else value

    return [entries[index] for index in sorted(range(len(entries)), key=place)]


def differing(entries: list[Entry]) -> list[str]:
    """The hyperparameters, by flat name, that are not the same in all runs. 1, 1.0 and True are not the same."""
    configs = [{name: json.dumps(it, sort_keys=True) for name, it in flat(run.config).items()} for run in entries]
    return sorted(name for name in set().union(*configs) if len({config.get(name) for config in configs}) > 1)
