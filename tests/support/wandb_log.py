"""Reads W&B's offline logs. A log is complete only after its run has finished."""

import json
import struct
from pathlib import Path

from wandb.proto import wandb_internal_pb2

_BLOCK, _HEAD = 32768, struct.Struct("<IHB")


def records(path):
    """The `Record` messages of a `run-*.wandb` file, which is a LevelDB-style log after a 7-byte header."""
    data, at, parts = Path(path).read_bytes(), 7, b""
    while at + _HEAD.size <= len(data):
        if (left := _BLOCK - at % _BLOCK) < _HEAD.size:
            at += left
            continue
        _, length, kind = _HEAD.unpack_from(data, at)
        at += _HEAD.size + length
        if at > len(data):
            return
        parts += data[at - length : at]
        if kind in (1, 4):
            yield wandb_internal_pb2.Record.FromString(parts)
            parts = b""


def _merge(into, items):
    for item in items:
        *outer, last = item.nested_key or [item.key]
        place = into
        for name in outer:
            place = place.setdefault(name, {})
        place[last] = json.loads(item.value_json)
    return into


class Log:
    """One W&B run: `.run` (id, project, run_group, display_name, tags), `.config`, `.rows`, `.records`, `.finished`."""

    def __init__(self, path):
        self.folder = Path(path).parent
        self.records = list(records(path))
        self.config, self.rows, self.finished = {}, [], False
        for record in self.records:
            kind = record.WhichOneof("record_type")
            if kind == "run":
                self.run = record.run
                _merge(self.config, record.run.config.update)
            elif kind == "config":
                _merge(self.config, record.config.update)
            elif kind == "history":
                self.rows.append(_merge({}, record.history.item))
            elif kind == "exit":
                self.finished, self.exit_code = True, record.exit.exit_code
        self.config.pop("_wandb", None)

    def series(self, key):
        """`(training step, value)` pairs. The value of a picture, table or histogram is a dict with `_type`."""
        return [(row["global_step"], row[key]) for row in self.rows if key in row]

    def media(self, key):
        """`(training step, file content)` pairs for pictures, videos, audio, text (as HTML) and tables (as JSON)."""
        return [(step, (self.folder / "files" / value["path"]).read_bytes()) for step, value in self.series(key)]


def logs(run_dir):
    """Every offline W&B run in a run folder, oldest first. There is one per launch."""
    found = [Log(path) for path in Path(run_dir).glob("wandb/offline-run-*/run-*.wandb")]
    return sorted(found, key=lambda log: log.run.start_time.ToNanoseconds())


def log(run_dir):
    """The only offline W&B run in a run folder."""
    (only,) = logs(run_dir)
    return only
