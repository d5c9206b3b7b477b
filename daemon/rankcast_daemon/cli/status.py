"""Show how a run is doing: each rank's last step, lag, drops and ending, each sink's backlog and last error.

    rankcast status runs/unet                        a run with its own daemon, on this host or another
    rankcast status --address tcp://host:7227 [RUN]  the runs of a shared daemon, or one of them
    rankcast status                                  RANKCAST_ADDRESS, else the self-started daemons on this host

Where a run folder has no daemon, it shows what run.json says. The exit status is 0 if the daemon answers or has left
a finished run, and 1 otherwise.
"""

import argparse
import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rankcast_core import env
from rankcast_core.runfolder import outcomes
from rankcast_core.timeouts import TIMEOUTS

HELP = "show each rank's progress and each sink's health"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_dir", nargs="?", metavar="RUN_DIR", help="the run as `init` named it")
    add("--address", metavar="ADDRESS", help="a shared daemon (default: RANKCAST_ADDRESS)")
    add("--keys", type=Path, metavar="DIR", help="the keys for TCP (default: RANKCAST_KEYS)")
    add("--json", action="store_true", help="print one JSON object; with --watch, one a line")
    add("--watch", action="store_true", help="refresh each second, until Ctrl-C or the end of a run folder's run")
    add("--timeout", type=float, default=5, metavar="SECONDS", help="how long to wait for an answer (5)")


def run(args: argparse.Namespace) -> int:
    from rankcast_core.spool.folders import Spool
    from rankcast_core.transport import dead_rings
    from rankcast_daemon.admin import status

    if not 0 < args.timeout <= 3600:
        raise ValueError(f"--timeout is {args.timeout:g}; give seconds, above 0 and up to 3600")
    address = args.address or env.ADDRESS.text()

    def look() -> dict[str, Any]:
        if address:
            return status.of_address(address, args.keys, args.run_dir or "", args.timeout)
        if args.run_dir is not None:
            return status.of_folder(Path(os.path.realpath(os.path.expanduser(args.run_dir))), args.timeout)
        return status.of_host(args.timeout)

    report = _show(_reports(look, args.watch), args)
    if report["state"] == status.DOWN:
        print(f"rankcast status: {report['error']}", file=sys.stderr)
    with contextlib.suppress(OSError):
        if (left := dead_rings.left_behind(Spool.find().rings())) and dead_rings.advice(left) != report["error"]:
            print(f"rankcast status: {dead_rings.advice(left)}", file=sys.stderr)
    return int(report["state"] in (status.DOWN, *outcomes.BAD))


def _reports(look: Callable[[], dict[str, Any]], watch: bool) -> Iterator[dict[str, Any]]:
    from rankcast_daemon.admin.status import ENDED

    yield (report := look())
    while watch and report["state"] not in ENDED:
        time.sleep(TIMEOUTS.refresh)
        yield (report := look())


def _show(reports: Iterator[dict[str, Any]], args: argparse.Namespace) -> dict[str, Any]:
    """Returns the last."""
    if args.json:
        for report in reports:
            print(json.dumps(report, indent=None if args.watch else 2), flush=True)
        return report

    from rich.console import Console
    from rich.live import Live

    from rankcast_daemon.cli.status_view import draw

    console = Console(width=None if sys.stdout.isatty() else 200)
    if args.watch and console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            for report in reports:
                live.update(draw(report, console.height, with_error=True), refresh=True)
    else:
        for report in reports:
            console.print(draw(report, None, with_error=args.watch))
    return report
