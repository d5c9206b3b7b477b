"""The routes that read runs."""

import contextlib
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount

from rankcast_daemon.view import curves, details, files, items, listing
from rankcast_daemon.view.runs import OPENED_BYTES, Runs

_PICKED_AT_FIRST = 8
"""As in `assets/runs.js`."""


class Api:
    def __init__(self, root: Path) -> None:
        self.runs = runs = Runs(root)
        self._listing = listing.Listing(runs)
        api = [*listing.routes(self._listing), *details.routes(runs), *curves.routes(runs), *items.routes(runs)]
        self.app = Starlette(
            routes=[Mount("/api", routes=api), *files.routes(runs)],
            exception_handlers=dict.fromkeys((KeyError, ValueError, OSError), _explain),
        )

    def warm_up(self) -> None:
        """Open the runs that a page shows at first, while the browser is still loading that page."""
        for count, run in enumerate(self._listing.since(0)["ids"][:_PICKED_AT_FIRST], 1):
            with contextlib.suppress(HTTPException, OSError, ValueError):
                curves.keys_of(self.runs, run)
            if self.runs.opened.bytes * (count + 1) / count > OPENED_BYTES:  # The next would push out the first.
                break


async def _explain(_: Request, error: Exception) -> Response:
    text = f"the request lacks {error}" if isinstance(error, KeyError) else str(error)
    return PlainTextResponse(text.encode(errors="replace"), 404 if isinstance(error, OSError) else 400)
