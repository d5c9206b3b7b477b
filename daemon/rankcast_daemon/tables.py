"""A status report as tables. Names and errors come from other people, so all of it is shown as plain text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from rankcast_core import wire
from rankcast_daemon import survey

_MOST_RANKS = 64
_FEWEST_RANKS = 3
_LINES_PER_RUN = 11
"""What a run takes on the screen beside its ranks."""

_HEADINGS = {
    survey.FINISHED: "The run has finished, and its daemon has left.",
    survey.SHARED: "A shared daemon has this run open. This is from run.json; pass --address to see the ranks.",
}


def draw(report: dict[str, Any], height: int | None, *, with_error: bool) -> RenderableType:
    runs = report["runs"]
    room = _MOST_RANKS if height is None else max(height // max(len(runs), 1) - _LINES_PER_RUN, _FEWEST_RANKS)
    parts: list[RenderableType] = []
    if report["state"] in _HEADINGS:
        parts.append(_text(_HEADINGS[report["state"]]))
    elif report["state"] != survey.DOWN:
        who = f"daemon {report['state']}, pid {report['pid']}" if report["pid"] else "several daemons"
        parts.append(_text(f"{who}, version {report['version']}, open runs: {len(runs) + len(report['opening'])}"))
    elif with_error:
        parts.append(_text(report["error"], "red"))
    for run in runs:
        own_pid = f"  (daemon pid {run['pid']})" if run.get("pid") != report["pid"] and "pid" in run else ""
        parts += [Text(), _text(run["dir"] + own_pid, "bold"), *_run(run, room)]
    return Group(*parts)


def _run(run: dict[str, Any], room: int) -> Iterator[RenderableType]:
    facts = [f"{count} {name}" for name, count in run["counts"].items()]
    if "inbox_bytes" in run:
        facts += [f"{decimal(run['inbox_bytes'])} in the inbox", f"{run['renders']} to render"]
    yield _text(", ".join(facts))
    if run["ranks"]:
        yield from _ranks(run["ranks"], run.get("world_size", 0), room)
    if run.get("launches"):
        table = _table("launch", "status", "ranks", "last step")
        for launch in run["launches"][-room:]:
            ranks = f"{len(launch['ranks'])} of {launch['world_size']}"
            table.add_row(*map(_text, (launch["number"], launch["status"], ranks, launch["last_step"])))
        yield table
    if run["sinks"]:
        table = _table("sink", "backlog", "last error")
        for name, sink in run["sinks"].items():
            table.add_row(_text(name), decimal(sink["backlog"]), _text(sink["error"], "red" if sink["error"] else ""))
        yield table


def _ranks(ranks: list[dict[str, Any]], world_size: int, room: int) -> Iterator[RenderableType]:
    """Where not all fit, those in most trouble."""
    worst = sorted(ranks, key=_trouble, reverse=True)[:room]
    several = len({rank["launch"] for rank in ranks}) > 1
    table = _table("rank", "state", "last step", "lag", "unread", "heard", "accepted", "dropped", "rejected")
    for rank in sorted(worst, key=lambda rank: (rank["launch"], rank["rank"])):
        name = f"{rank['rank']} (launch {rank['launch']})" if several else rank["rank"]
        cells = (name, rank["state"], rank["last_step"], rank["lag_steps"], decimal(rank["lag_bytes"]))
        counts = (f"{rank['silent_seconds']:g} s ago", rank["accepted"], rank["dropped"], rank["rejected"])
        is_absent, lag, dropped = _trouble(rank)
        style = "red" if is_absent else "yellow" if dropped or (lag and rank is worst[0]) else ""
        table.add_row(*map(_text, cells + counts), style=style)
    yield table
    if len(ranks) > room:
        yield _text(f"and {len(ranks) - room} more ranks, none in more trouble than these; --json lists all")
    slowest = max(ranks, key=lambda rank: rank["lag_steps"])
    if lag := slowest["lag_steps"]:
        yield _text(f"rank {slowest['rank']} is lagging by {lag} step{'s' * (lag != 1)}", "yellow")
    latest = max(rank["launch"] for rank in ranks)
    joined = {rank["rank"] for rank in ranks if rank["launch"] == latest}
    if absent := [str(rank) for rank in range(world_size) if rank not in joined]:
        more = f" and {len(absent) - 8} more" if len(absent) > 8 else ""
        yield _text(f"not joined: rank {', '.join(absent[:8])}{more}", "yellow")


def _trouble(rank: dict[str, Any]) -> tuple[bool, int, int]:
    return rank["state"] not in (wire.OPEN, wire.CLOSED), rank["lag_steps"], rank["dropped"]


def _table(*columns: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for name in columns:
        is_words = name in ("state", "status", "sink", "last error")
        table.add_column(name, justify="left" if is_words else "right", overflow="fold")
    return table


def _text(value: object, style: str = "") -> Text:
    shown = "-" if value is None else str(value)
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown), style)
