"""The payload of `table`: its columns, with no tensor read.

The options are `columns`, `rows` (a count) and `pictures` (each one's own options). The array `cells` is a msgpack list
with each column's cells, or with nil for a column that is the next of the arrays `numbers`. The cell `["picture"]`
is the next picture, whose `images` payload has its arrays under `picture-N/`. `["array"]` is the next of `cell_arrays`.
"""

import datetime
import decimal
import enum
import json
import math
import numbers
import os
import sys
import uuid
from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from itertools import islice
from typing import Any, NamedTuple

import msgpack
import numpy as np

from rankcast._encode.arrays import Array, Payload, as_array, is_on_device, is_tensor, plain_tensor
from rankcast._encode.later import later
from rankcast._encode.pictures import axes
from rankcast._encode.pictures.figure import encode_figure
from rankcast._encode.pictures.images import Request, from_pil, is_pil
from rankcast._encode.text import encode_text
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import pictures, tables

_PLAIN = frozenset({str, int, float, bool, type(None)})
_READ_AS_TEXT = (datetime.date, datetime.time, datetime.timedelta, enum.Enum, os.PathLike, uuid.UUID, bytes)
_FORMS = "pass a mapping of columns, a list of row mappings or a pandas DataFrame"


class Rows(NamedTuple):
    """A table as other loggers take it, for the adapters. A cell may also be the `Request` of a picture."""

    columns: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    text: str | None = None
    """What `History.texts` gives for it, in place of the usual Markdown."""


def encode_table(data: Any) -> Payload:
    names, columns = _columns(data)
    for name, column in zip(names := tables.column_names(names), columns, strict=True):
        is_sequence = isinstance(column, Sized) and getattr(column, "ndim", None) != 0
        if isinstance(column, str | bytes | Mapping | Set) or not is_sequence:
            cure = "give each column a list, or pass a single row as [row]"
            raise InvalidRecord(f"its column {name!r:.60} is a {type(column).__name__}, not a list of cells; {cure}")
        if len(column) != len(columns[0]):
            found = f"{name!r:.60} has {len(column)} cells and {names[0]!r:.60} has {len(columns[0])}"
            raise InvalidRecord(f"its column {found}; give all columns one length, with None for an empty cell")
    tables.check_size(count := len(columns[0]) if columns else 0, len(names))
    cells = _Cells()
    # The only thing left that msgpack cannot hold is an integer past 64 bits.
    packed = msgpack.packb(list(map(cells.column, names, columns)), default=str, unicode_errors="backslashreplace")
    tables.check_size(0, 0, text_bytes=len(packed))
    arrays = cells.arrays | {"cells": [Array(np.frombuffer(packed, np.uint8), "uint8")]}
    if isinstance(data, Rows) and data.text is not None:
        arrays |= encode_text(data.text).arrays
    return Payload({"columns": names, "rows": count, "pictures": later(list, cells.pictures)}, arrays)


def _columns(data: Any) -> tuple[list[Any], list[Any]]:
    """The names, and each one's cells."""
    if isinstance(data, Rows):
        tables.check_size(len(data.rows), width := len(data.columns))
        for index, row in enumerate(data.rows):
            if isinstance(row, str | Mapping) or not isinstance(row, Sized) or len(row) != width:
                raise InvalidRecord(f"its row {index} is not a list of {width} cells; give one for each column")
        return list(data.columns), list(zip(*data.rows, strict=True)) or [()] * width
    if isinstance(data, Mapping):
        tables.check_size(0, len(data))
        return list(data), list(data.values())
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        return _of_pandas(data)
    if as_columns := getattr(data, "to_pydict", None):  # Arrow
        tables.check_size(*data.shape)
        return _columns(as_columns())
    if isinstance(data, str | bytes | np.ndarray) or is_tensor(data) or not isinstance(data, Iterable):
        raise InvalidRecord(f"the table is a {type(data).__name__}; {_FORMS}")
    rows, seen = list(islice(data, tables.ROWS + 1)), dict[Any, Any]()
    tables.check_size(len(rows), 0)
    for index, row in enumerate(rows):
        if type(row) is not dict and not isinstance(row, Mapping):
            raise InvalidRecord(f"its row {index} is a {type(row).__name__}, with no names for its cells; {_FORMS}")
        seen.update(row)
        if len(seen) > tables.COLUMNS:
            break
    tables.check_size(len(rows), len(seen))
    return list(seen), [[row.get(name) for row in rows] for name in seen]


def _of_pandas(frame: Any) -> tuple[list[Any], list[Any]]:
    """The index is a column too, unless it is only row numbers."""
    tables.check_size(*frame.shape)
    index = frame.index
    is_label = any(name is not None for name in index.names) or (len(index) and index.dtype.kind not in "iu")
    levels = [index.get_level_values(level) for level in range(index.nlevels)] if is_label else []
    names = ["index" if level.name is None else level.name for level in levels]
    return [*names, *frame.columns], [*levels, *(column for _, column in frame.items())]


