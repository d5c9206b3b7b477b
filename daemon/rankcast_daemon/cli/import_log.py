"""Load other tools' logs as rankcast runs: TensorBoard's event files, W&B's run folders, CSV and JSON.

    rankcast import old/ runs/
    rankcast import wandb/latest-run runs/baseline
    rankcast import lightning_logs/version_0/metrics.csv runs/baseline
    rankcast import log.json runs/older --to wandb

A folder is searched, and each run in it goes to the same place below RUN_DIR. The source is never changed.

A CSV or JSON file holds rows, or a list for each key. Its step is the column named step, global_step, iteration or
epoch, else the row's position.

Points that a run already has are not added again. So a log that is still growing can be imported repeatedly, and an
import that was stopped goes on where it was.
"""

import argparse
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rankcast_core.runfolder import layout
from rankcast_core.runfolder.events import json_number
from rankcast_core.schema import sink_specs
from rankcast_daemon.cli.progress import progress
from rankcast_daemon.export.feeder import export
from rankcast_daemon.importing import merging, sources
from rankcast_daemon.importing.append import append_launch
from rankcast_daemon.importing.parse import Point, parse
from rankcast_daemon.importing.report import Report
from rankcast_daemon.importing.sources import Source
from rankcast_daemon.importing.streamed import import_run
from rankcast_daemon.importing.table import Choices, clean

HELP = "load TensorBoard, W&B, CSV or JSON logs as runs"
FILE_BYTES = 256 << 20
_ORDER = "the order is: rankcast import FILE RUN_DIR"
_TEXT_OPTIONS = ("by_position", "decimal", "encoding", "keep_existing")
_NOUNS = {"image": "picture", "audio": "sound"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="PATH", type=Path, help="a log, or a folder to search for logs")
    parser.add_argument("run_dir", metavar="RUN_DIR", type=Path, help="where the runs go; made if it does not exist")
    steps = parser.add_mutually_exclusive_group()
    steps.add_argument("--step", metavar="COLUMN", help="the column, or W&B's key, that holds the step")
    steps.add_argument("--by-position", action="store_true", help="number the rows from 0, whatever their columns")
    parser.add_argument("--skip", metavar="KEY", action="append", default=[], help="leave this out; repeatable")
    parser.add_argument("--prefix", metavar="NAME", default="", help="import each key as NAME/key")
    parser.add_argument("--decimal", metavar="MARK", choices=[".", ","], help="'.' or ',', for numbers such as 1,234")
    parser.add_argument("--encoding", help="such as cp1252; UTF-8 and UTF-16 need none")
    parser.add_argument("--keep-existing", action="store_true", help="where run and file differ, keep the run's value")
    parser.add_argument("--to", metavar="SINK", action="append", default=[], help="also export to this; repeatable")


def run(args: argparse.Namespace) -> int:
    path: Path = args.file.expanduser()
    root: Path = args.run_dir.expanduser().absolute()
    sink_specs.check({name: {} for name in args.to}, installed=True)
    if not path.exists():
        raise ValueError(f"there is no file {path}; {_ORDER}")
    if root.is_file():
        raise ValueError(f"{root} is a file, not a run folder; {_ORDER}")
    found = _search(path, root) if path.is_dir() else [sources.of_file(path)]
    _check(found, root, args)
    if len(found) == 1 and not found[0].target.parts:
        if not _import(found[0], root, args, ""):
            raise ValueError(f"cannot import {path}: it holds no values that rankcast can show")
        return 0

    imported = failed = 0
    for number, source in enumerate(found, 1):
        lead = f"{args.run_dir / source.target}: "
        try:
            if _import(source, root / source.target, args, lead, f" {number} of {len(found)}"):
                imported += 1
            else:
                _tell([f"{source.folder} holds no values that rankcast can show, so it gives no run"])
        except (ValueError, OSError) as error:
            failed += 1
            _tell([str(error)], lead)
    if imported:
        print(f"{imported:,} run(s) are in {args.run_dir}. To see them: rankcast view {shlex.quote(str(args.run_dir))}")
    if failed:
        raise ValueError(f"{failed:,} of {len(found):,} run(s) could not be imported")
    if not imported:
        raise ValueError(f"cannot import {path}: its logs hold no values that rankcast can show")
    return 0


def _search(folder: Path, root: Path) -> list[Source]:
    notes: list[str] = []
    found = sources.in_tree(Path(os.path.realpath(folder)), Path(os.path.realpath(root)), notes)
    _tell(Report(notes).lines())
    if not found:
        cure = f"name a CSV or JSON log itself; {_ORDER}"
        raise ValueError(f"found no TensorBoard event files and no W&B runs in {folder}; {cure}")
    return found


