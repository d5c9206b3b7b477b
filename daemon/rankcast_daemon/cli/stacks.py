"""Show where every rank of a live run is now, with like ranks grouped.

    rankcast stacks runs/unet                        a run with its own daemon, on this host or another
    rankcast stacks unet --address tcp://host:7227   a run of a shared daemon

Each stack is about a second old at most. The exit status is 1 if the run is not live.
"""

import argparse
import os
from pathlib import Path

from rankcast_core import env
from rankcast_daemon.base.terminal import printable_lines

HELP = "show where every rank of a live run is"

_TIMEOUT = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_dir", metavar="RUN_DIR", help="the run as `init` named it")
    add("--address", metavar="ADDRESS", help="a shared daemon (default: RANKCAST_ADDRESS)")
    add("--keys", type=Path, metavar="DIR", help="the keys for TCP (default: RANKCAST_KEYS)")


def run(args: argparse.Namespace) -> int:
    from rankcast_daemon.admin import status

    if address := args.address or env.ADDRESS.text():
        report = status.of_address(address, args.keys, args.run_dir, _TIMEOUT, stacks=True)
    else:
        report = status.of_folder(Path(os.path.realpath(os.path.expanduser(args.run_dir))), _TIMEOUT, stacks=True)
    if report["state"] == status.SHARED:
        raise ValueError("a shared daemon has this run open; pass its --address, and the run's name under its root")
    if report["state"] == status.DOWN:
        raise ValueError(f"{report['error']}. `rankcast diagnose` tells what happened to a run that has ended")
    launches = [launch for run in report["runs"] for launch in run.get("launches", ())]
    if not any(launch["status"] == "running" for launch in launches):
        raise ValueError(f"{args.run_dir} has no live rank; `rankcast diagnose` tells what happened to it")
    if not (texts := [text for run in report["runs"] for text in run.get("stacks", ())]):
        raise ValueError(
            "its ranks send no stacks; leave diagnose on, and use this rankcast for the job and its daemon"
        )
    print(printable_lines("\n\n".join(texts)))
    return 0
