"""Where the server listens. This loads nothing heavy, so the address is printed while the rest is being imported."""

import ipaddress
import secrets
import socket


class Address:
    """It listens from the moment it is made. A browser that comes before the server is up waits for it."""

    def __init__(self, host: str, port: int) -> None:
        family, *_, found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        self.listener = socket.create_server(found[:2], family=family)
        # Connections inherit it. Otherwise the body of each answer would wait 40 ms behind its headers.
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound, self.port = self.listener.getsockname()[:2]
        self.ip = ipaddress.ip_address(bound)
        self.host, self.token = host, secrets.token_hex(24)

    @property
    def url(self) -> str:
        host = "localhost" if self.ip.is_unspecified else self.host
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}/?token={self.token}"