def _check(found: Sequence[Source], root: Path, args: argparse.Namespace) -> None:
    """Raises `ValueError` before anything is written."""
    tools = {source.tool for source in found}
    for name in _TEXT_OPTIONS if "text" not in tools else ():
        if getattr(args, name):
            raise ValueError(f"--{name.replace('_', '-')} is only for CSV and JSON logs; leave it out")
    if args.step and tools == {"tensorboard"}:
        raise ValueError("--step is not for event files, which have their own steps; leave it out")
    if tools == {"text"} and not args.file.expanduser().is_dir():
        return
    folders = {source.folder for source in found}
    for source in found:
        if (target := Path(os.path.realpath(root / source.target))) in folders:
            raise ValueError(f"{target} holds the logs themselves, which are never changed; name another RUN_DIR")


def _import(source: Source, run_dir: Path, args: argparse.Namespace, lead: str, place: str = "") -> bool:
    """Whether there is a run now. `lead` begins each line of output."""
    layout.read_manifest(run_dir)  # Refuses a folder of a newer version.
    choices = Choices(args.step, args.by_position, args.decimal, args.encoding, args.skip, clean(args.prefix))
    if source.tool == "text":
        print(lead + _import_text(min(source.files), run_dir, choices, args.keep_existing, lead))
    else:
        report, before = Report(), _length(run_dir)
        try:
            with progress(f"Importing{place}", sum(path.stat().st_size for path in source.files)) as update:
                import_run(source, run_dir, choices, report, update)
        finally:
            _tell(report.lines(), lead)
        if not _length(run_dir):
            return False
        print(lead + _counts(report, _length(run_dir) > before))
    # Also when nothing is new: an earlier import may have been interrupted, or `--to` may name another sink.
    for name in dict.fromkeys(("gallery", *(() if source.tool == "tensorboard" else ["tensorboard"]), *args.to)):
        with progress(f"Writing {name}{place}", _length(run_dir)) as update:
            export(run_dir, name, {}, update)
    return True


def _length(run_dir: Path) -> int:
    return path.stat().st_size if (path := run_dir / layout.EVENTS).exists() else 0


def _tell(notes: Iterable[str], lead: str = "") -> None:
    for note in notes:
        print(f"rankcast: {lead}{note}", file=sys.stderr)


def _counts(report: Report, has_grown: bool) -> str:
    counts = [f"{count:,} {_NOUNS.get(kind, kind)}(s)" for kind, count in report.imported.most_common() if count]
    damage = f" Passed over {len(report.damage):,} damaged place(s)." if report.damage else ""
    if counts:
        return f"Imported {', '.join(counts)}.{damage}"
    return (
        f"Imported what the log says of its run; it has no new points.{damage}"
        if has_grown
        else "Nothing new: the run already has this log."
    )


def _import_text(file: Path, run_dir: Path, choices: Choices, keep_existing: bool, lead: str) -> str:
    if file.stat().st_size > FILE_BYTES:
        raise ValueError(f"{file} is larger than {FILE_BYTES >> 20} MiB; split it, and import the parts in turn")
    try:
        points, notes = parse(file.read_bytes(), choices)
        present = merging.logged(run_dir, {point.key for point in points})
        new = merging.new_points(points, present, keep_existing=keep_existing)
    except ValueError as error:
        raise ValueError(f"cannot import {file}: {error}") from None
    _tell(notes, lead)
    if new:
        with progress("Importing", len(new)) as update:
            append_launch(run_dir, _events(new, file.stat().st_mtime, update))
    return _summary(new, len(points) - len(new))


def _events(points: Sequence[Point], saved: float, update: Callable[[int], None]) -> Iterator[dict[str, Any]]:
    for done, (key, step, value, time) in enumerate(points):
        if done % 4096 == 0:
            update(done)
        number = json_number(value)
        yield {"kind": "scalar", "key": key, "step": step, "time": time or saved, "value": number, "ranks": 1}


def _summary(new: Sequence[Point], present: int) -> str:
    if not new:
        return f"Nothing new: the run already has the file's {present:,} point(s)."
    steps = [point.step for point in new]
    keys = len({point.key for point in new})
    already = f" The run already had {present:,}." if present else ""
    return f"Imported {len(new):,} point(s) of {keys:,} key(s), at steps {min(steps):,} to {max(steps):,}.{already}"
