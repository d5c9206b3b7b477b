"""Delivering what dead ranks and dead daemons left on this host."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rankcast_core.errors import NewerFormat
from rankcast_core.io.locks import Lock
from rankcast_core.protocol import wire
from rankcast_core.runfolder import layout
from rankcast_core.schema.sink_specs import WEBHOOK
from rankcast_core.spool import inbox_folder
from rankcast_core.spool import ring_reader as rings
from rankcast_core.spool.folders import Spool
from rankcast_core.timeouts import TIMEOUTS
from rankcast_core.transport.autostart import SelfStarted
from rankcast_core.transport.connection import Connection, Unreachable
from rankcast_core.transport.dead_rings import DeadRingUploader, find_dead
from rankcast_core.transport.discovery import GivenAddress, Locator
from rankcast_core.transport.ring_upload import RingUpload
from rankcast_daemon.admin.status_client import RunningDaemon, ask_status
from rankcast_daemon.store.inbox import check_version


@dataclass
class Leftovers:
    """Of one run. `run` and `address` are as in its streams' identity."""

    run: str
    address: str | None
    rings: list[Path] = field(default_factory=list)
    size: int = 0


def find(spool: Spool) -> tuple[list[Leftovers], dict[Path, str]]:
    """What is left by run, and the rings and inboxes that cannot be read at all, with the reason.

    Looking deletes nothing. Inboxes come first. One that a dead shared daemon left is written out here.
    """
    found: dict[tuple[str, str | None], Leftovers] = {}
    unreadable: dict[Path, str] = {}
    for inbox_dir, run_dir in spool.inbox_dirs().items():
        if (lock := Lock.take(inbox_dir)) is None:
            continue
        try:
            if (inbox_dir / inbox_folder.DATABASE).exists():
                check_version(inbox_dir)
                found[str(run_dir), None] = Leftovers(str(run_dir), None)
        except NewerFormat as error:
            unreadable[inbox_dir] = str(error)
        finally:
            lock.release()
    for path, identity, counters in find_dead(spool.rings()):
        left = found.setdefault((identity.run, identity.address), Leftovers(identity.run, identity.address))
        left.rings.append(path)
        left.size += max(counters[rings.HEAD] - counters[rings.ACKED], 0)
    for path in spool.rings():
        try:
            rings.inspect(path)
        except FileNotFoundError:
            pass
        except (ValueError, OSError) as error:
            unreadable[path] = str(error)
    return list(found.values()), unreadable


def tidy(spool: Spool) -> None:
    """Remove the inbox folders of daemons that died before they had an inbox, or while they discarded it."""
    for inbox_dir in spool.inbox_dirs():
        if (lock := Lock.take(inbox_dir)) is not None:
            if not (inbox_dir / inbox_folder.DATABASE).exists():
                inbox_folder.discard(inbox_dir)
            lock.release()


def _check_webhook(run_dir: Path) -> None:
    """It is the one sink that a daemon leaves behind while it fails."""
    sink = layout.read_manifest(run_dir)["sinks"].get(WEBHOOK)
    if isinstance(sink, dict) and sink.get("error"):
        raise ValueError(f"sink {WEBHOOK} fails: {sink['error']}. Then run `rankcast export {run_dir} --to {WEBHOOK}`")


class Drain:
    """Raises `ValueError` if the run cannot be written out within `timeout` seconds of the last progress."""

    def __init__(self, spool: Spool, left: Leftovers, timeout: float, on_progress: Callable[[int], None]) -> None:
        self._spool, self._left, self._timeout, self._on_progress = spool, left, timeout, on_progress
        self._locator: Locator = (
            GivenAddress(left.address) if left.address else SelfStarted(spool, Path(left.run), for_a_job=False)
        )
        self._moved_at = time.monotonic()
        self._sent = 0
        self._holdup = "another process holds its rings and has not delivered them"
        self._is_failing = False

    @property
    def has_taken_over(self) -> bool:
        return isinstance(self._locator, SelfStarted) and self._locator.has_taken_over

    def run(self) -> None:
        if self._left.address and not any(path.exists() for path in self._left.rings):
            return
        connection, dead_rings = Connection(self._locator), DeadRingUploader()
        try:
            while not dead_rings.advance(self._left.rings, lambda upload: self._exchange(connection, upload)):
                self._check_time(self._holdup, TIMEOUTS.outage if self._is_failing else None)
                time.sleep(dead_rings.pause)
        finally:
            dead_rings.release()
            connection.close()
        self._await_sinks()
        if dead_rings.given_up:
            raise ValueError("; ".join(dead_rings.given_up.values()))
        if not self._left.address:
            _check_webhook(Path(self._left.run))

    def _check_time(self, reason: str, limit: float | None = None) -> None:
        if time.monotonic() - self._moved_at > min(limit or self._timeout, self._timeout):
            raise ValueError(
                f"{reason}. Nothing was lost by trying; fix that, and drain again while {self._spool.memory} lasts"
            )

    def _exchange(self, connection: Connection, upload: RingUpload) -> bool:
        offer, frames = upload.offer()
        try:
            receipt = connection.ask(offer, frames)
        except Unreachable as error:
            self._holdup, self._is_failing = str(error), error.certain or bool(self._left.address)
            return False
        if not isinstance(receipt, wire.Receipt):
            raise ValueError(f"what answers at {self._left.address} is not a rankcast daemon")
        upload.take(receipt)
        self._holdup, self._is_failing = receipt.holdup or "the daemon takes nothing more", False
        if receipt.offset > offer.start or receipt.wanted:
            self._moved_at, self._sent = time.monotonic(), self._sent + max(receipt.offset - offer.start, 0)
            self._on_progress(self._sent)
        return True

    def _await_sinks(self) -> None:
        run_dir, address = Path(self._left.run), self._left.address
        watcher = self._locator if address else RunningDaemon(self._spool, run_dir)
        before, began = None, math.inf
        while True:
            time.sleep(0.02)
            if address is None and not self._spool.is_served(run_dir):
                if not (self._spool.inbox_dir(run_dir) / inbox_folder.DATABASE).exists():
                    return
                self._locator.locate()  # the inbox is there and its daemon is not: it died, or never began
                self._check_time(self._locator.advice())
                continue
            try:
                report = ask_status(watcher, self._left.run, drain=True)
            except Unreachable as error:
                self._check_time(str(error), TIMEOUTS.outage if error.certain else None)
                continue
            if address and not report["runs"] and not report["opening"]:
                return
            began = min(began, time.monotonic()) if report["runs"] else math.inf
            is_settled = time.monotonic() - began > TIMEOUTS.silent + 1  # by now, dead ranks show as silent
            for run in report["runs"]:
                if is_settled and any(rank["state"] == wire.OPEN for rank in run["ranks"]):
                    return  # the job goes on, and its daemon with it
                state = (run["counts"], run["inbox_bytes"], [sink["backlog"] for sink in run["sinks"].values()])
                if state != before:
                    before, self._moved_at = state, time.monotonic()
                for name, sink in run["sinks"].items():
                    if sink["error"]:
                        self._check_time(f"sink {name} fails: {sink['error']}", TIMEOUTS.outage)
            self._check_time("the sinks have not finished")
