"""A status report as tables. Names and errors come from other people, so all of it is shown as plain text."""

from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from rankcast_core.protocol import wire
from rankcast_core.runfolder import alerts, layout, outcomes
from rankcast_daemon.admin import status
from rankcast_daemon.base.terminal import printable

_MOST_RANKS = 64
_FEWEST_RANKS = 3
_MOST_ENDINGS, _MOST_ALERTS = 8, 3
_LINES_PER_RUN = 11
"""What a run takes on the screen beside its ranks."""

_HEADINGS = {
    status.FINISHED: "The run has finished, and its daemon has left.",
    outcomes.FAILED: "The run has failed, and its daemon has left.",
    outcomes.INTERRUPTED: "The run was interrupted, and its daemon has left.",
    status.SHARED: "A shared daemon has this run open. This is from run.json; pass --address to see the ranks.",
}


def draw(report: dict[str, Any], height: int | None, *, with_error: bool) -> RenderableType:
    runs = report["runs"]
    room = _MOST_RANKS if height is None else max(height // max(len(runs), 1) - _LINES_PER_RUN, _FEWEST_RANKS)
    parts: list[RenderableType] = []
    if report["state"] == status.FINISHED and _is_only_imported(runs):
        parts.append(_text("The run was imported from a log that does not say how it ended."))
    elif report["state"] in _HEADINGS:
        parts.append(_text(_HEADINGS[report["state"]]))
    elif report["state"] != status.DOWN:
        who = f"daemon {report['state']}, pid {report['pid']}" if report["pid"] else "several daemons"
        parts.append(_text(f"{who}, version {report['version']}, open runs: {len(runs) + len(report['opening'])}"))
    elif with_error:
        parts.append(_text(report["error"], "red"))
    for run in runs:
        own_pid = f"  (daemon pid {run['pid']})" if run.get("pid") != report["pid"] and "pid" in run else ""
        parts += [Text(), _text(run["dir"] + own_pid, "bold"), *_run(run, room)]
    return Group(*parts)


def _is_only_imported(runs: list[dict[str, Any]]) -> bool:
    newest = [launch for run in runs for launch in run["launches"][-1:]]
    return any(launch["id"].startswith(layout.IMPORTED) and not launch.get("outcome") for launch in newest)


def _run(run: dict[str, Any], room: int) -> Iterator[RenderableType]:
    facts = [f"{count} {name}" for name, count in run["counts"].items()]
    if "inbox_bytes" in run:
        facts += [f"{decimal(run['inbox_bytes'])} in the inbox", f"{run['renders']} to render"]
    yield _text(", ".join(facts))
    if run["ranks"]:
        are_optional = any(launch.get("optional_ranks") for launch in run.get("launches", [])[-1:])
        yield from _ranks(run["ranks"], 0 if are_optional else run.get("world_size", 0), room)
    launches = run.get("launches", [])
    if launches and not run["ranks"]:
        table = _table("launch", "status", "outcome", "ranks", "last step")
        for launch in launches[-room:]:
            ranks = f"{len(launch['ranks'])} of {launch['world_size']}"
            cells = (launch["number"], launch["status"], launch.get("outcome"), ranks, _last_step(launch))
            table.add_row(*map(_text, cells))
        yield table
    if launches:
        yield from _alerts(outcomes.deciding(launches))
        yield from _endings(outcomes.deciding(launches))
    if run["sinks"]:
        table = _table("sink", "backlog", "last error")
        for name, sink in run["sinks"].items():
            table.add_row(_text(name), decimal(sink["backlog"]), _text(sink["error"], "red" if sink["error"] else ""))
        yield table


def _last_step(launch: dict[str, Any]) -> object:
    """By the key that sets the pace. The launch's own is the highest under any key, which may count tokens."""
    steps = [step for process in outcomes.processes_of(launch) if type(step := process.get("last_step")) is int]
    return max(steps, default=launch["last_step"])


def _ranks(ranks: list[dict[str, Any]], world_size: int, room: int) -> Iterator[RenderableType]:
    """Where not all fit, those in most trouble."""
    worst = sorted(ranks, key=_trouble, reverse=True)[:room]
    several = len({rank["launch"] for rank in ranks}) > 1
    unread = ["unread"] * any(rank["lag_bytes"] for rank in ranks)  # without it, the table fits 80 columns
    table = _table("rank", "state", "last step", "lag", *unread, "logged", "heard", "accepted", "dropped", "rejected")
    for rank in sorted(worst, key=lambda rank: (rank["launch"], rank["rank"])):
        name = f"{rank['rank']} (launch {rank['launch']})" if several else rank["rank"]
        cells = (name, rank["state"], rank["last_step"], rank["lag_steps"], *[decimal(rank["lag_bytes"])] * len(unread))
        ages = [
            None if age is None else f"{age:g} s ago" for age in (rank.get("logged_seconds"), rank["silent_seconds"])
        ]
        counts = (*ages, rank["accepted"], rank["dropped"], rank["rejected"])
        is_absent, lag, dropped = _trouble(rank)
        style = "red" if is_absent else "yellow" if dropped or (lag and rank is worst[0]) else ""
        table.add_row(*map(_text, cells + counts), style=style)
    yield table
    if len(ranks) > room:
        yield _text(f"and {len(ranks) - room} more ranks, none in more trouble than these; --json lists all")
    slowest = max(ranks, key=lambda rank: rank["lag_steps"])
    if lag := _trouble(slowest)[1]:
        yield _text(f"rank {slowest['rank']} is lagging by {lag} step{'s' * (lag != 1)}", "yellow")
    latest = max(rank["launch"] for rank in ranks)
    joined = {rank["rank"] for rank in ranks if rank["launch"] == latest}
    if absent := [str(rank) for rank in range(world_size) if rank not in joined]:
        more = f" and {len(absent) - 8} more" if len(absent) > 8 else ""
        yield _text(f"not joined: rank {', '.join(absent[:8])}{more}", "yellow")


def _alerts(launch: dict[str, Any]) -> Iterator[RenderableType]:
    """Those that still stand."""
    found = (alerts.from_fields(fields, fields.get("time", 0), 0) for fields in launch.get("alerts", ()))
    standing = [alert for alert in alerts.in_order(filter(None, found)) if not alert.resolved]
    for alert in standing[:_MOST_ALERTS]:
        yield _text(alerts.as_line(alert), "red" if alert.level == alerts.ERROR else "yellow")
    if standing[_MOST_ALERTS:]:
        yield _text("and more alerts; `rankcast diagnose` lists them")


def _endings(launch: dict[str, Any]) -> Iterator[RenderableType]:
    """The ranks that ended badly, earliest first, and the first one's traceback."""
    bad = [process for process in outcomes.processes_of(launch) if process["outcome"] in outcomes.BAD]
    for process in bad[:_MOST_ENDINGS]:
        where = f"host {process.get('host')}, pid {process['pid']}" if process["pid"] else "host unknown"
        step = "" if process.get("last_step") is None else f" after step {process['last_step']}"
        how = {outcomes.FAILED: "failed", outcomes.INTERRUPTED: "was interrupted"}.get(process["outcome"], "was lost")
        why = process.get("error") or ("it ended with no word" if process["outcome"] == outcomes.LOST else "no detail")
        yield _text(f"rank {process['rank']} ({where}) {how}{step}: {why}", "red")
    if bad[_MOST_ENDINGS:]:
        yield _text("and more ranks; --json lists them")
    yield from map(_text, str(bad[0].get("traceback", "")).splitlines()) if bad else ()


def _trouble(rank: dict[str, Any]) -> tuple[bool, int, int]:
    lag = rank["lag_steps"] if rank.get("lagging", True) else 0
    return rank["state"] not in (wire.OPEN, wire.CLOSED), lag, rank["dropped"]


def _table(*columns: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for name in columns:
        is_words = name in ("state", "status", "outcome", "sink", "last error")
        table.add_column(name, justify="left" if is_words else "right", overflow="fold")
    return table


def _text(value: object, style: str = "") -> Text:
    return Text("-" if value is None else printable(str(value)), style)
