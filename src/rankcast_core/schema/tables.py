"""What both sides know about a table: its limits, and how its cells travel.

Each limit is for one key at one step, over all ranks and calls.
"""

from collections.abc import Iterable

from rankcast_core.errors import InvalidRecord

ROWS = 200_000
COLUMNS = 1000
CELLS = 2_000_000
PICTURES = 10_000
TEXT_BYTES = 64 << 20
NAME_CHARACTERS = 512
ARRAY_ITEMS = 1 << 16
"""In a cell that holds an array of one axis."""

PICTURE, ARRAY = "picture", "array"
"""A cell that travels as arrays is a list of just one of these."""


def check_size(rows: int, columns: int, pictures: int = 0, text_bytes: int = 0) -> None:
    for found, most, what in (
        (rows, ROWS, "rows"),
        (columns, COLUMNS, "columns"),
        (rows * columns, CELLS, "cells"),
        (pictures, PICTURES, "pictures"),
        (text_bytes, TEXT_BYTES, "bytes of text"),
    ):
        if found > most:
            raise InvalidRecord(f"the table is past the limit of {most:,} {what} at one step; log a part of it")


def column_names(given: Iterable[object]) -> list[str]:
    """As distinct texts: the second "a" becomes "a (2)"."""
    names: dict[str, None] = {}
    for item in given:
        name = first = str(item).encode(errors="backslashreplace").decode()
        if len(name) > NAME_CHARACTERS:
            raise InvalidRecord(f"the column {name[:40]!r}... has a name past {NAME_CHARACTERS} characters; shorten it")
        repeat = 1
        while name in names:
            name = f"{first[: NAME_CHARACTERS - 8]} ({(repeat := repeat + 1)})"
        names[name] = None
    return list(names)
