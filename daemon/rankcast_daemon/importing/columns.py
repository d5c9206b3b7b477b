"""Deciding, for a whole table, which columns are numbers and what their cells are worth."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from rankcast_daemon.importing.cells import Number, is_blank, read_number
from rankcast_daemon.importing.table import Row, Table, listing


class Column(NamedTuple):
    numbers: dict[int, Number]
    """By row index."""
    texts: list[int]
    """The rows whose cell is neither blank nor a number."""


def read_columns(table: Table, ignore: Collection[str], decimal: str | None) -> dict[str, dict[int, float]]:
    """The values of each column of numbers, by row index. Columns of text are left out, with a note."""
    columns: dict[str, Column] = {}
    errors = 0
    for index, row in enumerate(table.rows):
        for name, cell in row.cells.items():
            if name in ignore:
                continue
            column = columns.get(name) or columns.setdefault(name, Column({}, []))
            if is_blank(cell):
                continue
            if number := read_number(cell):
                column.numbers[index] = number
            elif isinstance(cell, str) and cell.startswith("#") and cell.endswith(("!", "?")):
                errors += 1
            else:
                column.texts.append(index)
    if errors:
        table.notes.append(f"left out {errors} cell(s) that hold a spreadsheet's error, such as #DIV/0!")
    if texts := [name for name, column in columns.items() if column.texts and not column.numbers]:
        table.notes.append(f"left out {listing(texts)}: not numbers")
    unambiguous = (number for column in columns.values() for number in column.numbers.values() if None in number)
    marks = {decimal} if decimal else {"." if number.comma is None else "," for number in unambiguous}
    return {name: _values(name, column, table.rows, marks) for name, column in columns.items() if column.numbers}


def _values(name: str, column: Column, rows: Sequence[Row], marks: set[str]) -> dict[int, float]:
    def cell(index: int) -> str:
        return f"{rows[index].where} has {rows[index].cells[name]!r:.40} under {name!r:.60}"

    skip = f"or pass --skip {name!r:.60}"
    if column.texts:
        raise ValueError(f"{cell(column.texts[0])}, which is not a number; correct or empty it, {skip}")
    units = {number.unit: index for index, number in column.numbers.items() if number.unit}
    if len(units) > 1:
        raise ValueError(f"{cell(max(units.values()))}, but other cells have another unit; use one unit, {skip}")

    values = {}
    for index, number in column.numbers.items():
        point, comma = number.point, number.comma
        if number.ambiguous:
            if len(marks) > 1 or (not marks and "," in str(rows[index].cells[name])):
                cure = "pass --decimal . or --decimal ,"
                raise ValueError(f"{cell(index)}, which may mean {point:g} or {comma:g}; {cure}")
            point = None if marks == {","} else point
        value = comma if point is None else point
        assert value is not None
        values[index] = value
    return values
