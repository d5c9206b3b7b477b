"""What describes a run as a whole, in the form that the page reads from either source.

That is its alerts, kept batches, config, name, summary and environment.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rankcast_core.runfolder import alerts, system
from rankcast_core.runfolder.about import ABOUT, About
from rankcast_core.runfolder.events import Event, json_number
from rankcast_daemon.sinks.alert_news import clipped

_DETAIL_CHARACTERS = 50_000
_LARGEST_EXACT = 2**53


def run_row(event: Event, run_dir: Path) -> tuple[Any, ...] | None:
    """For `assets/feed.js`. None for any other event, and for a damaged one."""
    value: object
    if alert := alerts.of_event(event):
        value = alert_value(alert)
    elif event.kind == "kept" and event.path and is_batch(event.path):
        value = kept_value(event.path, event.files.get("picture"), event.data.get("rank"), run_dir)
    elif event.kind == "config":
        value = flat_config(event.data["config"])
    elif event.kind == ABOUT:
        about = About(event.data.get(ABOUT))
        value = about.fields | {"summary": flat_summary(about.summary)}
    elif event.kind == system.ENVIRONMENT and (environment := system.environment([event])):
        value = {"rank": event.data["rank"], "environment": environment}
    else:
        return None
    return (event.kind, event.key, event.launch), event.step, value, event.ranks


def alert_value(alert: alerts.Alert) -> dict[str, Any]:
    return dataclasses.asdict(alert) | {"detail": clipped(alert.detail, _DETAIL_CHARACTERS)}


def is_batch(path: Path) -> bool:
    """On disk, a link to a page would run it."""
    return path.suffix == ".npz"


def kept_value(path: Path, picture: Path | None, rank: object, run_dir: Path) -> dict[str, Any]:
    files = {"url": path, "picture": picture}
    urls = {name: quote(it.relative_to(run_dir).as_posix(), errors="replace") for name, it in files.items() if it}
    return {**urls, "rank": rank}


def flat_config(config: Mapping[str, Any]) -> dict[str, list[tuple[str, str]]]:
    """For each top-level name, its settings by dotted name. Values are text, since a browser would round a seed."""
    return {top: [(name, _text(it)) for name, it in _leaves(top, value)] for top, value in config.items()}


def flat_summary(summary: Mapping[str, Any]) -> dict[str, list[tuple[str, float | str]]]:
    """The same, but a number that a browser can hold stays a number."""
    return {top: [(name, _figure(it)) for name, it in _leaves(top, value)] for top, value in summary.items()}


def _leaves(name: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict) and value:
        for inner, item in value.items():
            yield from _leaves(f"{name}.{inner}", item)
    else:
        yield name, value


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _figure(value: object) -> float | str:
    if isinstance(value, float):
        return json_number(value)
    return value if type(value) is int and abs(value) <= _LARGEST_EXACT else _text(value)
