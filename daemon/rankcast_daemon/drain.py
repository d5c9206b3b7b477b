"""Delivering what dead ranks and dead daemons left on this host."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rankcast_core import ring as rings
from rankcast_core import wire
from rankcast_core.convoy import Convoy, find_dead
from rankcast_core.courier import Courier
from rankcast_core.endpoint import GivenAddress, Locator
from rankcast_core.errors import NewerFormat
from rankcast_core.link import Link, Unreachable
from rankcast_core.locks import Lock
from rankcast_core.selfstart import SelfStarted, run_of
from rankcast_core.spool import Spool
from rankcast_daemon.collect.groups import SILENT_SECONDS
from rankcast_daemon.collect.inbox import DATABASE, check_version
from rankcast_daemon.query import RunningDaemon, ask_status

_FAILING_SECONDS = 10.0


@dataclass
class Leftovers:
    """Of one run. `run` and `address` are as in its streams' identity."""

    run: str
    address: str | None
    rings: list[Path] = field(default_factory=list)
    size: int = 0


def find(spool: Spool) -> tuple[list[Leftovers], dict[Path, str]]:
    """What is left by run, and the rings and inboxes that cannot be read at all, with the reason.

    Inboxes come first. One that a dead shared daemon left is written out here, with the rings that it knows.
    """
    found: dict[tuple[str, str | None], Leftovers] = {}
    unreadable: dict[Path, str] = {}
    for home in spool.homes():
        if (lock := Lock.take(home)) is None:
            continue
        try:
            if not (home / DATABASE).exists():
                shutil.rmtree(home, ignore_errors=True)
            elif (run_dir := run_of(home)) is not None:
                check_version(home)
                found[str(run_dir), None] = Leftovers(str(run_dir), None)
        except NewerFormat as error:
            unreadable[home] = str(error)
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


class Drain:
    """Raises `ValueError` if the run cannot be written out within `timeout` seconds of the last progress."""

    def __init__(self, spool: Spool, left: Leftovers, timeout: float, on_progress: Callable[[int], None]) -> None:
        self._spool, self._left, self._timeout, self._on_progress = spool, left, timeout, on_progress
        self._locator: Locator = GivenAddress(left.address) if left.address else SelfStarted(spool, Path(left.run))
        self._moved_at = time.monotonic()
        self._sent = 0
        self._holdup = "another process holds its rings and has not delivered them"
        self._is_failing = False

    def run(self) -> None:
        if self._left.address and not any(path.exists() for path in self._left.rings):
            return
        link, convoy = Link(self._locator), Convoy(lambda: self._left.rings)
        try:
            while not convoy.advance(lambda courier: self._exchange(link, courier)):
                self._check_time(self._holdup, _FAILING_SECONDS if self._is_failing else None)
                time.sleep(convoy.pause)
        finally:
            convoy.release()
            link.close()
        self._await_sinks()
        if convoy.given_up:
            raise ValueError("; ".join(convoy.given_up.values()))

    def _check_time(self, reason: str, limit: float | None = None) -> None:
        if time.monotonic() - self._moved_at > min(limit or self._timeout, self._timeout):
            raise ValueError(f"{reason}. Nothing was lost; drain again when that is put right")

    def _exchange(self, link: Link, courier: Courier) -> bool:
        offer, frames = courier.offer()
        try:
            receipt = link.ask(offer, frames)
        except Unreachable as error:
            self._holdup, self._is_failing = str(error), error.certain or bool(self._left.address)
            return False
        if not isinstance(receipt, wire.Receipt):
            raise ValueError(f"what answers at {self._left.address} is not a rankcast daemon")
        courier.take(receipt)
        self._holdup, self._is_failing = receipt.holdup or "the daemon takes nothing more", False
        if receipt.offset > offer.start or receipt.wanted:
            self._moved_at, self._sent = time.monotonic(), self._sent + max(receipt.offset - offer.start, 0)
            self._on_progress(self._sent)
        return True

    def _await_sinks(self) -> None:
        run_dir, address = Path(self._left.run), self._left.address
        watcher = self._locator if address else RunningDaemon(self._spool, run_dir)
        before, began = None, time.monotonic()
        while True:
            time.sleep(0.02)
            if address is None and not self._spool.is_served(run_dir):
                if not (self._spool.home(run_dir) / DATABASE).exists():
                    return
                self._locator.locate()  # the inbox is there and its daemon is not: it died, or never began
                self._check_time(self._locator.advice())
                continue
            try:
                report = ask_status(watcher, self._left.run, drain=True)
            except Unreachable as error:
                self._check_time(str(error), _FAILING_SECONDS if error.certain else None)
                continue
            if address and not report["runs"] and not report["opening"]:
                return
            is_settled = time.monotonic() - began > SILENT_SECONDS + 1  # by now, dead ranks show as silent
            for run in report["runs"]:
                if is_settled and any(rank["state"] == wire.OPEN for rank in run["ranks"]):
                    return  # the job goes on, and its daemon with it
                state = (run["counts"], run["inbox_bytes"], [sink["backlog"] for sink in run["sinks"].values()])
                if state != before:
                    before, self._moved_at = state, time.monotonic()
                for name, sink in run["sinks"].items():
                    if sink["error"]:
                        self._check_time(f"sink {name} fails: {sink['error']}", _FAILING_SECONDS)
            self._check_time("the sinks have not finished")
