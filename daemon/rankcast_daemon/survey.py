"""What `rankcast status` reports: a daemon's own answer where there is one, else what the run folder says."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import Any

from rankcast_core import runfolder
from rankcast_core.endpoint import KNOCK, GivenAddress, Note, check_address, home_id
from rankcast_core.link import Unreachable
from rankcast_core.locate import require_run
from rankcast_core.selfstart import run_of
from rankcast_core.spool import Spool
from rankcast_daemon.collect import launches
from rankcast_daemon.collect.inbox import DATABASE
from rankcast_daemon.query import RunningDaemon, ask_status

UP, DRAINING, DOWN = "up", "draining", "down"
FINISHED = "finished"
"""Every rank closed, all was written, and the daemon left as it should."""
SHARED = "shared"
"""A `rankcast daemon` on this host has the run open. The folder does not say at which address."""


def of_address(address: str, keys: Path | None, run: str, timeout: float) -> dict[str, Any]:
    try:
        return _answered(ask_status(GivenAddress(check_address(address), keys), run, timeout=timeout))
    except Unreachable as error:
        return _unanswered(DOWN, str(error), [])


def of_folder(run_dir: Path, timeout: float) -> dict[str, Any]:
    """Raises `OSError` or `ValueError` if it is not a run."""
    require_run(run_dir)
    spool = Spool.find()
    try:
        report = _ask_own_daemon(spool, run_dir, timeout)
    except PermissionError:  # another user's run, whose note holds keys
        report = None
    if report and (report["runs"] or report["opening"]):
        return report
    is_served = spool.is_served(run_dir)  # before the manifest is read, since a daemon writes that and then leaves
    run = _from_manifest(run_dir)
    if is_served and not spool.socket(run_dir).exists() and Note.read(run_dir) is None:
        return _unanswered(SHARED, None, [run])
    problem = _unfinished(run, is_served=is_served, has_inbox=(spool.home(run_dir) / DATABASE).exists())
    if problem and report:
        return report | {"runs": [run]}
    return _unanswered(DOWN if problem else FINISHED, problem, [run])


def of_host(timeout: float) -> dict[str, Any]:
    spool = Spool.find()
    folders = filter(None, map(run_of, spool.homes()))
    reports = [report for run_dir in folders if (report := _ask_own_daemon(spool, run_dir, timeout))]
    if not reports:
        return _unanswered(DOWN, "no self-started daemon is running on this host; name a RUN_DIR or an --address", [])
    if len(reports) == 1:
        return reports[0]
    lists = {name: [item for report in reports for item in report[name]] for name in ("opening", "workers", "runs")}
    return reports[0] | {"state": UP, "pid": None} | lists


def _ask_own_daemon(spool: Spool, run_dir: Path, timeout: float) -> dict[str, Any] | None:
    note, locator = Note.read(run_dir), RunningDaemon(spool, run_dir)
    if note is not None and note.home != home_id(spool.home(run_dir)) and not note.addresses:
        note = _knock(run_dir, note, timeout)
    for _ in range(1 if note is None or spool.is_served(run_dir) else len(note.addresses)):
        try:
            return _answered(ask_status(locator, timeout=timeout))
        except Unreachable:
            continue
    return None


def _knock(run_dir: Path, note: Note, timeout: float) -> Note:
    """A job on one host has no TCP until someone asks for it, as from a login node."""
    deadline = time.monotonic() + timeout
    with contextlib.suppress(OSError):
        if note.is_fresh:
            Note.path(run_dir).with_name(KNOCK).touch()
        while note.is_fresh and not note.addresses and time.monotonic() < deadline:
            time.sleep(0.1)
            note = Note.read(run_dir) or Note(note.home)
    return note


def _answered(report: dict[str, Any]) -> dict[str, Any]:
    state = DRAINING if report.pop("is_stopping") else UP
    runs = [run | {"pid": report["pid"]} for run in report["runs"]]
    return {"state": state, "error": None} | report | {"runs": runs}


def _unanswered(state: str, error: str | None, runs: list[dict[str, Any]]) -> dict[str, Any]:
    return {"state": state, "error": error, "pid": None, "runs": runs}


def _from_manifest(run_dir: Path) -> dict[str, Any]:
    manifest = runfolder.read_manifest(run_dir)
    sinks = {
        name: {"backlog": sink["backlog"], "error": sink.get("error")}
        for name, sink in manifest["sinks"].items()
        if isinstance(sink, dict) and type(sink.get("backlog")) is int
    }
    summaries = [launches.Launch.from_summary(entry).summary() for entry in manifest["launches"]]
    return {"dir": str(run_dir), "counts": manifest["counts"], "ranks": [], "sinks": sinks, "launches": summaries}


def _unfinished(run: dict[str, Any], *, is_served: bool, has_inbox: bool) -> str | None:
    """Why a daemon that does not answer should have."""
    down = f"no daemon answers for {run['dir']}"
    if not run["launches"]:
        return f"{down}, and no rank has joined it yet"
    last = run["launches"][-1]
    failing = [name for name, sink in run["sinks"].items() if sink["error"]]
    if last["status"] == launches.CLOSED:
        if failing:
            return f"{down}, and sink {failing[0]} had not caught up; run `rankcast export` with --to {failing[0]}"
        if has_inbox and not is_served:
            return f"{down}, and it left records on this host; run `rankcast drain`"
        return None
    if is_served:
        return f"{down}, though its process is there; it is starting, suspended or stuck"
    if last["status"] == launches.INCOMPLETE:
        return (
            f"{down}, and launch {last['number']} ended without closing; `rankcast drain` delivers what its hosts hold"
        )
    return (
        f"{down}, and launch {last['number']} has not closed; if the job is over, run `rankcast drain` on its hosts, "
        "and if it uses a shared daemon, pass --address"
    )
