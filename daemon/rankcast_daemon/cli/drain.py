"""Deliver what killed ranks or a killed daemon left on this host, and wait until it is in every sink.

    rankcast drain              every run that left something here
    rankcast drain runs/unet    one run. From any host, this also finishes a run whose daemon was killed

Run it as the job's user, with the job's RANKCAST_SPOOL, RANKCAST_KEYS, W&B key and RANKCAST_WEBHOOK_URL.
Running jobs are left alone.
"""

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
    from rankcast_core.spool.folders import Spool, run_tag
    from rankcast_core.transport.discovery import check_address
    from rankcast_daemon.admin.drain import Drain, Leftovers, find, tidy
    from rankcast_daemon.admin.finish import finish
    from rankcast_daemon.cli.progress import progress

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
                (drain := Drain(spool, left, args.timeout, update)).run()
            more = "" if left.address else finish(spool, Path(left.run), was_killed=drain.has_taken_over)
            print(f"{left.run}: delivered" + (more and f"; {more}"))
        except (ValueError, OSError) as error:
            print(f"rankcast drain: {left.run}: {error}", file=sys.stderr)
            failed = True
    tidy(spool)
    if not found and not failed:
        if args.run_dir is None:
            print(
                f"Nothing is left to deliver in {spool.memory}. To finish a run that died elsewhere, name its folder."
            )
        elif os.path.isdir(folder) and (done := finish(spool, Path(folder))):
            print(f"{folder}: {done}")
        else:
            print(f"Nothing is left to deliver in {spool.memory}.")
    return int(failed)
