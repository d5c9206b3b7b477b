"""Replay a run folder into a sink, from where that sink last stopped.

    rankcast export runs/unet --to tensorboard
    rankcast export runs/unet --to wandb --option project=vision --option mode=online
    rankcast export runs/unet --to console --option 'keys=["train/*", "val/*"]'

It needs no daemon, and works on a copy of the folder.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from rankcast_core import runfolder, sinks

HELP = "replay a run folder into a sink"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_dir", metavar="RUN_DIR", type=Path, help="the run folder")
    parser.add_argument("--to", metavar="SINK", required=True, help="tensorboard, wandb, console or a plug-in's name")
    parser.add_argument(
        "--option",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="an option of the sink, with numbers and lists as JSON; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    from rankcast_daemon.export.follow import export
    from rankcast_daemon.progress import progress

    if args.to == sinks.FILES:
        raise ValueError("the run folder itself is the files sink; choose another, such as --to tensorboard")
    options = dict(_option(args.to, text) for text in args.option)
    log = args.run_dir / runfolder.EVENTS
    if not log.is_file():
        raise ValueError(f"{args.run_dir} has no {runfolder.EVENTS}; give the folder that was passed to rankcast.init")
    runfolder.read_manifest(args.run_dir)
    if args.to == "console":  # Its lines are the output, and a bar would come between them.
        return 1 if export(args.run_dir, args.to, options) else 0
    with progress(f"Exporting to {args.to}", log.stat().st_size) as update:
        failed = export(args.run_dir, args.to, options, update)
    print(f"{args.to} is up to date with {args.run_dir}" + (f", but for {failed} event(s) set aside" if failed else ""))
    return 1 if failed else 0


def _option(sink: str, text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"--option {text!r} is not NAME=VALUE; write it as in --option project=vision")
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        return name, value
    declared = sinks.BUILT_IN[sink].options.get(name) if sink in sinks.BUILT_IN else None
    return name, parsed if declared is None or declared.accepts(parsed) else value
