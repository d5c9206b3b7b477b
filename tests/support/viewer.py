"""The server of `rankcast view` in a thread, and pages that may talk to it alone."""

import contextlib
import http.client
import ipaddress
import json
import threading
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from tests.support.browser import LAPTOP, checked_page
from tests.support.folders import append, event, launch


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)


class Server:
    def __init__(self, url, runs=None, stop=None):
        self.url, self.runs, self.stop = url, runs, stop
        parts = urlsplit(url)
        self.origin, self.port = f"http://{parts.netloc}", parts.port
        self.token = parts.query.removeprefix("token=")

    def get(self, path, /, **params):
        return self.send(f"/{path}?{urlencode(params | {'token': self.token}, doseq=True)}")

    def send(self, target, method="GET", **headers):
        """The target goes out as it is, with no token."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, target, headers={name.replace("_", "-"): it for name, it in headers.items()})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())


@contextlib.contextmanager
def serving(root, posing_as="127.0.0.1"):
    from rankcast_daemon.view.app import Address, Viewer

    address = Address("127.0.0.1", 0)
    # The listener stays on loopback, and the server behaves as if it were on `posing_as`.
    address.ip = ipaddress.ip_address(posing_as)
    viewer = Viewer(root, address)
    thread = threading.Thread(target=viewer.run, daemon=True)
    thread.start()
    try:
        yield Server(address.url, viewer.api.result().runs, viewer.stop)
    finally:
        viewer.stop()
        thread.join(60)


@contextlib.contextmanager
def served_page(browser, server, place="", viewport=LAPTOP, **options):
    """`place` is what follows "#" in the address."""
    with checked_page(browser, (f"{server.origin}/",), viewport=viewport, **options) as page:
        page.goto(f"{server.url}#{place}" if place else server.url)
        yield page


def make_run(folder, lines=(), config=None, about=None, started=1e9, outcome="finished", **of_launch):
    """A run of one launch, whose `run.json` has what a daemon would put there."""
    alerts = [it["alert"] | {"time": it["time"]} for it in lines if it["kind"] == "alert"]
    entry = {"number": 1, "id": f"launch-{started}", "started": started, "world_size": 1, "ranks": [0]}
    entry |= {"status": "closed", "outcome": outcome, "processes": [], "alerts": alerts}
    entry |= {"last_step": max((it.get("step", 0) for it in lines), default=None)}
    first = [launch(1) | {"id": entry["id"]}, event("config", config=config or {}), event("about", about=about or {})]
    return append(folder, [*first, *lines], launches=[entry | of_launch], config=config or {}, about=about or {})
