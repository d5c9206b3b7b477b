"""W&B's runs: the `.wandb` log that clients since 0.10 write, online or offline, or else the run's text files."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from rankcast_core.runfolder import about, outcomes
from rankcast_daemon.importing import wandb_files
from rankcast_daemon.importing.containers import text_lines, wandb_records
from rankcast_daemon.importing.destination import Destination, Facts, LogFile
from rankcast_daemon.importing.wandb_values import Values, flatten, is_typed, number

_OUTCOMES = {0: outcomes.FINISHED, 255: outcomes.INTERRUPTED}
"""By exit code. W&B gives 255 for Ctrl-C."""
_FIGURES = frozenset({*about.SUMMARIES, "best", "first"})
_NOT_IMPORTED = {
    "stats": "samples of system figures",
    "output": "pieces of console output",
    "output_raw": "pieces of console output",
    "output_logger": "pieces of console output",
    "alert": "alerts",
}


def record_type() -> Any:
    """Raises `ValueError` if wandb is not installed."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    try:
        from wandb.proto import wandb_internal_pb2
    except ImportError as error:
        raise ValueError(f"reading W&B's logs needs wandb ({error}); pip install 'rankcast[wandb]'") from None
    return getattr(wandb_internal_pb2, "Record")  # noqa: B009


