"""From a file's bytes to points: which column is the step, which the time, and what the keys are."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from rankcast_core import limits
from rankcast_daemon.importing.cells import is_blank, read_number
from rankcast_daemon.importing.columns import read_columns
from rankcast_daemon.importing.decoding import decode
from rankcast_daemon.importing.from_csv import read_csv
from rankcast_daemon.importing.from_json import is_json, read_json
from rankcast_daemon.importing.table import Choices, Row, Table, clean, find, named, step_column
from rankcast_daemon.importing.times import read_times

_PHASE_NAMES = ("phase", "split", "stage", "mode")
_KEY_NAMES = ("key", "metric", "tag", "name")


class Point(NamedTuple):
    key: str
    step: int
    value: float
    time: float | None


def parse(content: bytes, choices: Choices) -> tuple[list[Point], list[str]]:
    """The points in a JSON or CSV log, and notes on what was left out or assumed. Raises `ValueError`."""
    text = decode(content, choices.encoding)
    table = read_json(text, choices) if is_json(text) else read_csv(text)
    if not table.rows:
        raise ValueError("it has no rows of values")
    points = list(_points(table, choices))
    if not points:
        raise ValueError("; ".join(["it has no numbers to import", *table.notes]))
    return points, table.notes


def _points(table: Table, choices: Choices) -> Iterator[Point]:
    rows = table.rows
    names = list(dict.fromkeys(name for row in rows for name in row.cells))
    skipped = {named(names, name, "--skip") for name in choices.skip}
    names = [name for name in names if name not in skipped]
    step_name = step_column(names, choices)
    time_name, times = read_times(rows, [name for name in names if name != step_name])
    phase_name = _labels(rows, find(names, _PHASE_NAMES))
    value_name = find(names, ["value"])
    key_name = _labels(rows, find(names, _KEY_NAMES)) if value_name else None
    ignored = skipped | {name for name in (time_name, phase_name, key_name) if name}
    columns = read_columns(table, ignored, choices.decimal)
    steps = _steps(table, step_name, columns)
    if step_name is not None and not table.step_is_a_curve:
        del columns[step_name]

    order = list(steps)
    if order and steps[order[0]] > steps[order[-1]] and all(a >= b for a, b in pairwise(steps.values())):
        order.reverse()  # Sorted newest first.
    newest: dict[str, tuple[int, float]] = {}
    repeating = None
    for index in order:
        row, step = rows[index], steps[index]
        phase = _label(row, phase_name)
        prefix = [choices.prefix.strip("/"), unicodedata.normalize("NFKC", phase).casefold().rstrip(".")]
        for name in sorted(name for name in row.cells if index in columns.get(name, ())):
            value = columns[name][index]
            key = _key(row, [*prefix, (_label(row, key_name) if name == value_name else "") or name])
            if newest.get(key) == (step, value):  # Lightning repeats the epoch on each of a step's rows.
                continue
            if key in newest and step <= newest[key][0] and name != "epoch":
                repeating = repeating or f"{row.where} is not at a later step than the last value of {key!r}"
            newest[key] = (step, value)
            yield Point(key, step, value, times.get(index))
    if repeating:
        table.notes.append(
            f"{repeating}. The run folder and its page have every value, but TensorBoard hides those that a later "
            "row's step repeats or goes back over; --step, --by-position or --skip may suit this file better"
        )


def _steps(table: Table, name: str | None, columns: Mapping[str, Mapping[int, float]]) -> dict[int, int]:
    """By row index. A row without a step is left out."""
    if name is None:
        table.notes.append("numbered the steps from 0; --step can name a column that holds them")
        return {index: index for index in range(len(table.rows))}
    cure = "pass --step with another column, or --by-position"
    if name not in columns:
        raise ValueError(f"{name!r} holds no numbers to use as steps; {cure}")
    for index, step in columns[name].items():
        if not step.is_integer() or abs(step) > limits.STEP:
            raise ValueError(f"{table.rows[index].where} has {step:g} under {name!r}, which is no whole step; {cure}")
    if lost := sorted({index for values in columns.values() for index in values} - columns[name].keys()):
        table.notes.append(f"left out {len(lost)} row(s) with no {name!r}, the first being {table.rows[lost[0]].where}")
    return {index: int(step) for index, step in columns[name].items()}


def _labels(rows: Sequence[Row], name: str | None) -> str | None:
    """`name`, if that column holds words."""
    cells = [row.cells[name] for row in rows if name and not is_blank(row.cells.get(name))]
    return name if cells and all(isinstance(cell, str) and not read_number(cell) for cell in cells) else None


def _label(row: Row, name: str | None) -> str:
    return "" if name is None or is_blank(row.cells.get(name)) else clean(str(row.cells[name]))


def _key(row: Row, parts: Sequence[str]) -> str:
    key = "/".join(filter(None, parts))
    if not 0 < len(key) <= limits.KEY_CHARACTERS:
        raise ValueError(f"{row.where} has a name of {len(key)} characters; use 1 to {limits.KEY_CHARACTERS}")
    return key
