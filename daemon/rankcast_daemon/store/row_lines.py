"""A row of scalars as lines of `events.jsonl`, one for each key, made with no loop over the keys."""

import json
import math
from array import array
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import msgspec

from rankcast_core.protocol import key_lists
from rankcast_core.runfolder.events import json_number
from rankcast_daemon.aggregate.scalar_events import ROW

_SHARED = ("revision", "reduce", "weight", "order", "beside")
_FIELDS = (
    "kind",
    "launch",
    "step",
    "key",
    "time",
    "ranks",
    "value",
    "min",
    "max",
    "min_rank",
    "max_rank",
    "values_at",
    *_SHARED,
    "seq",
)
_Line: Any = msgspec.defstruct("Line", [(name, Any, None) for name in _FIELDS], omit_defaults=True, gc=False)
_encoder = msgspec.json.Encoder()


def count(event: dict[str, Any]) -> int:
    """How many lines an event of the outbox makes, and so how many `seq` it takes."""
    return len(event["values"]) // 8 if event["kind"] == ROW else 1


def encode(row: dict[str, Any], values_at: int) -> bytes:
    """`values_at` is where the row's `rank_values` are stored, if it has any."""
    width = count(row)
    shared = {
        "kind": "scalar",
        "launch": row["launch"],
        "step": row["step"],
        "time": row["time"],
        "ranks": row["ranks"],
    }
    shared |= {name: row[name] for name in _SHARED if name in row}
    columns = {
        "key": _quoted(row["keys"]),
        "value": _floats(row["values"]),
        "seq": range(row["seq"], row["seq"] + width),
    }
    if extremes := row.get("extremes"):
        low, high, columns["min_rank"], columns["max_rank"] = extremes
        columns["min"], columns["max"] = _floats(low), _floats(high)
    if size := len(row.get("rank_values", b"")) // 4:
        columns["values_at"] = range(values_at, values_at + size, size // width)
    if width == 1:
        line = _Line(**shared, **{name: column[0] for name, column in columns.items()})
        return _encoder.encode(line) + b"\n"
    every = columns | {name: repeat(msgspec.Raw(_encoder.encode(value))) for name, value in shared.items()}
    return _encoder.encode_lines(map(_Line, *(every.get(name, repeat(None)) for name in _FIELDS)))


def _quoted(packed: bytes) -> Sequence[Any]:
    """In ASCII, as all other lines are."""
    keys = key_lists.unpack(packed).keys
    return keys if "".join(keys).isascii() else [msgspec.Raw(json.dumps(key)) for key in keys]


def _floats(packed: bytes) -> Sequence[Any]:
    values = array("d", packed).tolist()
    return values if math.isfinite(sum(values)) else list(map(json_number, values))