class _Cells:
    """Makes cells plain, and collects the arrays that they stand for."""

    def __init__(self) -> None:
        self.arrays: dict[str, list[Array]] = {"numbers": [], "cell_arrays": []}
        self.pictures: list[dict[str, Any]] = []
        self._characters = self._pixels = 0

    def column(self, name: str, column: Any) -> list[Any] | None:
        if hasattr(column, "isna") and not _holds_numbers(column):  # pandas has several ways to say "no value"
            column = [None if is_missing else cell for cell, is_missing in zip(column, column.isna(), strict=True)]
        row = 0
        try:
            if is_tensor(column) or _holds_numbers(column):
                array = as_array(column)
                if math.prod(array.shape[1:]) == 1 and len(array.shape) < 3:
                    self.arrays["numbers"].append(array)
                    return None
                column = map(array.__getitem__, range(array.shape[0]))
            cells = list(column)
            if not _PLAIN.issuperset(map(type, cells)):
                for row, cell in enumerate(cells):
                    cells[row] = cell if type(cell) in _PLAIN else self._cell(cell)
        except InvalidRecord as error:
            raise InvalidRecord(f"in row {row} of its column {name!r:.60}, {error}") from None
        self._count_text(sum([len(cell) for cell in cells if type(cell) is str]))
        return cells

    def _count_text(self, characters: int) -> None:
        self._characters += characters
        tables.check_size(0, 0, text_bytes=self._characters)

    def _cell(self, cell: Any) -> Any:
        if isinstance(cell, np.generic):
            return (
                str(cell) if cell.dtype.kind not in "biuf" else float(cell) if cell.dtype.kind == "f" else cell.item()
            )
        if isinstance(cell, Request):
            return self._picture(cell.encode(None))
        if is_pil(cell):
            array = from_pil(cell, keep_palette=False)
            return self._pixels_of(array, "HWC"[: len(array.shape)])
        if isinstance(cell, Array) or is_tensor(cell) or _holds_numbers(cell):
            return self._array(cell if isinstance(cell, Array) else as_array(cell))
        if hasattr(cell, "savefig"):
            return self._picture(encode_figure(cell, None))
        if isinstance(cell, list | tuple | Mapping | np.ndarray):
            return _as_json(cell)
        if cell is getattr(pandas := sys.modules.get("pandas"), "NA", None) or cell is getattr(pandas, "NaT", None):
            return None
        if isinstance(cell, (str, *_READ_AS_TEXT)):
            return "".join(str(cell))  # a plain str, whatever a subclass's `__str__` gives
        if isinstance(cell, numbers.Real | decimal.Decimal):
            return int(cell) if isinstance(cell, numbers.Integral) else float(cell)
        cure = "pass a number, a text, a boolean, None or a picture"
        raise InvalidRecord(f"the cell is of type {type(cell).__name__}; {cure}")

    def _array(self, array: Array) -> list[Any]:
        if len(array.shape) > 4:
            raise InvalidRecord(f"the cell has the shape {array.shape}; a picture is H,W or C,H,W or H,W,C")
        if len(array.shape) > 1:
            return self._pixels_of(array, axes.candidates(array.shape, "rgb", False)[0])
        if (items := math.prod(array.shape)) > tables.ARRAY_ITEMS:
            raise InvalidRecord(f"the cell is past the limit of {tables.ARRAY_ITEMS:,} numbers; log a slice")
        self._count_text(items)
        self.arrays["cell_arrays"].append(array)
        return [tables.ARRAY]

    def _pixels_of(self, array: Array, layout: str) -> list[Any]:
        sizes = pictures.measure(array.shape, layout, False)
        if not sizes.samples:
            raise InvalidRecord("the cell is an empty batch; pass None")
        self._pixels += sizes.samples * sizes.height * sizes.width
        pictures.check_extent(1, self._pixels, 0)
        return self._picture(Payload({"layouts": [layout]}, {"batch": [array]}))

    def _picture(self, payload: Payload) -> list[Any]:
        tables.check_size(0, 0, pictures=(number := len(self.pictures)) + 1)
        self.pictures.append(payload.options)
        self.arrays.update({f"picture-{number}/{name}": group for name, group in payload.arrays.items()})
        return [tables.PICTURE]


def _holds_numbers(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return isinstance(dtype, np.dtype) and (dtype.kind in "biufc" or dtype.name == "bfloat16")


def _as_json(cell: Any) -> str:
    """A list or a mapping in a cell, such as a chat's messages."""

    def plain(item: Any) -> Any:
        if is_on_device(item):
            raise InvalidRecord("the cell has a GPU tensor inside a list or a mapping; give that a column of its own")
        item = plain_tensor(item) if is_tensor(item) else item
        return item.tolist() if hasattr(item, "tolist") else dict(item) if isinstance(item, Mapping) else str(item)

    try:
        return json.dumps(cell, ensure_ascii=False, default=plain)
    except InvalidRecord:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRecord(f"the cell cannot be written as JSON ({error}); pass a text") from None
