"""CSV and its relatives: finding the separator, the header and the rows that are data."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from rankcast_daemon.importing.cells import UNITS, is_blank, read_number
from rankcast_daemon.importing.table import STEP_NAMES, Row, Table, clean, find, plain

_SEPARATORS = ";\t,|"
_LOOKAHEAD = 100
_SUMMARIES = frozenset({"total", "totals", "grandtotal", "sum", "mean", "average"})


class _Line(NamedTuple):
    number: int
    cells: list[str]


def read_csv(text: str) -> Table:
    if hint := re.match(r'\s*"?sep=([^"\n])"?[;,\t]*(?=\n)', text, re.IGNORECASE):
        separator, text = hint[1], text[hint.end() :]
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _fit(text, candidate))
    lines = list(_lines(text, separator))
    at = _header_index(lines[:_LOOKAHEAD])
    if at is None:
        raise ValueError("it has no row of column names; add a first line such as: step,loss")
    table = Table()
    if at:
        table.notes.append(f"took line {lines[at].number} for the column names, and left out what is above it")
    names = _names(lines[at])
    if len(lines) > at + 1 and len(lines[-1].cells) < len(names) and not text.endswith("\n"):
        table.notes.append(f"left out line {lines.pop().number}, which is unfinished")
    for index, line in enumerate(lines[at + 1 :]):
        where = f"line {line.number}"
        if _is_header(line):  # A log that was appended to by a second job.
            names = _names(line)
        elif (index == 0 and not _count_numbers(line)) or plain(line.cells[0]) in _SUMMARIES:
            table.notes.append(f"left out {where}, which holds units or totals")
        elif any(line.cells[len(names) :]):
            cure = f"name every column, and put quotes around a value that holds {separator!r}"
            raise ValueError(f"{where} has more cells than the {len(names)} column names; {cure}")
        else:
            table.rows.append(Row(where, dict(zip(names, line.cells, strict=False))))
    _drop_unnamed(table.rows)
    return table


def _lines(text: str, separator: str) -> Iterator[_Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if reader.line_num > number and any(_swallows(cell, separator, len(cells)) for cell in raw):
                raise ValueError(f"line {number} opens a quote that takes in the rows below it; close or remove it")
            if any(cells) and not cells[0].startswith(("# ", "//")):
                yield _Line(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {number} is not CSV ({error}); look for a quote that is not closed") from None


def _swallows(cell: str, separator: str, width: int) -> bool:
    """Whether a cell of several lines holds what look like rows of data."""
    rows = [line.split(separator) for line in cell.split("\n")[1:]]
    return any(len(row) >= max(width, 2) and any(map(read_number, row)) for row in rows)


def _fit(text: str, separator: str) -> tuple[bool, int]:
    """How well a separator explains the start of the file. Ties go to ";", so that a lone "0,5" is one number."""
    lines: list[_Line] = []
    with contextlib.suppress(ValueError):  # If this separator wins, the real reading says what is wrong.
        for line in islice(_lines(text[: 1 << 20], separator), _LOOKAHEAD):
            lines.append(line)
    at = _header_index(lines)
    if at is None or (width := len(lines[at].cells)) < 2:
        return False, 0
    return True, sum(_count_numbers(line) for line in lines[at:] if not any(line.cells[width:]))


def _count_numbers(line: _Line) -> int:
    return sum(read_number(cell) is not None for cell in line.cells)


def _count_names(line: _Line) -> int:
    words = {cell for cell in line.cells if any(map(str.isalpha, cell))}
    return sum(not (is_blank(word) or word in UNITS or read_number(word)) for word in words)


def _is_header(line: _Line) -> bool:
    if line.cells[0][:1].isdigit():
        return False
    steps = find(line.cells, STEP_NAMES)
    return steps is not None and _count_names(line) > max(_count_numbers(line), 1)


def _header_index(lines: Sequence[_Line]) -> int | None:
    """The first row that names a step. Failing that, the fullest row of names that has data below it."""
    best, most, data = None, 1, 0
    for index, line in enumerate(lines):
        names, numbers = _count_names(line), _count_numbers(line)
        if find(line.cells, STEP_NAMES) and names > 1:
            return index
        if numbers:
            data += best is not None
        elif names > most or (names == most and not data):
            if data > 1:
                break
            best, most, data = index, names, 0
    return best


def _names(line: _Line) -> list[str]:
    """An unnamed column is called by a line break and its number, which no cleaned name can be."""
    names = [clean(cell) for cell in line.cells]
    names = [name if name and not name.startswith("Unnamed: ") else f"\n{i}" for i, name in enumerate(names, 1)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"line {line.number} names {count} columns {name!r:.60}; give each its own name")
    return names


def _drop_unnamed(rows: Sequence[Row]) -> None:
    """Remove empty columns and the row numbers that pandas writes. Anything else deserves a name."""
    for name in {name for row in rows for name in row.cells if name[0] == "\n"}:
        for row in rows:
            cell = row.cells.pop(name, "")
            if (number := read_number(cell)) and (number.point is None or not number.point.is_integer()):
                raise ValueError(f"column {name[1:]} has no name, but {row.where} has {cell!r:.40} in it; name it")
