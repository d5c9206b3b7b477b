"""Keeps a self-started daemon's record in the run folder fresh, and opens TCP when a rank on another host asks."""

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

from rankcast_core import env
from rankcast_core.io.throttle import Throttle
from rankcast_core.runfolder import layout
from rankcast_core.timeouts import TIMEOUTS
from rankcast_core.transport.discovery import DAMAGED, TCP_REQUEST, DaemonRecord, check_address, numeric_host
from rankcast_core.transport.keys import ClientKeys
from rankcast_daemon.server.loop import CurveAuth, Server

_SIOCGIFADDR = 0x8915
_LINK_LOCAL = "20"

log = logging.getLogger("rankcast")


class Advertiser:
    """It has its own thread, since the run folder may hang."""

    def __init__(self, server: Server, run_dir: Path, inbox_id: str, on_displaced: Callable[[], None]) -> None:
        self._server, self._run_dir, self._on_displaced = server, run_dir, on_displaced
        self._record = DaemonRecord(inbox_id)
        self._once = Throttle()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="rankcast-advertiser", daemon=True)
        self._thread.start()

    def stop(self, *, remove_record: bool) -> None:
        self._stopped.set()
        self._thread.join(TIMEOUTS.heartbeat)
        with contextlib.suppress(OSError):
            found = DaemonRecord.read(self._run_dir)
            if found is not None and found.inbox_id == self._record.inbox_id:
                if remove_record:
                    DaemonRecord.path(self._run_dir).unlink()
                else:
                    DaemonRecord(found.inbox_id).write(self._run_dir, replace=True)

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                self._beat()
            except OSError as error:
                log.debug("the daemon record cannot be written", extra={"error": str(error)})
            self._stopped.wait(TIMEOUTS.heartbeat)

    def _beat(self) -> None:
        found = DaemonRecord.read(self._run_dir)
        if found is not None and found.inbox_id not in (self._record.inbox_id, DAMAGED):
            self._on_displaced()
            self._stopped.set()
            return
        private = self._run_dir / layout.PRIVATE
        if not (self._run_dir / layout.MANIFEST).exists() and found is None:
            return  # deleted; only new records bring it back
        # Listing the folder, unlike asking for one name, gets past an NFS client's cache.
        knocked = private.is_dir() and TCP_REQUEST in os.listdir(private)
        if not self._record.addresses and (knocked or (found is not None and found.addresses)):
            self._listen()
        if found is None or found[:3] != self._record[:3]:
            self._record.write(self._run_dir, replace=True)
        else:
            os.utime(DaemonRecord.path(self._run_dir))
        if knocked:
            (private / TCP_REQUEST).unlink(missing_ok=True)

    def _listen(self) -> None:
        (server_public, server_secret), (public, secret) = zmq.curve_keypair(), zmq.curve_keypair()
        guard = CurveAuth(server_secret.decode(), {public.decode()})
        try:
            interface, names = _reachable_at(env.HOST.text())
            address = check_address(f"tcp://{interface}:*")
            port = self._server.submit(lambda: self._server.listen(address, guard)).result().rpartition(":")[2]
        except (OSError, ValueError) as error:
            # The daemon record must stay fresh all the same, or the other hosts would take the run from us.
            if self._once.allows():
                log.warning("ranks on other hosts cannot be served; check RANKCAST_HOST", extra={"error": str(error)})
            return
        addresses = tuple(f"tcp://{name}:{port}" for name in names)
        keys = ClientKeys(server_public.decode(), public.decode(), secret.decode())
        self._record = DaemonRecord(self._record.inbox_id, addresses, keys)


def _reachable_at(host: str) -> tuple[str, list[str]]:
    """What to bind, and what to advertise. A rank tries each in turn; the keys tell it which is the right host."""
    own = _own_addresses()
    if host in ("", "*", "0.0.0.0", "::", "[::]"):
        outward = [address for address in own.values() if not address.startswith(("127.", "[::1]"))]
        names = outward or list(own.values()) or [socket.gethostname()]
        # A socket for every IPv6 address takes IPv4 too.
        return "[::]" if ":" in host + "".join(names) else "*", sorted(names, key=lambda name: ":" in name)
    address = own.get(host) or numeric_host(host)
    return address, [address]


def _own_addresses() -> dict[str, str]:
    """This host's addresses by interface, where the system says: IPv4, or IPv6 for one that has no other."""
    found = {}
    if sys.platform == "linux":
        import fcntl

        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            for _, name in socket.if_nameindex():
                with contextlib.suppress(OSError):
                    reply = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                    found[name] = socket.inet_ntoa(reply[20:24])
        with contextlib.suppress(OSError), open("/proc/net/if_inet6") as file:
            for digits, _, _, scope, _, name in map(str.split, file):
                if scope != _LINK_LOCAL:
                    found.setdefault(name, f"[{socket.inet_ntop(socket.AF_INET6, bytes.fromhex(digits))}]")
    return found
