"""What every request has to pass, and the headers that every answer gets."""

import ipaddress
import re
import secrets
import socket

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rankcast_daemon.view.address import Address

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d{1,5})?")
_HEADERS = {
    # Only the page has a policy of its own. Any other answer that is opened as a document can run nothing.
    "content-security-policy": "sandbox; default-src 'none'; img-src 'self'; media-src 'self'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, address: Address) -> None:
        self._app, self._token = app, address.token
        self._cookie = f"rankcast-{address.port}"  # Browsers share cookies between a host's ports.
        self._is_loopback = address.ip.is_loopback
        own = () if self._is_loopback else (socket.gethostname(), socket.gethostname().partition(".")[0])
        self._names = {name.lower() for name in ("localhost", address.host, *own)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPConnection(scope)
        refusal = self._refusal(request)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if refusal is None and self._is_token(request.query_params.get("token")):
                    headers.append("set-cookie", f"{self._cookie}={self._token}; Path=/; HttpOnly; SameSite=Strict")
            await send(message)

        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> PlainTextResponse | None:
        if not self._is_own_host(request.headers.get("host", "")):
            return PlainTextResponse("This server has another name. Use the address that rankcast view printed.", 403)
        if not any(map(self._is_token, (request.query_params.get("token"), request.cookies.get(self._cookie)))):
            return PlainTextResponse("Open the address that rankcast view printed, with its ?token=.", 403)
        if request.scope.get("method") not in ("GET", "HEAD"):
            return PlainTextResponse("This server only reads.", 405, {"allow": "GET, HEAD"})
        return None

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(errors="replace"), self._token.encode())

    def _is_own_host(self, header: str) -> bool:
        """A web page can point a name of its own at this machine. Any port will do, since a tunnel may change it."""
        if not (match := _HOST.fullmatch(header.lower())):
            return False
        name = match[1] or match[2]
        try:
            return ipaddress.ip_address(name).is_loopback or not self._is_loopback
        except ValueError:
            return name in self._names
