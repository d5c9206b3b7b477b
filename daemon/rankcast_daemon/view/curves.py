"""What the page asks for its curves, its ranks and its system figures.

An answer with arrays is binary: the length of a JSON header (32 bits, little-endian), the header, and the arrays at
multiples of 8 bytes. The header has a list of items for each run and key that was asked for. An array stands in an item
as its `[type, offset, length]` under `arrays`.
"""

import functools
import json
import math
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rankcast_daemon.view import curves_ranks, curves_system
from rankcast_daemon.view.curves_lines import Line, Plot, line_of, mean_of
from rankcast_daemon.view.curves_tracks import STEP, RunTracks
from rankcast_daemon.view.replies import json_reply
from rankcast_daemon.view.runs import Runs

Handler = Callable[[Request], Response]
_MOST_COLUMNS = 8192
_TURN_SECONDS = 3


def routes(runs: Runs) -> list[Route]:
    def keys(request: Request) -> Response:
        return json_reply(keys_of(runs, request.query_params["run"]))

    def lines(request: Request) -> Response:
        """A line for each run and key, with the keys of one run together so that each run is opened once."""
        query = request.query_params
        plot, with_band, asked = _plot(query), "band" in query, query.getlist("key")
        return _packed(
            [line_of(run, run.track(key, with_band=with_band), plot)]
            for run in (RunTracks(runs, name) for name in query.getlist("run"))
            for key in asked
        )

    def mean(request: Request) -> Response:
        query = request.query_params
        plot, members, asked = (
            _plot(query),
            [RunTracks(runs, run) for run in query.getlist("run")],
            query.getlist("key"),
        )
        for run in members:  # so that each run is opened once
            for key in asked:
                run.track(key)
        return _packed([mean_of(members, key, plot)] for key in asked)

    def rank(request: Request) -> Response:
        query = request.query_params
        run, number, plot = RunTracks(runs, query["run"]), int(query["rank"]), _plot(query)
        found = (curves_ranks.rank_track(run, key, number) for key in query.getlist("key"))
        return _packed([line_of(run, track, plot)] for track in found)

    def heat(request: Request) -> Response:
        query = request.query_params
        run = RunTracks(runs, query["run"])
        return _packed([curves_ranks.heat_map(run, key, _plot(query))] for key in query.getlist("key"))

    def hosts(request: Request) -> Response:
        return json_reply(curves_system.listing(runs, request.query_params["run"]))

    def figures(request: Request) -> Response:
        query = request.query_params
        return _packed(
            curves_system.lines_of(runs, run, key, query.get("host"), _plot(query))
            for run in query.getlist("run")
            for key in query.getlist("key")
        )

    turn = threading.Lock()
    handlers = [keys, hosts, *(_in_turn(turn, it) for it in (lines, mean, rank, heat, figures))]
    return [Route(f"/curves/{it.__name__}", it) for it in handlers]


def _in_turn(turn: "threading.Lock", handler: Handler) -> Handler:
    """Threads that work at once all finish late, and each holds a run in memory. But none waits long for a slow one."""

    @functools.wraps(handler)
    def waiting(request: Request) -> Response:
        has_turn = turn.acquire(timeout=_TURN_SECONDS)
        try:
            return handler(request)
        finally:
            if has_turn:
                turn.release()

    return waiting


def keys_of(runs: Runs, run: str) -> dict[str, Any]:
    return runs.cached(run, "curve keys", lambda: _keys(runs, run), lambda it: 200 * len(it["keys"]))


def _keys(runs: Runs, run: str) -> dict[str, Any]:
    contents = runs.contents(run)
    keys = contents.curves.keys()
    return {
        "keys": keys,
        "axes": [[key, x] for key in keys if (x := contents.about.x_of(key))],
        "ranked": contents.curves.of_several_ranks(keys),
        "figures": curves_system.glance(runs.folder(run)),
    }


def _plot(query: QueryParams) -> Plot:
    def number(name: str, least: float = -math.inf, most: float = math.inf) -> float | None:
        if name not in query:
            return None
        if not (math.isfinite(value := float(query[name])) and least <= value <= most):
            raise ValueError(f"{name} is {value}; give a finite number from {least} to {most}")
        return value

    low, high = number("from"), number("to")
    span = None if low is None or high is None else (low, high)
    if span and span[0] >= span[1]:
        raise ValueError(f"from is {low} and to is {high}; the first must be lower")
    columns, smoothing = int(number("columns", 0, _MOST_COLUMNS) or 0), number("smooth", 0, 0.9999) or 0
    return Plot(query.get("x", STEP), span, columns, smoothing, "log" in query, number("mark"))


def _packed(answers: Iterable[list[Line]]) -> Response:
    parts: list[bytes] = []
    size = 0

    def described(item: Line) -> Line:
        nonlocal size
        plain: Line = {"arrays": {}}
        for name, value in item.items():
            if isinstance(value, np.ndarray):
                is_narrow = value.itemsize == 4  # The integers are ranks and launches, which are far below 2**24.
                data = value.astype("<f4" if is_narrow else "<f8", copy=False).tobytes()
                plain["arrays"][name] = ("f32" if is_narrow else "f64", size, value.size)
                parts.append(data + bytes(-len(data) % 8))
                size += len(parts[-1])
            else:
                plain[name] = value
        return plain

    header = json.dumps([list(map(described, items)) for items in answers], separators=(",", ":")).encode()
    header += b" " * (-(len(header) + 4) % 8)
    body = b"".join((len(header).to_bytes(4, "little"), header, *parts))
    return Response(body, media_type="application/octet-stream")
