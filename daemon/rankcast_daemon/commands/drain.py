"""Deliver what killed ranks or a killed daemon left on this host, and wait until it is in every sink.

    rankcast drain              every run
    rankcast drain runs/unet    one run

Run it as the job's user, with the job's RANKCAST_SPOOL, RANKCAST_KEYS and W&B settings. Running jobs are left alone.
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

HELP = "deliver what dead ranks or a dead daemon left on this host"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_dir", nargs="?", metavar="RUN_DIR", help="the run as `init` named it (default: all runs)")
    parser.add_argument("--address", help="send what was meant for a shared daemon here, if its address was wrong")
    parser.add_argument(
        "--timeout", type=float, default=120, metavar="SECONDS", help="give up after this long with no progress (120)"
    )


def run(args: argparse.Namespace) -> int:
    from rankcast_core.endpoint import check_address
    from rankcast_core.spool import Spool, run_tag
    from rankcast_daemon.drain import Drain, Leftovers, find
    from rankcast_daemon.progress import progress

    spool = Spool.find()
    found, unreadable = find(spool)
    if args.run_dir is not None:
        folder = os.path.realpath(os.path.expanduser(args.run_dir))
        names = (folder, os.path.normpath(args.run_dir).lstrip("/"))
        found = [left for left in found if left.run in names]
        if not found and spool.is_served(Path(folder)):
            found = [Leftovers(folder, None)]
        unreadable = {path: why for path, why in unreadable.items() if run_tag(folder) in path.name}
    failed = False
    for reason in unreadable.values():
        print(f"rankcast drain: {reason}", file=sys.stderr)
        failed = True
    for left in found:
        if left.address and args.address:
            left.address = check_address(args.address)
        try:
            with progress(f"Draining {left.run}", left.size) as update:
                Drain(spool, left, args.timeout, update).run()
            print(f"{left.run}: delivered")
        except (ValueError, OSError) as error:
            print(f"rankcast drain: {left.run}: {error}", file=sys.stderr)
            failed = True
    if not found and not failed:
        print(f"Nothing is left to deliver in {spool.memory}.")
    return int(failed)
