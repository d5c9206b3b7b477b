"""A table as Markdown in which every cell shows as it was typed, in TensorBoard's dialect and in CommonMark."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from rankcast_daemon.render.result import File

_ROWS, _CELL_CHARACTERS, _CHARACTERS = 1000, 20_000, 200_000
"""TensorBoard renders every step's text again for each request, and the text is a line of `events.jsonl`."""
# Backslashes do not reach these in every dialect.
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "&#96;", "~": "&#126;", " ": "&nbsp;", "\t": "&nbsp;" * 4}
_BREAKS = ("\r\n", "\n", "\r")
_SPECIAL = re.compile(
    r"\r\n|[\\*\[\]|&<>`~\x00-\x1f\x7f]|(?<![^\W_])_|_(?![^\W_])"  # an underscore inside a word is plain
    r"|(?<![^ \n]) "  # HTML would drop indentation
)


def table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    if not columns:
        return "(an empty table)"
    lines = [_line(columns), _line(["---"] * len(columns))]
    room = _CHARACTERS
    for row in rows[:_ROWS]:
        lines.append(_line(row, min(_CELL_CHARACTERS, _CHARACTERS // len(columns))))
        if (room := room - len(lines[-1])) < 0:
            break
    if (shown := len(lines) - 2) < len(rows):
        lines.append(f"\nThese are the first {shown:,} of {len(rows):,} rows. The run folder has them all.")
    return "\n".join(lines)


def _line(cells: Sequence[Any], longest: int = _CELL_CHARACTERS) -> str:
    return f"| {' | '.join([_cell(cell, longest) for cell in cells])} |"


def _cell(cell: Any, longest: int) -> str:
    if isinstance(cell, str):
        rest = f"… ({len(cell) - longest:,} more characters)" if len(cell) > longest else ""
        return _SPECIAL.sub(_escaped, cell[:longest]) + rest
    if isinstance(cell, float) and abs(cell) < 1e38 and float(single := np.float32(cell)) == cell and cell % 1:
        return str(single)  # 0.1, not 0.10000000149011612
    return "" if cell is None else "(picture)" if isinstance(cell, File) else str(cell)


def _escaped(match: re.Match[str]) -> str:
    found = match[0]
    if found in _BREAKS:
        return "<br>"
    return _ENTITIES.get(found) or (f"\\{found}" if found.isprintable() else f"\\\\x{ord(found):02x}")
