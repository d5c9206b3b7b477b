"""Load another tool's training log into a run folder, as curves in TensorBoard and the gallery.

    rankcast import lightning_logs/version_0/metrics.csv runs/baseline
    rankcast import log.json runs/older --to wandb

FILE is CSV (Lightning's metrics.csv among them) or JSON: an object from key to list, a list of rows, one row a line,
or a per-phase log.json. The step is the column named step, global_step, iteration or epoch, else the row's position.
Points that the run already has are not added again, so a file that is still growing can be imported repeatedly.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rankcast_daemon.importing.points import Point

HELP = "load a JSON or CSV training log into a run"
FILE_BYTES = 256 << 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="the JSON or CSV log")
    parser.add_argument("run_dir", metavar="RUN_DIR", type=Path, help="the run folder; made if it does not exist")
    steps = parser.add_mutually_exclusive_group()
    steps.add_argument("--step", metavar="COLUMN", help="the column that holds the step")
    steps.add_argument("--by-position", action="store_true", help="number the rows from 0, whatever their columns")
    parser.add_argument("--skip", metavar="COLUMN", action="append", default=[], help="leave this out; repeatable")
    parser.add_argument("--prefix", metavar="NAME", default="", help="import each key as NAME/key")
    parser.add_argument("--decimal", metavar="MARK", choices=[".", ","], help="'.' or ',', for numbers such as 1,234")
    parser.add_argument("--encoding", help="such as cp1252; UTF-8 and UTF-16 need none")
    parser.add_argument("--keep-existing", action="store_true", help="where run and file differ, keep the run's value")
    parser.add_argument("--to", metavar="SINK", action="append", default=[], help="also export to this; repeatable")


def run(args: argparse.Namespace) -> int:
    from rankcast_core import runfolder, sinks
    from rankcast_daemon.export.follow import export
    from rankcast_daemon.importing import merging
    from rankcast_daemon.importing.points import parse
    from rankcast_daemon.importing.table import Choices, clean
    from rankcast_daemon.offline import append_launch
    from rankcast_daemon.progress import progress

    file: Path = args.file.expanduser()
    run_dir: Path = args.run_dir.expanduser().absolute()
    targets: dict[str, dict[str, Any]] = {name: {} for name in ("gallery", "tensorboard", *args.to)}
    sinks.check(targets, installed=True)
    content = _read(file)
    if run_dir.is_file():
        raise ValueError(f"{run_dir} is a file, not a run folder; the order is: rankcast import FILE RUN_DIR")
    runfolder.read_manifest(run_dir)  # Refuses a folder of a newer version.

    choices = Choices(args.step, args.by_position, args.decimal, args.encoding, args.skip, clean(args.prefix))
    try:
        points, notes = parse(content, choices)
        present = merging.logged(run_dir, {point.key for point in points})
        new = merging.new_points(points, present, keep_existing=args.keep_existing)
    except ValueError as error:
        raise ValueError(f"cannot import {file}: {error}") from None
    for note in notes:
        print(f"rankcast: {note}", file=sys.stderr)

    if new:
        with progress("Importing", len(new)) as update:
            append_launch(run_dir, _events(new, file.stat().st_mtime, update))
    print(_summary(new, len(points) - len(new)))
    # Also when nothing is new: an earlier import may have been interrupted, or `--to` may name another sink.
    for name, options in targets.items():
        with progress(f"Writing {name}", (run_dir / runfolder.EVENTS).stat().st_size) as update:
            export(run_dir, name, options, update)
    return 0


def _read(file: Path) -> bytes:
    if file.is_dir():
        raise ValueError(f"{file} is a folder, not a log; the order is: rankcast import FILE RUN_DIR")
    if not file.exists():
        raise ValueError(f"there is no file {file}; the order is: rankcast import FILE RUN_DIR")
    if file.stat().st_size > FILE_BYTES:
        raise ValueError(f"{file} is larger than {FILE_BYTES >> 20} MiB; split it, and import the parts in turn")
    return file.read_bytes()


def _events(points: Sequence[Point], saved: float, update: Callable[[int], None]) -> Iterator[dict[str, Any]]:
    from rankcast_core.events import json_number

    for done, (key, step, value, time) in enumerate(points):
        if done % 4096 == 0:
            update(done)
        yield {
            "kind": "scalar",
            "key": key,
            "step": step,
            "time": time or saved,
            "value": json_number(value),
            "ranks": 1,
        }


def _summary(new: Sequence[Point], present: int) -> str:
    if not new:
        return f"Nothing new: the run already has the file's {present:,} point(s)."
    steps = [point.step for point in new]
    keys = len({point.key for point in new})
    already = f" The run already had {present:,}." if present else ""
    return f"Imported {len(new):,} point(s) of {keys:,} key(s), at steps {min(steps):,} to {max(steps):,}.{already}"
