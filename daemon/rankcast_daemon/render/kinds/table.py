"""The parts' rows as one table: a JSON file, a PNG for each picture, and Markdown for sinks that have no tables."""

import json
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgpack

from rankcast_core import limits
from rankcast_core.protocol.parcel import Parcel
from rankcast_core.runfolder import events
from rankcast_core.runfolder.tables import TABLE, Content, joined, with_ranks
from rankcast_core.schema import pictures, tables
from rankcast_daemon.render.codecs import markdown, png
from rankcast_daemon.render.draw import grid, samples
from rankcast_daemon.render.parts import Parts, printable, read_ranked
from rankcast_daemon.render.result import File, Rendered

_PLAIN = frozenset({str, int, float, bool, type(None)})


def render(parts: Parts) -> Rendered:
    reader = _Reader()
    found, failures = read_ranked(parts, reader.read)
    rendered = from_rows(*joined(found))
    if reader.texts:
        rendered.data["given_text"] = "\n\n".join(reader.texts)
    return replace(rendered, hints=reader.hints, failures=failures)


def from_rows(columns: Sequence[str], rows: Sequence[Sequence[Any]], row_ranks: Sequence[int] = ()) -> Rendered:
    """The event's fields and files. A cell is a str, an int, a float, a bool, None, or a picture's `File`.

    With no `row_ranks`, the rows are rank 0's. Raises `InvalidRecord` for a table past the limits.
    """
    tables.check_size(len(rows), len(columns))
    content = Content(tables.column_names(columns), list(map(list, rows)), list(row_ranks) or [0] * len(rows))
    if any(len(row) != len(columns) for row in rows):
        raise ValueError("the table's rows do not fit its columns")
    text = markdown.table(*with_ranks(content))
    files: dict[str, File] = {}
    for row in content.rows:
        for at, cell in enumerate(row):
            if isinstance(cell, File):
                role = f"cell-{len(files)}"
                files[role], row[at] = cell, {"picture": role}
            elif isinstance(cell, float) and not math.isfinite(cell):
                row[at] = {"number": events.json_number(cell)}
    tables.check_size(0, 0, pictures=len(files))
    body = json.dumps(content._asdict(), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    data = {"columns": content.columns, "row_count": len(rows), "text": text}
    return Rendered(TABLE, data, File(".json", body.encode(errors="backslashreplace")), files)


class _Reader:
    """Reads one point's parts. One that would take the table past a limit fails, and counts for nothing."""

    def __init__(self) -> None:
        self.hints: dict[str, str] = {}
        self.texts: list[str] = []
        self._columns: set[str] = set()
        self._rows = self._pictures = self._bytes = self._pixels = 0

    def read(self, rank: int, parcel: Parcel) -> Content:
        options, arrays, count = parcel.options, parcel.arrays, parcel.options["rows"]
        tables.check_size(count, len(options["columns"]))
        names = tables.column_names(printable(name, tables.NAME_CHARACTERS) for name in options["columns"])
        (packed,), columns = arrays["cells"], self._columns.union(names)
        size = self._bytes + packed.nbytes + sum(array.size for array in arrays["cell_arrays"])
        tables.check_size(self._rows + count, len(columns), self._pictures + len(options["pictures"]), size)
        files, pixels = self._draw(parcel)
        lists = [array.tolist() for array in arrays["cell_arrays"]]
        special = {tables.PICTURE: deque(files), tables.ARRAY: deque(map(_array_cell, lists))}
        numbers, cells = iter(arrays["numbers"]), []
        for column in msgpack.unpackb(packed.tobytes(), max_array_len=tables.ROWS):
            if column is None:
                cells.append(next(numbers, packed[:0]).reshape(count).tolist())
            else:
                cells.append([cell if type(cell) in _PLAIN else special[cell[0]].popleft() for cell in column])
        rows = list(map(list, zip(*cells, strict=True)))
        if len(cells) != len(names) or len(rows) != count:
            raise ValueError("the cells do not fit the columns")
        self.texts += [it[: limits.TEXT_BYTES].tobytes().decode(errors="replace") for it in arrays.get("text", ())]
        self._columns, self._bytes, self._pixels = columns, size, pixels
        self._rows, self._pictures = self._rows + count, self._pictures + len(options["pictures"])
        return Content(names, rows, [rank] * count)

    def _draw(self, parcel: Parcel) -> tuple[list[File], int]:
        """The part's pictures, and how many pixels the table has with them."""
        arrays: dict[str, dict[str, Any]] = {}
        for name, group in parcel.arrays.items():
            owner, _, inner = name.partition("/")
            arrays.setdefault(owner, {})[inner] = group
        files, pixels = [], self._pixels
        for number, options in enumerate(parcel.options["pictures"]):
            plan, found, _ = grid.gather([(0, Parcel(options, arrays[f"picture-{number}"]))], samples.read)
            drawn = grid.draw(plan, found)
            pictures.check_extent(1, pixels := pixels + drawn.data["width"] * drawn.data["height"], 0)
            files.append(File(".png", png.encode(drawn.pixels[0])))
            if "clipped" in drawn.hints:  # its own cure is an option that a cell does not have
                seen = drawn.hints["clipped"].partition(";")[0]
                self.hints["clipped"] = f"in a picture, {seen}; scale floats to 0 to 1, or pass bytes"
        return files, pixels


def _array_cell(values: Any) -> Any:
    if not isinstance(values, list):
        return values
    return values[0] if len(values) == 1 and type(values[0]) in _PLAIN else json.dumps(values)
