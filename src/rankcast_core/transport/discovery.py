"""Where a daemon is: at an address that the user gave, or wherever the run folder's daemon record says."""

from __future__ import annotations

import errno
import json
import os
import re
import time
from pathlib import Path
from typing import NamedTuple, Protocol

from rankcast_core import env
from rankcast_core.io.atomic_write import replace_file
from rankcast_core.runfolder import layout
from rankcast_core.timeouts import TIMEOUTS
from rankcast_core.transport import keys

DAEMON_RECORD = "daemon.json"
TCP_REQUEST = "daemon.knock"
"""Left beside the daemon record by a rank on another host, to ask the daemon to listen on TCP."""

DAMAGED = "?"
"""The `inbox_id` of a daemon record that cannot be read."""

_TCP = re.compile(r"tcp://(\[[0-9A-Fa-f:.]+\]|[\w.*-]+):(\d{1,5}|\*)")


class Endpoint(NamedTuple):
    address: str
    keys: keys.ClientKeys | None = None


class Locator(Protocol):
    def locate(self) -> Endpoint | None:
        """Where to try next, or None if there is nowhere yet. Raises `OSError` or `ValueError` with the reason."""

    def reached(self) -> None:
        """The last endpoint has answered."""

    def advice(self) -> str:
        """What to tell the user when nothing answers."""


def check_address(address: object) -> str:
    """The address in the form that ZeroMQ and `run_tag` need. Raises `ValueError`."""
    if isinstance(address, str):
        address = address.strip()
        if address.startswith("ipc://") and address[6:] and "\0" not in address:
            path = os.path.abspath(address[6:])
            if len(os.fsencode(path)) > 103:
                raise ValueError(f"the path in {address!r} is too long for a socket; keep it under 104 bytes")
            return f"ipc://{path}"
        if (match := _TCP.fullmatch(address)) and (match[2] == "*" or int(match[2]) < 65536):
            return address
    raise ValueError(f"{address!r} is not a daemon's address; write ipc:///path/to/socket or tcp://host:port")


def numeric_host(host: str) -> str:
    """A name's IPv4 address if it has one, else its IPv6 address in brackets. Raises `OSError`."""
    import socket

    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except UnicodeError as error:
        raise OSError(errno.EINVAL, f"{host!r} is not a host's name") from error
    family, *_, (address, *_) = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return str(address) if family == socket.AF_INET else f"[{address}]"


class GivenAddress:
    def __init__(self, address: str, keys_folder: Path | None = None) -> None:
        self._address = address
        self._folder = keys_folder or env.KEYS.path()

    def locate(self) -> Endpoint:
        if self._address.startswith("tcp://") and ("*" in self._address or self._address.endswith(":0")):
            raise ValueError(
                f"{self._address} is only for listening; give the daemon's host, and its ready line's port"
            )
        if self._folder is None or not self._address.startswith("tcp://"):
            return Endpoint(self._address)
        return Endpoint(self._address, keys.load_client(self._folder))

    def reached(self) -> None:
        pass

    def advice(self) -> str:
        return f"no daemon answers at {self._address}; check the address, and that `rankcast daemon` is listening there"


class DaemonRecord(NamedTuple):
    """`.rankcast/daemon.json`: which host runs the self-started daemon. It touches the file every second."""

    inbox_id: str
    """That of the host's inbox folder."""
    addresses: tuple[str, ...] = ()
    keys: keys.ClientKeys | None = None
    touched: float = 0.0

    @property
    def is_fresh(self) -> bool:
        return abs(time.time() - self.touched) < TIMEOUTS.stale_record

    @staticmethod
    def path(run_dir: Path) -> Path:
        return run_dir / layout.PRIVATE / DAEMON_RECORD

    @classmethod
    def read(cls, run_dir: Path) -> DaemonRecord | None:
        """None if there is none. One that is damaged, or only half written, names no host."""
        try:
            with open(cls.path(run_dir), "rb") as file:
                touched, content = os.fstat(file.fileno()).st_mtime, file.read(1 << 16)
        except FileNotFoundError:
            return None
        try:
            fields = json.loads(content)
            client = keys.ClientKeys(*fields["keys"]) if fields["keys"] else None
            return cls(str(fields["home"]), tuple(map(check_address, fields["addresses"])), client, touched)
        except (ValueError, TypeError, KeyError, RecursionError):
            return cls(DAMAGED, touched=touched)

    def write(self, run_dir: Path, *, replace: bool) -> None:
        """Without `replace`, raises `FileExistsError` if another host was first."""
        path = self.path(run_dir)
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps({"home": self.inbox_id, "addresses": self.addresses, "keys": self.keys}).encode()
        if replace:
            replace_file(path, content, mode=0o600)
            return
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
