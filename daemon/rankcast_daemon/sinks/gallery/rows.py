"""Events as the compact rows that the page reads.

A row is `(series, step, value, ranks)`, with a fifth entry for a correction, a late part, a weight or a text's
Markdown. A series is `(kind, key, launch)`. The page applies corrections, so the sink never has to remember a point.
A scalar may go on with its time and its ranks' extremes. 0 stands for no fifth entry, and for the last scalar's time.
"""

import contextlib
import dataclasses
import itertools
import json
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

import msgspec

from rankcast_core.runfolder import system
from rankcast_core.runfolder.events import LATE, REPLACE, Event, as_known, json_number
from rankcast_core.runfolder.rows import Row as ScalarRow
from rankcast_core.schema.confusion import COUNTS
from rankcast_daemon.sinks.base import POINT_KINDS, has_rows
from rankcast_daemon.sinks.gallery import markdown, tables
from rankcast_daemon.sinks.gallery.run_rows import run_row

Row: TypeAlias = tuple[Any, ...]

TEXT_CHARACTERS = 50_000
_CAPTION_CHARACTERS = 1000
_first = operator.itemgetter(0)
KNOWN_KINDS = frozenset({"table"})
"""Newer kinds that the page shows in their own way."""
_KINDS = POINT_KINDS | KNOWN_KINDS
_EXTREMES = ("min", "max", "min_rank", "max_rank")
_PLACEHOLDER = (("other", "", 0),)
_MEDIA_FIELDS = ("width", "height", "frames", "fps", "sample_rate", "channels")


def rows_of(events: Iterable[Event], run_dir: Path) -> list[Row]:
    """One row for every event, even of a kind that is not shown, because a row's position is its identity.

    The script of each table is written here, so that it is there before the row that names it.
    """
    found: list[Row] = []
    for event in map(as_shown, events):
        if has_rows(event):
            for row in event.data["rows"]:
                found += _scalars(row)
        elif event.kind in _KINDS:
            if event.kind == "table":
                tables.publish(event, run_dir)
            found.append(row_of(event, run_dir))
        elif sample := system.of_event(event):
            (host, rank), figures = sample
            found.append((("system", "", event.launch), 0, [host, rank, event.time, figures], 0))
        else:
            found.append(run_row(event, run_dir) or _PLACEHOLDER)
    return found


def as_shown(event: Event) -> Event:
    """A table that has no file is shown as its text. A late confusion matrix is the whole sum, and not a part."""
    if event.revision == LATE and COUNTS in event.files:
        event = dataclasses.replace(event, revision=REPLACE)
    return as_known(event, KNOWN_KINDS if event.path else ())


def _scalars(row: ScalarRow) -> list[Row]:
    launch, step, ranks = row.launch, row.step, row.ranks
    values: Sequence[Any] = row.values if math.isfinite(sum(row.values)) else list(map(json_number, row.values))
    more: dict[str, Any] = {} if row.reduce == "mean" else {"reduce": row.reduce}
    if row.weight is not None:
        more["weight"] = row.weight
    if ranks > 1:  # A line without extremes has -1 for their ranks.
        rest, times = more or 0, itertools.chain([row.time], repeat(0))
        return [
            (("scalar", it.key, launch), step, value, ranks, rest, time, it.min, it.max, it.min_rank, it.max_rank)
            for it, value, time in zip(row.lines, values, times, strict=False)
        ]
    first = (("scalar", row.keys[0], launch), step, values[0], ranks, more or 0, row.time)
    if len(values) == 1:
        return [first]
    series = zip(repeat("scalar"), row.keys[1:], repeat(launch))
    return [first, *zip(series, repeat(step), values[1:], repeat(ranks), *([repeat(more)] if more else []))]


def pack(rows: Sequence[Row]) -> str:
    """Strict JSON: the distinct series, and the rows with an index into them."""
    series = dict(zip(dict.fromkeys(map(_first, rows)), zip(itertools.count()), strict=False))
    packed = [list(series), [series[row[0]] + row[1:] for row in rows]]
    try:
        return msgspec.json.encode(packed).decode()
    except (UnicodeError, OverflowError):  # a lone surrogate; an integer past 64 bits
        return strict_json(packed)


