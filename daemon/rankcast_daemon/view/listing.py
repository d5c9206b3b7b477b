"""The list of runs. It comes from each `run.json`, so that it is quick however much the runs have logged."""

import os
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rankcast_core.runfolder import alerts, finding, layout, outcomes
from rankcast_core.runfolder.about import ABOUT, About
from rankcast_daemon.sinks.gallery.run_rows import flat_config
from rankcast_daemon.sinks.gallery.status_feed import health_of
from rankcast_daemon.view.replies import json_reply
from rankcast_daemon.view.runs import QUICK_BYTES, Runs

_BRIEF = ("number", "started", "status", "outcome", "world_size", "last_step")
_MESSAGE_CHARACTERS = 400


class Manifest(NamedTuple):
    fields: dict[str, Any]
    problem: str | None

    def health(self) -> dict[str, Any]:
        """With a launch that died without a word marked as lost, and an outcome that was never recorded as None."""
        launches = outcomes.judged(self.fields, time.time())["launches"]
        launches = [{"outcome": None} | launch for launch in launches if isinstance(launch, dict)]
        return health_of(self.fields | {"launches": launches}, self.fields["updated"])


def read_manifest(folder: Path) -> Manifest:
    """A run whose `run.json` is lost or damaged is shown from its events. Raises `OSError` or `ValueError`."""
    path = folder / layout.MANIFEST
    if (fields := finding.manifest_if_whole(folder)) is None:
        nothing = {"config": {}, "launches": [], "counts": {}, "sinks": {}, "updated": 0}
        return Manifest(nothing, f"{layout.MANIFEST} is {'damaged' if path.exists() else 'missing'}")
    if type(fields.get("updated")) is not float:
        fields = fields | {"updated": path.stat().st_mtime}
    return Manifest(fields, None)


class _Entry(NamedTuple):
    seen: object
    """What it was made from."""
    fields: dict[str, Any]
    changed: float


class Listing:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()

    def since(self, clock: float) -> dict[str, Any]:
        """Every run's id, newest first, and in full those that have changed since an earlier answer's `clock`."""
        with self._lock:
            entries, skipped = {}, {}
            for run in self._runs.ids():
                try:
                    entries[run] = self._entry(run)
                except HTTPException as error:
                    skipped[run] = error.detail
                except (OSError, ValueError, RecursionError) as error:
                    skipped[run] = getattr(error, "strerror", None) or str(error)
            self._entries = entries
            return {
                "root": self._runs.root.name,
                "clock": time.time(),
                "ids": sorted(entries, key=lambda run: (entries[run].fields["facts"]["started"], run), reverse=True),
                "runs": [entry.fields for entry in entries.values() if entry.changed >= clock],
                "skipped": sorted((skipped | self._runs.passed_over).items()),
            }

    def _entry(self, run: str) -> _Entry:
        (folder, token, birth), old = self._runs.look(run), self._entries.get(run)
        seen = (token, _stamp(folder / layout.MANIFEST))
        # A live run can die without touching a file.
        if old and old.seen == seen and not old.fields["live"]:
            return old
        fields = {"id": run, "token": token, "birth": birth} | self._describe(run, folder)
        return _Entry(seen, fields, old.changed if old and old.fields == fields else time.time())

    def _describe(self, run: str, folder: Path) -> dict[str, Any]:
        manifest = read_manifest(folder)
        health, config, about = manifest.health(), manifest.fields["config"], About(manifest.fields.get(ABOUT))
        launches = health["launches"]
        found = [alert for launch in launches for alert in _alerts(launch)]
        if not launches and (manifest.problem or _size(folder / layout.EVENTS) < QUICK_BYTES):
            contents = self._runs.contents(run, keep=False)
            config, found = config | contents.config, contents.alerts
            about = contents.about if contents.about.fields else about
        troubles = [it for it in alerts.in_order(found) if it.level != alerts.INFO]
        starts = [it["started"] for it in launches if type(it.get("started")) in (int, float)]
        return {
            "name": about.name or self._runs.name_of(folder),
            "config": dict(pair for pairs in flat_config(config).values() for pair in pairs),
            "group": about.group,
            "tags": about.tags,
            "live": any(launch["outcome"] == outcomes.RUNNING for launch in launches),
            "facts": {
                "notes": about.notes,
                "problem": manifest.problem,
                "started": min(starts, default=0),
                "health": health | {"launches": list(map(_brief, launches))},
                "alerts": len(troubles),
                "trouble": _first_cause(troubles),
            },
        }


def _alerts(launch: dict[str, Any]) -> list[alerts.Alert]:
    listed, number = launch.get("alerts"), launch.get("number")
    if type(listed) is not list or type(number) is not int:
        return []
    timed = [it for it in listed if type(it) is dict and type(it.get("time")) in (int, float)]
    return [alert for it in timed if (alert := alerts.from_fields(it, it["time"], number))]


def _first_cause(troubles: list[alerts.Alert]) -> dict[str, Any] | None:
    """An alert that stands goes before one that the job got over, and a newer launch before an older one."""
    if not troubles:
        return None
    first = min(troubles, key=lambda it: (it.resolved, -it.launch, it.kind in (alerts.USER, alerts.STRAGGLER)))
    return {"level": first.level, "resolved": first.resolved, "message": first.message[:_MESSAGE_CHARACTERS]}


def _brief(launch: dict[str, Any]) -> dict[str, Any]:
    """What a run's status is made from. The rest can be long, and comes with its details."""
    first = [{name: it.get(name) for name in ("rank", "outcome", "error")} for it in outcomes.processes_of(launch)[:1]]
    endings = [it for it in _alerts(launch) if it.kind in (alerts.CRASH, alerts.STALL) and not it.resolved]
    verdict = [{"kind": it.kind, "ranks": it.ranks} for it in endings[-1:]]
    return {name: launch.get(name) for name in _BRIEF} | {"processes": first, "alerts": verdict}


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _size(path: Path) -> int:
    return os.path.getsize(path) if path.exists() else 0


def routes(listing: Listing) -> list[Route]:
    def changes(request: Request) -> Response:
        return json_reply(listing.since(float(request.query_params.get("since", 0))))

    return [Route("/runs", changes)]
