"""`/healthz` and `/metrics`. Both are answered by way of the daemon's loop, so they fail when that is stuck."""

import logging
import socket
import socketserver
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent import futures
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from rankcast_core.protocol import wire
from rankcast_core.transport.discovery import numeric_host
from rankcast_daemon.app.alert_metrics import alert_metrics
from rankcast_daemon.app.config_file import http_address
from rankcast_daemon.server.loop import Server

_Result = TypeVar("_Result")

_TEXT = "text/plain; charset=utf-8"
_METRICS = "text/plain; version=0.0.4; charset=utf-8"
_TRAFFIC = {
    "requests": "Requests received.",
    "received_bytes": "Bytes received on the sockets.",
    "refusals": "Requests refused.",
    "refused_keys": "Connections refused for a key that is not allowed.",
}

log = logging.getLogger("rankcast")


class MetricsServer(socketserver.ThreadingTCPServer):
    """Serves from a thread. Raises `OSError`. Not an `HTTPServer`, which asks DNS for its name and can hang there."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, server: Server, root: Path, host: str, port: int, patience: float = 5.0) -> None:
        self._server, self._root, self._patience = server, root, patience
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        try:
            numeric = numeric_host(host)
            self.address_family = socket.AF_INET6 if ":" in numeric else socket.AF_INET
            super().__init__((numeric.strip("[]"), port), _Handler)
        except OSError as error:
            message = f"cannot serve {http_address(host, port)} ({error.strerror}); choose another with --http"
            raise OSError(error.errno, message) from None
        self.address = http_address(host, self.server_address[1])
        threading.Thread(target=self.serve_forever, name="rankcast-http", daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("an HTTP request failed", exc_info=True)

    def answer(self, path: str) -> tuple[int, str, bytes]:
        try:
            if path == "/healthz":
                is_draining = self._on_loop(lambda: self._server.is_draining)
                return (503, _TEXT, b"draining\n") if is_draining else (200, _TEXT, b"ok\n")
            if path == "/metrics":
                return 200, _METRICS, generate_latest(self._registry)
        except futures.TimeoutError:
            return 503, _TEXT, f"stuck: the loop has not answered for {self._patience:g} s\n".encode()
        return 404, _TEXT, b"try /healthz or /metrics\n"

    def _on_loop(self, call: Callable[[], _Result]) -> _Result:
        future = self._server.submit(call)
        try:
            return future.result(self._patience)
        finally:
            future.cancel()

    def collect(self) -> Iterator[Metric]:
        server = self._server
        status, traffic = self._on_loop(lambda: (server.collector.status(wire.StatusQuery()), server.traffic.copy()))
        return _metrics(status.report, traffic, self._root)


def _metrics(report: dict[str, Any], traffic: Counter[str], root: Path) -> Iterator[Metric]:
    """No series is for every rank: a thousand ranks would swamp Prometheus."""

    def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"rankcast_{name}", meaning, labels=labels)

    info = gauge("build_info", "Always 1.", "version")
    info.add_metric([report["version"]], 1)
    yield GaugeMetricFamily("rankcast_runs", "Runs that are open.", len(report["runs"]))
    yield GaugeMetricFamily("rankcast_render_workers", "Render processes.", len(report["workers"]))
    for name, meaning in _TRAFFIC.items():
        yield CounterMetricFamily(f"rankcast_{name}", meaning, traffic[name])
    records = CounterMetricFamily("rankcast_records", "Records by what became of them.", labels=["run", "outcome"])
    ranks = gauge("ranks", "Ranks by state.", "run", "state")
    lag = gauge("lag_steps", "How far the slowest rank is behind the furthest.", "run")
    unread = gauge("unread_bytes", "Log that ranks have offered and the daemon has not taken.", "run")
    inbox = gauge("inbox_bytes", "What is held and not yet in the run folder.", "run")
    renders = gauge("render_backlog", "Pictures waiting to be rendered.", "run")
    backlog = gauge("sink_backlog_bytes", "Events that a sink has not taken.", "run", "sink")
    failing = gauge("sink_failing", "1 while a sink has an error.", "run", "sink")
    launches = {}
    for run in report["runs"]:
        name = str(Path(run["dir"]).relative_to(root)).encode(errors="backslashreplace").decode()
        launches[name] = run["launches"]
        for outcome, count in run["counts"].items():
            records.add_metric([name, outcome], count)
        states = Counter(rank["state"] for rank in run["ranks"])
        for state in (wire.OPEN, "silent", wire.CLOSED, wire.DEAD):
            ranks.add_metric([name, state], states[state])
        lag.add_metric([name], max((rank["lag_steps"] for rank in run["ranks"]), default=0))
        unread.add_metric([name], sum(rank["lag_bytes"] for rank in run["ranks"]))
        inbox.add_metric([name], run["inbox_bytes"])
        renders.add_metric([name], run["renders"])
        for sink, state in run["sinks"].items():
            backlog.add_metric([name, sink], state["backlog"])
            failing.add_metric([name, sink], bool(state["error"]))
    yield from (info, records, ranks, lag, unread, inbox, renders, backlog, failing)
    yield from alert_metrics(launches)


class _Handler(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = 10

    def do_GET(self) -> None:
        code, kind, body = self.server.answer(self.path.partition("?")[0])
        self.send_response(code)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        log.debug("HTTP request", extra={"request": format % args})
