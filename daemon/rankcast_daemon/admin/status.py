"""What `rankcast status` reports: a daemon's own answer where there is one, else what the run folder says."""

import contextlib
import time
from pathlib import Path
from typing import Any

from rankcast_core.runfolder import layout, outcomes
from rankcast_core.runfolder.layout import require_run
from rankcast_core.spool import inbox_folder
from rankcast_core.spool.folders import Spool, run_tag
from rankcast_core.transport import dead_rings
from rankcast_core.transport.connection import Unreachable
from rankcast_core.transport.discovery import TCP_REQUEST, DaemonRecord, GivenAddress, check_address
from rankcast_daemon.admin.status_client import RunningDaemon, ask_status
from rankcast_daemon.aggregate import launches

UP, DRAINING, DOWN = "up", "draining", "down"
FINISHED = "finished"
"""Every rank closed, all was written, and the daemon left as it should."""
ENDED = (FINISHED, outcomes.FAILED, outcomes.INTERRUPTED)
"""The other two are the same, after a rank raised or was interrupted."""
SHARED = "shared"
"""A `rankcast daemon` on this host has the run open. The folder does not say at which address."""


def of_address(address: str, keys: Path | None, run: str, timeout: float, *, stacks: bool = False) -> dict[str, Any]:
    try:
        return _answered(ask_status(GivenAddress(check_address(address), keys), run, stacks=stacks, timeout=timeout))
    except Unreachable as error:
        return _unanswered(DOWN, str(error), [])


def of_folder(run_dir: Path, timeout: float, *, stacks: bool = False) -> dict[str, Any]:
    """Raises `OSError` or `ValueError` if it is not a run."""
    require_run(run_dir)
    spool = Spool.find()
    try:
        report = _ask_own_daemon(spool, run_dir, timeout, stacks)
    except PermissionError:  # another user's run, whose daemon record holds keys
        report = None
    if report and (report["runs"] or report["opening"]):
        return report
    is_served = spool.is_served(run_dir)  # before the manifest is read, since a daemon writes that and then leaves
    run = _from_manifest(run_dir)
    if is_served and not spool.socket(run_dir).exists() and DaemonRecord.read(run_dir) is None:
        return _unanswered(SHARED, None, [run])
    problem = _unfinished(
        run, is_served=is_served, has_inbox=(spool.inbox_dir(run_dir) / inbox_folder.DATABASE).exists()
    )
    if not (problem or is_served) and (left := dead_rings.left_behind(spool.rings(run_tag(str(run_dir))))):
        problem = dead_rings.advice(left)
    if problem and report:
        return report | {"runs": [run]}
    outcome = outcomes.deciding(run["launches"]).get("outcome") if run["launches"] else None
    return _unanswered(DOWN if problem else outcome if outcome in ENDED else FINISHED, problem, [run])


def of_host(timeout: float) -> dict[str, Any]:
    spool = Spool.find()
    folders = spool.inbox_dirs().values()
    reports = [report for run_dir in folders if (report := _ask_own_daemon(spool, run_dir, timeout))]
    if not reports:
        return _unanswered(DOWN, "no self-started daemon is running on this host; name a RUN_DIR or an --address", [])
    if len(reports) == 1:
        return reports[0]
    lists = {name: [item for report in reports for item in report[name]] for name in ("opening", "workers", "runs")}
    return reports[0] | {"state": UP, "pid": None} | lists


def _ask_own_daemon(spool: Spool, run_dir: Path, timeout: float, stacks: bool = False) -> dict[str, Any] | None:
    record, locator = DaemonRecord.read(run_dir), RunningDaemon(spool, run_dir)
    if record is not None and record.inbox_id != inbox_folder.id_of(spool.inbox_dir(run_dir)) and not record.addresses:
        record = _knock(run_dir, record, timeout)
    for _ in range(1 if record is None or spool.is_served(run_dir) else len(record.addresses)):
        try:
            return _answered(ask_status(locator, stacks=stacks, timeout=timeout))
        except Unreachable:
            continue
    return None


def _knock(run_dir: Path, record: DaemonRecord, timeout: float) -> DaemonRecord:
    """A job on one host has no TCP until someone asks for it, as from a login node."""
    deadline = time.monotonic() + timeout
    with contextlib.suppress(OSError):
        if record.is_fresh:
            DaemonRecord.path(run_dir).with_name(TCP_REQUEST).touch()
        while record.is_fresh and not record.addresses and time.monotonic() < deadline:
            time.sleep(0.1)
            record = DaemonRecord.read(run_dir) or DaemonRecord(record.inbox_id)
    return record


def _answered(report: dict[str, Any]) -> dict[str, Any]:
    state = DRAINING if report.pop("is_stopping") else UP
    runs = [run | {"pid": report["pid"]} for run in report["runs"]]
    return {"state": state, "error": None} | report | {"runs": runs}


def _unanswered(state: str, error: str | None, runs: list[dict[str, Any]]) -> dict[str, Any]:
    return {"state": state, "error": error, "pid": None, "runs": runs}


def _from_manifest(run_dir: Path) -> dict[str, Any]:
    manifest = outcomes.judged(layout.read_manifest(run_dir), time.time())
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
    unclosed = [launch for launch in run["launches"] if launch["status"] == launches.RUNNING]
    last = unclosed[-1] if unclosed else outcomes.deciding(run["launches"])
    failing = [name for name, sink in run["sinks"].items() if sink["error"]]
    if last["status"] == launches.CLOSED:
        if failing:
            return f"{down}, and sink {failing[0]} had not caught up; run `rankcast export` with --to {failing[0]}"
        if has_inbox and not is_served:
            return f"{down}, and it left records on this host; run `rankcast drain`"
        return None
    if last["id"].startswith(layout.IMPORTED):
        return f"an import into {run['dir']} has not ended; if it was stopped, run that `rankcast import` again"
    if is_served:
        return f"{down}, though its process is there; it is starting, suspended or stuck"
    if last["status"] == launches.INCOMPLETE or last.get("outcome") == outcomes.LOST:
        return (
            f"{down}, and launch {last['number']} ended without closing; `rankcast diagnose` says how, and "
            "`rankcast drain` delivers whatever its hosts may still hold"
        )
    return (
        f"{down}, and launch {last['number']} has not closed; if the job is over, run `rankcast drain` on its hosts, "
        "and if it uses a shared daemon, pass --address"
    )
