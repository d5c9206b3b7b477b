"""The server. It sends the page while it still imports what reads the runs, so that the browser starts meanwhile."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from rankcast_daemon.sinks.gallery import bundle
from rankcast_daemon.view.address import Address
from rankcast_daemon.view.guard import Guard

if TYPE_CHECKING:
    from rankcast_daemon.view.api import Api

_PAGE_POLICY = (
    "default-src 'self'; img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; frame-ancestors 'none'"
)


def _load_api(root: Path) -> "Api":
    from rankcast_daemon.view.api import Api

    return Api(root)


class Viewer:
    def __init__(self, root: Path, address: Address) -> None:
        self._address = address
        self._page = {
            "/": (bundle.html(served=True), 200, {"content-security-policy": _PAGE_POLICY}, "text/html"),
            "/gallery/rankcast.js": (bundle.script(), 200, None, "text/javascript"),
            "/gallery/rankcast.css": (bundle.style(), 200, None, "text/css"),
        }
        config = uvicorn.Config(
            Guard(self._answer, address),
            lifespan="off",
            ws="none",
            log_level="error",
            access_log=False,  # It would hold the token.
            proxy_headers=False,
            server_header=False,
            h11_max_incomplete_event_size=1 << 20,  # A request may name a thousand runs.
            timeout_graceful_shutdown=2,
        )
        config.load()
        self._server = uvicorn.Server(config)
        self.api = ThreadPoolExecutor(1).submit(_load_api, root)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        if part := self._page.get(scope["path"]):
            await Response(*part)(scope, receive, send)
        else:
            await (await asyncio.wrap_future(self.api)).app(scope, receive, send)

    def run(self) -> None:
        self._server.run([self._address.listener])

    def stop(self) -> None:
        self._server.should_exit = True
