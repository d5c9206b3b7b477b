"""Remove what rankcast wrote for one sink, after asking. Other programs' files are left, and links are not followed.

    rankcast clean runs/unet --sink tensorboard

The run's events and media stay, so `rankcast export` can write the sink again from the start.
"""

from __future__ import annotations

import argparse
import contextlib
import shutil
import sys
from pathlib import Path

from rankcast_core import runfolder, sinks

HELP = "remove a sink's output from a run folder"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_dir", metavar="RUN_DIR", type=Path, help="the run folder")
    parser.add_argument("--sink", required=True, help="tensorboard, wandb, or a plug-in whose cursor is to be reset")
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask")


def run(args: argparse.Namespace) -> int:
    from rankcast_daemon.export.cursor import private_file
    from rankcast_daemon.export.lock import Lock
    from rankcast_daemon.export.outputs import OUTPUTS

    run_dir, sink = args.run_dir, args.sink
    if sink == sinks.FILES:
        raise ValueError("the files sink is the record that all others are made from; delete the folder to remove it")
    if not any((run_dir / name).is_file() for name in (runfolder.EVENTS, runfolder.MANIFEST)):
        raise ValueError(f"{run_dir} is not a run folder; give the folder that was passed to rankcast.init")
    if (run_dir / runfolder.PRIVATE).is_symlink():
        raise ValueError(f"{run_dir / runfolder.PRIVATE} is a link, and links are not followed; remove it first")
    runfolder.read_manifest(run_dir)
    cursor = private_file(run_dir, sink, "cursor")
    if not cursor.exists():
        sinks.target(sink)
    with contextlib.closing(Lock(run_dir, sink, wait=False)):
        output = OUTPUTS[sink](run_dir) if sink in OUTPUTS else []
        if not output and not cursor.exists():
            print(f"{run_dir} holds nothing of sink {sink!r}")
            return 0
        if not args.yes and not _agrees(sink, output):
            print("Nothing was removed")
            return 1
        cursor.unlink(missing_ok=True)
        for path in output:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        if sink in OUTPUTS:
            with contextlib.suppress(OSError):
                (run_dir / sink).rmdir()
    print(f"Removed {len(output)} item(s) of sink {sink!r}; `rankcast export` will write it again from the start")
    return 0


def _agrees(sink: str, output: list[Path]) -> bool:
    for path in output[:10]:
        print(f"  {path}")
    print(f"Remove {len(output)} item(s) and the cursor of sink {sink!r}? [y/N] ", end="", flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        print()
        raise ValueError("there was no answer; pass --yes to remove without being asked")
    return answer.strip().lower() in ("y", "yes")
