"""Keeps a self-started daemon's note in the run folder fresh, and opens TCP when a rank on another host knocks."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import struct
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import zmq

from rankcast_core import runfolder
from rankcast_core.endpoint import DAMAGED, KNOCK, Note, check_address
from rankcast_core.keys import ClientKeys
from rankcast_daemon.collect.server import Guard, Server

_BEAT_SECONDS = 1.0
_SIOCGIFADDR = 0x8915

log = logging.getLogger("rankcast")


class Beacon:
    """It has its own thread, since the run folder may hang."""

    def __init__(self, server: Server, run_dir: Path, home: str, on_displaced: Callable[[], None]) -> None:
        self._server, self._run_dir, self._on_displaced = server, run_dir, on_displaced
        self._note = Note(home)
        self._has_complained = False
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="rankcast-beacon", daemon=True)
        self._thread.start()

    def stop(self, *, remove_note: bool) -> None:
        self._stopped.set()
        self._thread.join(_BEAT_SECONDS)
        with contextlib.suppress(OSError):
            found = Note.read(self._run_dir)
            if found is not None and found.home == self._note.home:
                if remove_note:
                    Note.path(self._run_dir).unlink()
                else:
                    Note(found.home).write(self._run_dir, replace=True)

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._beat()
            except OSError as error:
                log.debug("the note cannot be written", extra={"error": str(error)})
            self._stopped.wait(_BEAT_SECONDS)

    def _beat(self) -> None:
        found = Note.read(self._run_dir)
        if found is not None and found.home not in (self._note.home, DAMAGED):
            self._on_displaced()
            self._stopped.set()
            return
        private = self._run_dir / runfolder.PRIVATE
        if not (self._run_dir / runfolder.MANIFEST).exists() and found is None:
            return  # deleted; only new records bring it back
        # Listing the folder, unlike asking for one name, gets past an NFS client's cache.
        knocked = private.is_dir() and KNOCK in os.listdir(private)
        if not self._note.addresses and (knocked or (found is not None and found.addresses)):
            self._listen()
        if found is None or found[:3] != self._note[:3]:
            self._note.write(self._run_dir, replace=True)
        else:
            os.utime(Note.path(self._run_dir))
        if knocked:
            (private / KNOCK).unlink(missing_ok=True)

    def _listen(self) -> None:
        (server_public, server_secret), (public, secret) = zmq.curve_keypair(), zmq.curve_keypair()
        guard = Guard(server_secret.decode(), {public.decode()})
        try:
            interface, names = _reachable_at(os.environ.get("RANKCAST_HOST", "").strip())
            address = check_address(f"tcp://{interface}:*")
            port = self._server.submit(lambda: self._server.listen(address, guard)).result().rpartition(":")[2]
        except (OSError, ValueError) as error:
            # The note must stay fresh all the same, or the other hosts would take the run from us.
            if not self._has_complained:
                log.warning("ranks on other hosts cannot be served; check RANKCAST_HOST", extra={"error": str(error)})
            self._has_complained = True
            return
        addresses = tuple(f"tcp://{name}:{port}" for name in names)
        keys = ClientKeys(server_public.decode(), public.decode(), secret.decode())
        self._note = Note(self._note.home, addresses, keys)


def _reachable_at(host: str) -> tuple[str, list[str]]:
    """What to bind, and what to advertise. A rank tries each in turn; the keys tell it which is the right host."""
    own = _own_addresses()
    if host in ("", "*", "0.0.0.0"):
        outward = [address for address in own.values() if not address.startswith("127.")]
        return "*", outward or list(own.values()) or [socket.gethostname()]
    host = own.get(host, host)
    if ":" in host:
        return f"[{host.strip('[]')}]", [f"[{host.strip('[]')}]"]
    address = socket.gethostbyname(host)
    return address, [address]


def _own_addresses() -> dict[str, str]:
    """This host's IPv4 addresses by interface, where the system says."""
    found = {}
    if sys.platform == "linux":
        import fcntl

        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            for _, name in socket.if_nameindex():
                with contextlib.suppress(OSError):
                    reply = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                    found[name] = socket.inet_ntoa(reply[20:24])
    return found
