"""Events as the compact rows that the page reads. Pure.

A row is `(series, step, value, ranks)`, with a fifth entry for a correction, a late part or a weight. A series is
`(kind, key, launch)`. Folding is left to the page, so that the sink never has to remember an old point.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

from rankcast_core.events import MEDIA_KINDS, Event, json_number

Row: TypeAlias = tuple[Any, ...]

TEXT_CHARACTERS = 50_000
"""The page shows this much of one text."""

_KINDS = MEDIA_KINDS | {"scalar", "histogram", "text", "config", "launch"}
_PLACEHOLDER = (("other", "", 0),)
_MEDIA_FIELDS = ("width", "height", "frames", "fps", "sample_rate", "channels")


def rows_of(events: Iterable[Event], run_dir: Path) -> list[Row]:
    """One row for every event, even of a kind that is not shown, because a row's position is its identity."""
    return [_row(event, run_dir) if event.kind in _KINDS else _PLACEHOLDER for event in events]


def pack(rows: Sequence[Row]) -> str:
    """Strict JSON: the distinct series, and the rows with an index into them."""
    series: dict[object, int] = {}
    packed = [(series.setdefault(row[0], len(series)), *row[1:]) for row in rows]
    return strict_json([list(series), packed])


def strict_json(value: object) -> str:
    try:
        return json.dumps(value, separators=(",", ":"), allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=str))


def _row(event: Event, run_dir: Path) -> Row:
    row = ((event.kind, event.key, event.launch), event.step, _value(event, run_dir), event.ranks)
    more = {"revision": event.revision} if event.revision else {}
    if event.kind == "scalar" and event.data:
        more |= {name: event.data[name] for name in ("reduce", "weight") if name in event.data}
    return (*row, more) if more else row


def _value(event: Event, run_dir: Path) -> object:
    data = event.data
    if event.kind == "scalar" and event.value is not None:
        return json_number(event.value)
    if event.kind == "histogram":
        return {"edges": _short_edges(data["edges"]), "counts": data["counts"], "nonfinite": data["nonfinite"]}
    if event.kind == "text":
        return _clip(data["text"])
    if event.kind == "config":
        return data["config"]
    if event.kind == "launch":
        return data.get("resume_step")
    assert event.path is not None
    return _media(event.path, event.files.get("gif"), data, run_dir)


def _media(path: Path, gif: Path | None, data: Mapping[str, Any], run_dir: Path) -> dict[str, object]:
    item: dict[str, object] = {name: data[name] for name in _MEDIA_FIELDS if type(data.get(name)) in (int, float)}
    for name, file in (("url", path), ("gif", gif)):
        if file is not None:
            # Quoting leaves no ":", "?" or "#", so a file's name cannot become a scheme, query or fragment.
            item[name] = quote(file.relative_to(run_dir).as_posix(), errors="replace")
    if type(text := data.get("text")) is str:
        item["text"] = _clip(text)
    return item


def _short_edges(edges: Sequence[float]) -> Sequence[float]:
    """Only the two ends, if the edges are evenly spaced: they are most of a histogram's bytes."""
    if len(edges) < 3:
        return edges
    try:
        width = (edges[-1] - edges[0]) / (len(edges) - 1)
        even = all(abs(edges[0] + i * width - edge) <= width * 1e-6 for i, edge in enumerate(edges))
    except OverflowError:
        return edges
    return (edges[0], edges[-1]) if even else edges


def _clip(text: str) -> str:
    if len(text) <= TEXT_CHARACTERS:
        return text
    return (
        f"{text[:TEXT_CHARACTERS]}\n… and {len(text) - TEXT_CHARACTERS:,} more characters; rankcast.read has them all"
    )
