"""Asking a daemon how it is doing, without starting one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rankcast_core import wire
from rankcast_core.endpoint import Endpoint, Locator, Note, home_id
from rankcast_core.link import Link, Unreachable
from rankcast_core.spool import Spool


class RunningDaemon:
    """Locates a run's self-started daemon, on this host or another."""

    def __init__(self, spool: Spool, run_dir: Path) -> None:
        self._spool, self._run_dir = spool, run_dir
        self._attempts = 0

    def locate(self) -> Endpoint | None:
        note = Note.read(self._run_dir)
        if note is None or note.home == home_id(self._spool.home(self._run_dir)):
            socket = self._spool.socket(self._run_dir)
            return Endpoint(f"ipc://{socket}") if socket.exists() and self._spool.is_served(self._run_dir) else None
        self._attempts += 1
        return Endpoint(note.addresses[self._attempts % len(note.addresses)], note.keys) if note.addresses else None

    def reached(self) -> None:
        pass

    def advice(self) -> str:
        return f"no daemon is running for {self._run_dir}"


def ask_status(locator: Locator, run: str = "", *, drain: bool = False, timeout: float = 5.0) -> dict[str, Any]:
    """The report of `Collector.status`. Raises `Unreachable`."""
    link = Link(locator)
    try:
        reply = link.ask(wire.StatusQuery(run, drain), timeout=timeout)
    finally:
        link.close()
    if not isinstance(reply, wire.Status):
        raise Unreachable("the answer is not a status; check the address", certain=True)
    return reply.report