class WandbReader:
    """`folder` is the run's own, such as `wandb/offline-run-20260101_120000-abcd1234`."""

    def __init__(self, destination: Destination, folder: Path) -> None:
        self.facts = Facts()
        self._to, self._folder = destination, folder
        self._files = folder / "files" if (folder / "files").is_dir() else folder
        self._values = Values(destination, folder, self._files)
        self._metadata: dict[str, Any] = {}
        self._rules: dict[str, dict[str, str]] = {}
        self._summary: dict[str, Any] = {}
        """What was set apart from the history, and after it."""
        self._newest: dict[str, Any] = {}
        """By key, its last value in the history."""
        self._own_step, self._step = -1, None if destination.choices.step else 0

    def read(self, file: LogFile) -> None:
        self._to.begin_file(file)
        self._metadata = self._load(wandb_files.METADATA)
        if file.path.name in (wandb_files.HISTORY, wandb_files.SUMMARY):
            self._read_text_files(file.path)
        else:
            self._read_log(file.path)
        if self._step is None and self._newest:
            raise ValueError(f"--step names {self._to.choices.step!r}, which no row has as a whole number")
        self._conclude(file)

    def _load(self, name: str) -> dict[str, Any]:
        return wandb_files.load(self._folder, self._files / name, self._to.report)

    def _read_log(self, path: Path) -> None:
        to, parse = self._to, record_type().FromString
        for offset, content in wandb_records(path, to.report):
            try:
                record = parse(content)
            except DecodeError:
                to.report.damage.append(f"{path} has a record at byte {offset:,} that is not W&B's")
                continue
            to.at(offset)
            if (kind := record.WhichOneof("record_type")) == "history":
                step = record.history.step.num if record.history.HasField("step") else None
                self._row(offset, self._update({}, record.history.item), step)
            elif kind in _NOT_IMPORTED:
                to.leave_out(_NOT_IMPORTED[kind])
            elif kind:
                self._fact(offset, kind, getattr(record, kind))
        if self.facts.outcome is None and to.started:
            to.report.notes.append("the log does not say how the run ended")

    def _read_text_files(self, path: Path) -> None:
        for offset, line in text_lines(path, self._to.report) if path.name == wandb_files.HISTORY else ():
            try:
                row = dict(json.loads(line))
            except (ValueError, TypeError, RecursionError):
                self._to.report.damage.append(f"{path} has a damaged line at byte {offset:,}; the others were read")
            else:
                self._row(offset, row, None)
        self.facts.config = wandb_files.config(self._load(wandb_files.CONFIG))
        self._summary = self._load(wandb_files.SUMMARY)
        self.facts.about = {name: self._metadata.get(name) or None for name in ("name", "notes")}
        if type(code := self._metadata.get("exitcode")) is int:
            self.facts.outcome = _OUTCOMES.get(code, outcomes.FAILED)
        if path.name != wandb_files.HISTORY:
            self._to.at(0, self._summary.get("_timestamp"))
            self._to.report.notes.append("the run has no .wandb file, so only its summary and config were read")

    def _fact(self, offset: int, kind: str, record: Any) -> None:
        facts = self.facts
        if kind == "run":
            self._update(facts.config, record.config.update)
            self._update(self._summary, record.summary.update)
            named = {"name": record.display_name, "group": record.run_group, "notes": record.notes}
            facts.about = {name: text for name, text in named.items() if text}
            facts.about |= {"tags": list(record.tags)} if record.tags else {}
            facts.host = record.host or facts.host
            if self._to.started is None and 0 < (started := record.start_time.ToNanoseconds() / 1e9) < 1e11:
                self._to.started = started
                self._to.at(offset, started)
        elif kind in ("config", "summary"):
            given = [item for item in record.update if not getattr(item, "latest_from_history", False)]
            self._update(facts.config if kind == "config" else self._summary, given, record.remove)
        elif kind == "metric" and not record.expanded_from_glob:
            self._metric(record)
        elif kind == "exit" and not record.not_complete:
            facts.outcome = _OUTCOMES.get(record.exit_code, outcomes.FAILED)
        elif kind == "environment":
            found = {name: getattr(record, name) for name in ("executable", "program", "python", "host", "gpu_count")}
            found |= {"args": list(record.args), "gpu": record.gpu_type}
            found |= {"git": record.git.commit and {"commit": record.git.commit}}
            self._metadata |= {name: value for name, value in found.items() if value}
        elif kind == "artifact":
            if record.type == "run_table":
                self._values.staged.add(record)
            else:
                self._to.leave_out("artifacts")
        elif kind == "tbrecord":
            self._to.note(f"the run mirrored TensorBoard; if its curves are missing, import {record.log_dir!r:.200}")

    def _metric(self, record: Any) -> None:
        rule = self._rules.setdefault((record.name or record.glob_name).replace("\\.", "."), {})
        if record.step_metric and not record.step_metric.startswith("_"):
            rule["x"] = record.step_metric
        wanted = [name for name in ("min", "max", "mean", "last") if getattr(record.summary, name)]
        if record.summary.best:
            wanted.insert(0, "max" if record.goal == record.GOAL_MAXIMIZE else "min")
        if wanted:
            rule["summary"] = wanted[0]
            self._to.leave_out("second summaries of a metric", len(set(wanted)) - 1)

    def _update(self, tree: dict[str, Any], items: Iterable[Any], removed: Iterable[Any] = ()) -> dict[str, Any]:
        for item in items:
            try:
                value = json.loads(item.value_json) if item.value_json else _typed_value(item)
            except (ValueError, RecursionError):
                self._to.leave_out("malformed values")
            else:
                holder, name = _place(tree, item)
                holder[name] = value
        for item in removed:
            holder, name = _place(tree, item)
            holder.pop(name, None)
        return tree

    def _row(self, offset: int, row: dict[str, Any], step: int | None) -> None:
        to, own = self._to, row.get("_step", step)
        to.at(offset, row.get("_timestamp"))
        self._own_step = own if type(own) is int else self._own_step + 1
        cells = dict(flatten(row))
        if to.choices.step is None:
            self._step = self._own_step
        elif (chosen := number(cells.get(to.choices.step))) is not None and chosen.is_integer():
            self._step = int(chosen)
        self._newest |= cells
        for name in row.keys() & self._summary.keys():
            if type(self._summary[name]) is not dict or is_typed(self._summary[name]) or name in cells:
                del self._summary[name]
        if self._step is None:
            return to.leave_out(f"values before the first {to.choices.step!r}", len(cells))
        for key in sorted(cells):  # W&B's own order changes from row to row, and like rows are read much quicker
            stem = f"{_file_name(key, row, cells)}_{self._own_step}" if is_typed(cells[key]) else ""
            self._values.add(key, self._step, cells[key], stem)

    def _conclude(self, file: LogFile) -> None:
        facts, newest = self.facts, self._newest
        facts.config.pop("_wandb", None)
        facts.host = str(self._metadata.get("host") or facts.host)
        facts.environment = wandb_files.environment(self._metadata) if self._metadata else {}
        summary = {key: value for key, value in newest.items() if type(value) is str and number(value) is None}
        for key, value in flatten(self._summary):
            curve, _, figure = key.rpartition("/")
            if (key in newest and _same(value, newest[key])) or (figure in _FIGURES and curve in newest):
                continue  # it follows from the history
            if is_typed(value):
                self._summary_media(file, key, value)
            else:
                summary[key] = value
        dotted = {key.replace("/", "."): key for key in newest}  # `define_metric` names a nested value with dots

        def spelt(name: str) -> str:
            return name if name in newest else dotted.get(name, name)

        rules = {
            spelt(name): rule | {"x": rule.get("x") and spelt(rule["x"])} for name, rule in self._rules.items() if rule
        }
        facts.about |= {"summary": summary, "metrics": rules}

    def _summary_media(self, file: LogFile, key: str, value: Mapping[str, Any]) -> None:
        """It goes to the last step. It has no place among the log's records, so it counts as a file of its own."""
        known = hashlib.sha256(json.dumps([key, value], sort_keys=True).encode()).hexdigest()[:16]
        self._to.begin_file(replace(file, identity=f"{file.identity}-{known}"))
        self._values.add(key, self._step or 0, value, f"{key}_summary")


def _file_name(key: str, row: Mapping[str, Any], cells: Mapping[str, Any]) -> str:
    """A nested value's files have only its innermost name. Values that share one have overwritten each other's."""
    if key in row:
        return key
    name = key.rpartition("/")[2]
    sharing = sum(is_typed(value) and other.rpartition("/")[2] == name for other, value in cells.items())
    return name if sharing == 1 else key


def _place(tree: dict[str, Any], item: Any) -> tuple[dict[str, Any], str]:
    """The mapping that holds an item, and its name there."""
    if not item.nested_key:
        return tree, item.key
    *outer, last = item.nested_key
    for name in outer:
        if type(tree.get(name)) is not dict:
            tree[name] = {}
        tree = tree[name]
    return tree, last


def _typed_value(item: Any) -> Any:
    """The newest records may hold a value as itself, and not as JSON."""
    found = {field.name: value for field, value in item.ListFields()}
    if "json" in found:
        return json.loads(found["json"])
    return next((found[name] for name in ("number", "integer", "boolean", "text") if name in found), None)


def _same(a: Any, b: Any) -> bool:
    if is_typed(a) and is_typed(b) and "path" in a:
        return bool(a["path"] == b.get("path"))
    return bool(a == b or (a != a and b != b))