def strict_json(value: object) -> str:
    try:
        return json.dumps(value, separators=(",", ":"), allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=str))


def row_of(event: Event, run_dir: Path) -> Row:
    """For a point, once it has been through `as_shown`."""
    row = ((event.kind, event.key, event.launch), event.step, _value(event, run_dir), event.ranks)
    more: dict[str, Any] = {"revision": event.revision} if event.revision else {}
    if event.kind == "scalar":
        more |= {name: event.data[name] for name in ("reduce", "weight") if name in event.data}
        more |= {"rank": event.order[0]} if event.revision == LATE and event.order else {}
        extremes = [event.data.get(name) for name in _EXTREMES] if "min_rank" in event.data else []
        return (*row, more or 0, event.time, *extremes)
    if event.kind == "text" and (tree := markdown.tree(event.data["text"][:TEXT_CHARACTERS])):
        more["markdown"] = [*tree, ["p", rest]] if (rest := _what_is_cut(event.data["text"])) else tree
    return (*row, more) if more else row


def _value(event: Event, run_dir: Path) -> object:
    data = event.data
    if event.kind == "scalar" and event.value is not None:
        return json_number(event.value)
    if event.kind == "histogram":
        return {"edges": _short_edges(data["edges"]), "counts": data["counts"], "nonfinite": data["nonfinite"]}
    if event.kind == "text":
        return _clip(data["text"])
    assert event.path is not None
    item: dict[str, object] = {name: data[name] for name in _MEDIA_FIELDS if type(data.get(name)) in (int, float)}
    for name, file in (("url", event.path), ("gif", event.files.get("gif"))):
        if file is not None:
            # Quoting leaves no ":", "?" or "#", so a file's name cannot become a scheme, query or fragment.
            item[name] = quote(file.relative_to(run_dir).as_posix(), errors="replace")
    item["stamp"] = _stamp(event.path)
    if event.kind == "table":
        item["table"] = tables.name_of(event, run_dir)
    elif type(text := data.get("text")) is str:
        item["text"] = _clip(text)
    if type(captions := data.get("captions")) is list and len(captions) == 1:  # An imported one is not drawn.
        item["caption"] = str(captions[0])[:_CAPTION_CHARACTERS]
    return item | _tiles(data)


def _stamp(file: Path) -> str:
    """The page adds it to the file's address, as a browser keeps showing the old file of a name that is used again."""
    try:
        return f"{file.lstat().st_mtime_ns // 1000:x}"
    except OSError:
        return "0"


def _tiles(data: Mapping[str, Any]) -> dict[str, object]:
    """Each tile of a gather as `[rank, x, y, width, height]`."""
    try:
        tiles = [(rank, *place) for rank, place in zip(data["tile_ranks"], data["tiles"], strict=True)]
    except (KeyError, TypeError, ValueError):
        return {}
    return {"tiles": tiles} if all(len(it) == 5 and set(map(type, it)) == {int} for it in tiles) else {}


def _short_edges(edges: Sequence[float]) -> Sequence[float]:
    """Only the two ends, if the edges are evenly spaced: they are most of a histogram's bytes."""
    if len(edges) > 2:
        with contextlib.suppress(OverflowError):
            width = (edges[-1] - edges[0]) / (len(edges) - 1)
            if all(abs(edges[0] + i * width - edge) <= width * 1e-6 for i, edge in enumerate(edges)):
                return edges[0], edges[-1]
    return edges


def _clip(text: str) -> str:
    return f"{text[:TEXT_CHARACTERS]}\n{rest}" if (rest := _what_is_cut(text)) else text


def _what_is_cut(text: str) -> str:
    more = len(text) - TEXT_CHARACTERS
    return f"… and {more:,} more characters; rankcast.read has them all" if more > 0 else ""
