"""Remove what rankcast wrote for one sink, after asking. Other programs' files are left, and links are not followed.

    rankcast clean runs/unet --sink tensorboard

The run's events and media stay, so `rankcast export` can write the sink again from the start.
"""

import argparse
import contextlib
import inspect
import os
import sys
from pathlib import Path

from rankcast_core.io import removal
from rankcast_core.runfolder import layout
from rankcast_core.schema import paths, sink_specs
from rankcast_daemon.export.cursor import lock_sink, private_file
from rankcast_daemon.sinks.base import declarations

HELP = "remove a sink's output from a run folder"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_dir", metavar="RUN_DIR", type=Path, help="the run folder")
    parser.add_argument("--sink", required=True, help="tensorboard, wandb, or a plug-in's name")
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask")


def run(args: argparse.Namespace) -> int:
    run_dir, sink = args.run_dir, args.sink
    if sink == sink_specs.FILES:
        raise ValueError("the files sink is the record that all others are made from; delete the folder to remove it")
    if not any((run_dir / name).is_file() for name in (layout.EVENTS, layout.MANIFEST)):
        raise ValueError(f"{run_dir} is not a run folder; give the folder that was passed to rankcast.init")
    if (run_dir / layout.PRIVATE).is_symlink():
        raise ValueError(f"{run_dir / layout.PRIVATE} is a link, and links are not followed; remove it first")
    layout.read_manifest(run_dir)
    cursor = private_file(run_dir, sink, "cursor")
    if not cursor.exists():
        sink_specs.target(sink)
    with lock_sink(run_dir, sink, wait=False):
        output = _outputs(run_dir, sink)
        if not output and not cursor.exists():
            print(f"{run_dir} holds nothing of sink {sink!r}")
            return 0
        if not args.yes and not _agrees(sink, output):
            print("Nothing was removed")
            return 1
        cursor.unlink(missing_ok=True)
        for path in output:
            if path.is_dir() and not path.is_symlink():
                removal.prune(path)
            else:
                path.unlink()
        if output:
            with contextlib.suppress(OSError):
                (run_dir / sink).rmdir()
    print(f"Removed {len(output)} item(s) of sink {sink!r}; `rankcast export` will write it again from the start")
    return 0


def _outputs(run_dir: Path, sink: str) -> list[Path]:
    """What the sink declares, as far as it exists. Raises `ValueError` for a path that leaves the run folder."""
    declared = declarations(sink)
    if not isinstance(inspect.getattr_static(declared, "outputs"), (classmethod, staticmethod)):
        # An older plug-in may have an `outputs` that means something else.
        return []
    names = [paths.relative(os.path.relpath(path, run_dir)) for path in declared.outputs(run_dir)]
    for link in filter(Path.is_symlink, (run_dir / folder for name in names for folder in name.parents[:-1])):
        raise ValueError(f"{link} is a link, and links are not followed; remove what it leads to yourself")
    return [run_dir / name for name in dict.fromkeys(names) if os.path.lexists(run_dir / name)]


def _agrees(sink: str, output: list[Path]) -> bool:
    for path in output[:10]:
        print(f"  {path}")
    print(f"Remove {len(output)} item(s) and the cursor of sink {sink!r}? [y/N] ", end="", flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        print()
        raise ValueError("there was no answer; pass --yes to remove without being asked")
    return answer.strip().lower() in ("y", "yes")
