"""Asking a daemon how it is doing, without starting one."""

from pathlib import Path
from typing import Any

from rankcast_core.protocol import wire
from rankcast_core.spool import inbox_folder
from rankcast_core.spool.folders import Spool
from rankcast_core.transport.connection import Connection, Unreachable
from rankcast_core.transport.discovery import DaemonRecord, Endpoint, Locator


class RunningDaemon:
    """Locates a run's self-started daemon, on this host or another."""

    def __init__(self, spool: Spool, run_dir: Path) -> None:
        self._spool, self._run_dir = spool, run_dir
        self._attempts = 0

    def locate(self) -> Endpoint | None:
        record = DaemonRecord.read(self._run_dir)
        if record is None or record.inbox_id == inbox_folder.id_of(self._spool.inbox_dir(self._run_dir)):
            socket = self._spool.socket(self._run_dir)
            return Endpoint(f"ipc://{socket}") if socket.exists() and self._spool.is_served(self._run_dir) else None
        self._attempts += 1
        return (
            Endpoint(record.addresses[self._attempts % len(record.addresses)], record.keys)
            if record.addresses
            else None
        )

    def reached(self) -> None:
        pass

    def advice(self) -> str:
        return f"no daemon is running for {self._run_dir}"


def ask_status(
    locator: Locator, run: str = "", *, drain: bool = False, stacks: bool = False, timeout: float = 5.0
) -> dict[str, Any]:
    """The report of `Collector.status`. Raises `Unreachable`."""
    connection = Connection(locator)
    try:
        reply = connection.ask(wire.StatusQuery(run, drain, stacks), timeout=timeout)
    finally:
        connection.close()
    if not isinstance(reply, wire.Status):
        raise Unreachable("the answer is not a status; check the address", certain=True)
    return reply.report
