"""Say what went wrong first in a run, on which rank and at which step, with the evidence.

    rankcast diagnose runs/unet

The run may be live, dead, or a copy of its folder. After the verdict come the other alerts, and then each rank's last
step and how it ended. The exit status is 0 whatever the verdict is.
"""

import argparse
import json
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rankcast_core.runfolder import alerts, outcomes
from rankcast_daemon.base.terminal import printable_lines

HELP = "say which rank went wrong, at which step, and why"

_MOST_ALERTS, _MOST_GROUPS, _MOST_BATCHES = 20, 12, 6
_STATES = {
    outcomes.RUNNING: "is running",
    outcomes.FINISHED: "has finished",
    outcomes.FAILED: "has failed",
    outcomes.INTERRUPTED: "was interrupted",
    outcomes.LOST: "ended with no word",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_dir", metavar="RUN_DIR", help="the run's folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every alert and rank")


def run(args: argparse.Namespace) -> int:
    from rankcast_daemon.admin import verdict

    report = verdict.of_folder(Path(os.path.realpath(os.path.expanduser(args.run_dir))))
    print(json.dumps(report, indent=2) if args.json else printable_lines("\n".join(_lines(report))))
    return 0


def _lines(report: dict[str, Any]) -> Iterator[str]:
    verdict, is_bad = report["verdict"], report["outcome"] in outcomes.BAD
    if not report["launch"]:
        yield "No rank has joined this run yet."
    elif verdict is None:
        yield "No alert says why it ended." if is_bad else "No fault was found."
    else:
        yield from _alert(verdict, report, with_detail=True)
        if paths := [batch["path"] for batch in report["kept"] if batch["rank"] in verdict["ranks"]]:
            yield f"    Kept batches: {', '.join(paths[:_MOST_BATCHES])}"
    others = [alert for alert in report["alerts"] if alert != verdict]
    if others:
        yield "\nOther alerts, first cause first:"
    for alert in others[-_MOST_ALERTS:]:
        is_ending = alert["kind"] in (alerts.CRASH, alerts.STALL) and alert["launch"] == report["launch"]
        lines = _alert(alert, report, with_detail=is_ending and not alert["resolved"])
        yield textwrap.indent("\n".join(lines), "  ")
    if others[_MOST_ALERTS:]:
        yield f"  and {len(others) - _MOST_ALERTS:,} earlier ones; --json lists all"
    if report["launch"]:
        yield f"\nLaunch {report['launch']} {_STATES.get(report['outcome'], 'does not say how it ended')}."
    expected = 0 if report.get("optional_ranks") else report["world_size"]
    yield from _ranks(report["ranks"], expected, verdict["ranks"] if verdict else [])
    if verdict is None and (failed := next((rank for rank in report["ranks"] if rank["traceback"]), None)):
        yield f"\nThe traceback of rank {failed['rank']}:\n{failed['traceback']}".rstrip()


def _alert(alert: dict[str, Any], report: dict[str, Any], *, with_detail: bool) -> Iterator[str]:
    launch = "" if alert["launch"] == report["launch"] else f"launch {alert['launch']}: "
    yield launch + alerts.as_line(alerts.Alert(**alert))
    if with_detail and alert["detail"]:
        yield textwrap.indent(alert["detail"], "    ")


def _ranks(ranks: list[dict[str, Any]], world_size: int, accused: list[int]) -> Iterator[str]:
    """Like ranks share a line. The accused come first, and then the smallest groups."""
    from rankcast_daemon.diagnose import crashes, words

    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for rank in ranks:
        why = str(rank["error"] or crashes.describe_status(rank["exit_status"])).partition("\n")[0]
        likeness = rank["rank"] not in accused, rank["outcome"], rank["last_step"], why[:60]
        groups.setdefault((*likeness, rank["rank"] if len(ranks) <= 8 else 0), []).append(rank | {"why": why})
    for _, members in sorted(groups.items(), key=lambda item: (item[0][0], len(item[1])))[:_MOST_GROUPS]:
        first = members[0]
        where = f" ({first['host']}, pid {first['pid']})" if len(members) == 1 and first["pid"] else ""
        step = "no step" if first["last_step"] is None else f"last step {first['last_step']}"
        why = f": {textwrap.shorten(first['why'], 100, placeholder=' ...')}" if first["why"] else ""
        yield f"  {words.ranks([it['rank'] for it in members])}{where}: {step}, {first['outcome'] or 'unknown'}{why}"
    if len(groups) > _MOST_GROUPS:
        yield "  and more ranks; --json lists all"
    if absent := set(range(world_size)) - {rank["rank"] for rank in ranks}:
        yield f"  {words.ranks(absent)}: never called init"
