"""A table's file, and the point that a reader sees.

The file is `{"columns": [...], "rows": [[...]], "row_ranks": [...]}` in strict JSON. A picture is the cell
`{"picture": "cell-0"}`, which names one of the event's `files`, and NaN is `{"number": "NaN"}`.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from rankcast_core.errors import FormatError
from rankcast_core.runfolder.events import Event

TABLE = "table"


class Content(NamedTuple):
    columns: list[str]
    rows: list[list[Any]]
    row_ranks: list[int]


@dataclass(frozen=True)
class Table:
    """One table. `rows` and `row_ranks` are read from the run folder when they are first used."""

    kind: ClassVar[str] = TABLE
    step: int
    columns: list[str]
    time: float
    ranks: int
    text: str = field(repr=False)
    """As Markdown. A long table is cut."""
    _sources: tuple[tuple[Path, Mapping[str, Path]], ...] = field(repr=False)
    """Its file and pictures, then those of each late part."""

    @property
    def rows(self) -> list[list[Any]]:
        """A list of cells for each row. A picture is the path of a PNG. Raises `ValueError` if the file is damaged."""
        return self._content.rows

    @property
    def row_ranks(self) -> list[int]:
        """The rank that logged each row."""
        return self._content.row_ranks

    @cached_property
    def _content(self) -> Content:
        parts = [load(*source) for source in self._sources]
        return parts[0] if len(parts) == 1 else joined(parts)

    def with_late(self, part: "Table") -> "Table":
        columns, text = list(dict.fromkeys(self.columns + part.columns)), f"{self.text}\n\n{part.text}"
        return Table(self.step, columns, self.time, self.ranks + part.ranks, text, self._sources + part._sources)


def of_event(event: Event) -> Table:
    """Raises `ValueError` if the event is damaged."""
    columns, text = event.data.get("columns"), event.data.get("given_text", event.data["text"])
    if event.path is None or type(columns) is not list or not all(type(it) is str for it in (text, *columns)):
        raise ValueError("the table's event is damaged")
    return Table(event.step, columns, event.time, event.ranks, text, ((event.path, event.files),))


def load(path: Path, pictures: Mapping[str, Path]) -> Content:
    """Raises `FormatError` if the file is damaged, and `OSError` if it cannot be read."""
    try:
        found = json.loads(path.read_bytes())
        content = Content(*(list(found[name]) for name in Content._fields))
        if len(content.rows) != len(content.row_ranks) or any(len(row) != len(content.columns) for row in content.rows):
            raise ValueError("its rows do not fit its columns")
        for row in content.rows:
            if dict in map(type, row):
                row[:] = [_special(cell, pictures) if type(cell) is dict else cell for cell in row]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FormatError(f"the table in {path} is damaged ({error!r:.200}); copy the run folder again") from error
    return content


def _special(cell: dict[str, Any], pictures: Mapping[str, Path]) -> Path | float:
    return pictures[cell["picture"]] if "picture" in cell else float(cell["number"])


def joined(parts: list[Content]) -> Content:
    """One table in rank order, with every part's columns. A row has None in those that its part lacks."""
    columns = list(dict.fromkeys(name for part in parts for name in part.columns))
    rows: list[list[Any]] = []
    for part in parts:
        named = (dict(zip(part.columns, row, strict=True)) for row in part.rows)
        rows += part.rows if part.columns == columns else [list(map(row.get, columns)) for row in named]
    ranks = [rank for part in parts for rank in part.row_ranks]
    return Content(columns, [rows[at] for at in sorted(range(len(rows)), key=ranks.__getitem__)], sorted(ranks))


def with_ranks(content: Content) -> tuple[list[str], list[list[Any]]]:
    """The columns and rows for a sink. If any row is not rank 0's, a last column says whose each one is."""
    if not any(content.row_ranks):
        return content.columns, content.rows
    name = "rank"
    while name in content.columns:
        name = f"logging {name}"
    return [*content.columns, name], [[*row, rank] for row, rank in zip(content.rows, content.row_ranks, strict=True)]
