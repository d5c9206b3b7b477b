"""A logged table's rows, as `assets/table.js` reads them. The page asks for them only when it shows that table."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rankcast_core.runfolder import layout, tables
from rankcast_core.runfolder.events import Event, json_number
from rankcast_daemon.sinks.gallery import scripts

_LARGEST_EXACT = 2**53
"""JavaScript rounds integers past this."""
_FILE_BYTES = 128 << 20


def name_of(event: Event, run_dir: Path) -> str:
    assert event.path is not None
    return f"table-{hashlib.sha256(bytes(event.path.relative_to(run_dir))).hexdigest()[:16]}"


def content(event: Event, run_dir: Path) -> dict[str, Any]:
    """`columns`, `rows` and `row_ranks`, or an `error` in words.

    A picture is `{"picture": address}`, and a number that JavaScript would not read exactly is `{"number": text}`.
    """
    assert event.path is not None
    name = event.path.relative_to(run_dir).as_posix()

    def cell(value: Any) -> object:
        if isinstance(value, Path):
            return {"picture": quote(value.relative_to(run_dir).as_posix(), errors="replace")}
        if type(value) is int and abs(value) > _LARGEST_EXACT:
            return {"number": str(value)}
        if type(value) is float and not math.isfinite(value):
            return {"number": json_number(value)}
        return json.dumps(value) if type(value) is list else value

    try:
        path = layout.inside(run_dir, event.path)
        if layout.PRIVATE in path.relative_to(run_dir.resolve()).parts or not path.is_file():
            return {"error": f"{name} is missing"}
        if path.stat().st_size > _FILE_BYTES:
            return {"error": f"{name} is past the {_FILE_BYTES >> 20} MiB that the page shows; rankcast.read has it"}
        columns, rows, ranks = tables.load(path, event.files)
        rows = [list(map(cell, row)) for row in rows]
        return {"columns": list(map(str, columns)), "rows": rows, "row_ranks": list(map(int, ranks))}
    except (OSError, ValueError, TypeError, OverflowError):
        return {"error": f"{name} cannot be read as a table"}


def publish(event: Event, run_dir: Path) -> None:
    """A page that was opened from disk cannot read JSON files, so it gets each table as a script."""
    name = name_of(event, run_dir)
    script = scripts.call("table", name, json.dumps(content(event, run_dir), separators=(",", ":")))
    scripts.publish(scripts.prepare(run_dir) / f"{name}.js", script)
