"""Replay a run folder into a sink, from where that sink last stopped.

    rankcast export runs/unet --to tensorboard
    rankcast export runs/unet --to wandb --option project=vision --option mode=online
    rankcast export runs/unet --to console --option 'keys=["train/*", "val/*"]'

It needs no daemon, and works on a copy of the folder.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from rankcast_core.runfolder import layout
from rankcast_core.schema import sink_specs
from rankcast_core.schema.wandb_settings import ONLINE

HELP = "replay a run folder into a sink"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_dir", metavar="RUN_DIR", type=Path, help="the run folder")
    parser.add_argument("--to", metavar="SINK", required=True, help="tensorboard, wandb, console, webhook or a plug-in")
    parser.add_argument(
        "--option",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="an option of the sink, with numbers and lists as JSON; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    from rankcast_daemon.cli.progress import progress
    from rankcast_daemon.export.feeder import export
    from rankcast_daemon.sinks.base import declarations
    from rankcast_daemon.sinks.wandb import run_index

    if args.to == sink_specs.FILES:
        raise ValueError("the run folder itself is the files sink; choose another, such as --to tensorboard")
    checks = declarations(args.to).option_checks or {}
    options = dict(_option(text, checks) for text in args.option)
    log = args.run_dir / layout.EVENTS
    if not log.is_file():
        raise ValueError(f"{args.run_dir} has no {layout.EVENTS}; give the folder that was passed to rankcast.init")
    layout.read_manifest(args.run_dir)
    if args.to == "console":  # Its lines are the output, and a bar would come between them.
        return 1 if export(args.run_dir, args.to, options) else 0
    with progress(f"Exporting to {args.to}", log.stat().st_size) as update:
        failed = export(args.run_dir, args.to, options, update)
    entries = run_index.load(args.run_dir).values() if args.to == sink_specs.WANDB else None
    if options.get("mode") == ONLINE and (offline := sum(not entry.online for entry in entries or ())):
        print(f"rankcast export: {offline} launch(es) were logged offline and not uploaded; see above", file=sys.stderr)
        return 1
    print(f"{args.to} is up to date with {args.run_dir}" + (f", but for {failed} event(s) set aside" if failed else ""))
    if entries is not None and "mode" not in options and not (entries and all(entry.online for entry in entries)):
        print("Launches that were offline or disabled are not uploaded; --option mode=online uploads them")
    return 1 if failed else 0


def _option(text: str, checks: sink_specs.OptionChecks) -> tuple[str, Any]:
    """The value is read as JSON, unless the option wants it as text, as in `name=123`."""
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"--option {text!r} is not NAME=VALUE; write it as in --option project=vision")
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        return name, value
    return name, parsed if name not in checks or checks[name][1](parsed) else value
