"""JSON logs: a list of rows, one row a line, or an object from key to list."""

import json
import re
from collections.abc import Iterator
from typing import Any

from rankcast_core import limits
from rankcast_daemon.importing import from_dlbio
from rankcast_daemon.importing.table import Choices, Row, Table, clean, listing, step_column

_GAP = re.compile(r"(?:[\s,]|(?://|#)[^\n]*)*")
_SHAPES = 'write rows such as [{"step": 0, "loss": 1.5}], or lists such as {"loss": [1.5, 1.2]}'


def is_json(text: str) -> bool:
    return re.compile(r'\{|\[\s*(?:[-{\["\]\d]|NaN|$)').match(text, _skip_gap(text, 0)) is not None


def read_json(text: str, choices: Choices) -> Table:
    table = Table()
    documents = list(_documents(text, table.notes))
    if len(documents) > 1:
        table.rows = [_row(f"line {line}", document) for line, document in documents]
        return table
    document = documents[0][1]
    if isinstance(document, dict):
        fields = dict(_flatten(document, into_lists=False))
        lists = {name: value for name, value in fields.items() if isinstance(value, list) and value}
        histories = [name for name, value in lists.items() if isinstance(value[0], dict)]
        if len(histories) > 1:
            raise ValueError(f"it holds several lists of rows, {listing(histories)}; save each in a file of its own")
        if histories:  # Such as "log_history" in Transformers' trainer_state.json.
            table.notes.append(f"read the rows in {histories[0]!r}, and nothing else")
            document = lists[histories[0]]
        elif lists:
            if others := fields.keys() - lists.keys():
                table.notes.append(f"left out {listing(others)}: not a list of values")
            table.rows = _from_lists(lists, choices, table)
            return table
        else:
            document = [document]
    if not isinstance(document, list):
        raise ValueError(f"it holds a single value; {_SHAPES}")
    table.rows = [_row(f"row {number}", row) for number, row in enumerate(document, 1) if row is not None]
    return table


def _skip_gap(text: str, at: int) -> int:
    return gap.end() if (gap := _GAP.match(text, at)) else at


def _documents(text: str, notes: list[str]) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with its line. Every number is read as a float, so none can be too long to convert."""
    decoder = json.JSONDecoder(parse_int=float)
    at, counted, line, found = _skip_gap(text, 0), 0, 1, False
    while at < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            document, end = decoder.raw_decode(text, at)
        except RecursionError:
            raise ValueError(f"line {line} is nested too deeply to be a log; {_SHAPES}") from None
        except json.JSONDecodeError as error:
            if found and "\n" not in text[at:]:
                notes.append(f"left out line {line}, which is unfinished")
                return
            raise ValueError(_explain(error)) from None
        yield line, document
        at, found = _skip_gap(text, end), True


def _explain(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 200]
    if not error.doc[error.pos :].strip():
        cause = "the file ends early; wait until it is fully written"
    elif re.match(r",?\s*[\]}]", after) and (before.endswith(",") or after.startswith(",")):
        cause = "there is a comma after the last item; remove it"
    elif after.startswith(("'", "nan", "inf", "-inf", "None", "True", "False")):
        cause = "this is how Python prints; write the file with json.dump"
    else:
        cause = f"{error.msg.removesuffix(' at').lower()}, at {after.partition(chr(10))[0][:30]!r}; correct it"
    return f"line {error.lineno}, column {error.colno} is not JSON: {cause}"


def _row(where: str, row: object) -> Row:
    if not isinstance(row, dict):
        raise ValueError(f"{where} is not an object with names; {_SHAPES}")
    return Row(where, dict(_flatten(row, into_lists=True)))


def _flatten(value: object, *, into_lists: bool, name: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    """Names as `run.scalars` makes them: `outer/inner` for a mapping, and `key_0` for a list."""
    if depth > limits.NESTING:
        raise ValueError(f"{name!r:.60} is nested more than {limits.NESTING} deep; flatten it")
    if isinstance(value, dict):
        if depth and not into_lists and value and list(value) == list(map(str, range(len(value)))):
            yield name, list(value.values())  # A column as pandas' to_json writes it.
            return
        parts = [(f"{name}/{clean(inner)}" if depth else clean(inner), part) for inner, part in value.items()]
    elif isinstance(value, list) and into_lists:
        parts = [(f"{name}_{index}", part) for index, part in enumerate(value)]
    else:
        yield name, value
        return
    for inner, part in parts:
        yield from _flatten(part, into_lists=into_lists, name=inner, depth=depth + 1)


def _from_lists(lists: dict[str, list[Any]], choices: Choices, table: Table) -> list[Row]:
    column = step_column(list(lists), choices)
    if column is not None and from_dlbio.is_per_phase(lists, column):
        table.step_is_a_curve = True
        return [_row(row.where, row.cells) for row in from_dlbio.rows(lists, column)]
    lengths = {name: len(values) for name, values in lists.items() if name not in choices.skip}
    if column is None and len(set(lengths.values())) > 1:
        table.notes.append("the lists differ in length, and each was numbered from 0")
    for name, length in lengths.items():
        if column is not None and length != len(lists[column]):
            found = f"{name!r} has {length} values and {column!r} has {len(lists[column])}"
            cure = f"fill the gaps with null, or pass --by-position or --skip {name!r}"
            raise ValueError(f"{found}, so their steps are unknown; {cure}")
    return [
        _row(f"entry {index + 1}", {name: values[index] for name, values in lists.items() if index < len(values)})
        for index in range(max(lengths.values(), default=0))
    ]
