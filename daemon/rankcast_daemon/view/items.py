"""What the server tells `assets/items.js`: a run's keys with their steps, then one step of one key at a time."""

import collections
import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rankcast_core.runfolder.events import Event
from rankcast_daemon.sinks.gallery import rows, tables
from rankcast_daemon.view.items_catalog import TABS, Catalog, events_at
from rankcast_daemon.view.replies import json_reply
from rankcast_daemon.view.runs import Runs

_RUNS_KEPT, _LINES_KEPT = 256, 2_000_000
_STEP_LINES, _STEP_BYTES = 10_000, 32 << 20
"""The most that is read of one key at one step. The newest lines count."""


class _Catalogs:
    """Those of the runs that were looked at last. They outlive a change to their run, so that it is read once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept = collections.OrderedDict[Path, tuple[threading.Lock, Catalog]]()

    @contextlib.contextmanager
    def of(self, run_dir: Path) -> Iterator[Catalog]:
        with self._lock:
            lock, catalog = self._kept.pop(run_dir, (threading.Lock(), Catalog(run_dir)))
            while len(self._kept) >= _RUNS_KEPT or sum(it.count for _, it in self._kept.values()) > _LINES_KEPT:
                self._kept.popitem(last=False)
            self._kept[run_dir] = lock, catalog
        with lock:
            catalog.catch_up()
            yield catalog


def routes(runs: Runs) -> list[Route]:
    catalogs = _Catalogs()

    def step_of(request: Request, tab: str) -> tuple[Path, list[Event], int]:
        """The run's folder, the events that were asked for, and how many earlier ones were left out."""
        query = request.query_params
        run_dir, key = runs.folder(query["run"]), query["key"]
        with catalogs.of(run_dir) as catalog:
            offsets = catalog.offsets(tab, key, float(query["step"]))
        found, left_out, room = [], len(offsets), _STEP_BYTES
        for event, size in events_at(run_dir, offsets[::-1][:_STEP_LINES]):
            if event and event.key == key and TABS.get(event.kind) == tab:
                found.append(event)
            left_out -= 1
            if (room := room - size) < 0:
                break
        return run_dir, found[::-1], left_out

    def keys(request: Request) -> Response:
        with catalogs.of(runs.folder(request.query_params["run"])) as catalog:
            return json_reply(catalog.listing())

    def at(request: Request) -> Response:
        run_dir, found, left_out = step_of(request, request.query_params["group"])
        packed = rows.pack([rows.row_of(event, run_dir) for event in found])
        return Response(f'{{"rows":{packed},"left_out":{left_out}}}', media_type="application/json")

    def table(request: Request) -> Response:
        run_dir, found, _ = step_of(request, "tables")
        for event in reversed(found):
            if tables.name_of(event, run_dir) == request.query_params["table"]:
                return json_reply(tables.content(event, run_dir))
        raise FileNotFoundError("the run has no such table at that step")

    return [Route("/items/keys", keys), Route("/items/at", at), Route("/items/table", table)]
