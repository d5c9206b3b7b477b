"""Delivering what dead ranks and dead daemons left on this host."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rankcast_core import ring as rings
from rankcast_core import wire
from rankcast_core.courier import Courier
from rankcast_core.endpoint import GivenAddress, Locator
from rankcast_core.link import Link, Unreachable
from rankcast_core.locks import Lock
from rankcast_core.selfstart import SelfStarted, run_of
from rankcast_core.spool import Spool
from rankcast_daemon.collect.groups import SILENT_SECONDS
from rankcast_daemon.collect.inbox import DATABASE
from rankcast_daemon.query import RunningDaemon, ask_status

_FAILING_SECONDS = 10.0


@dataclass
class Leftovers:
    """Of one run. `run` and `address` are as in its streams' identity."""

    run: str
    address: str | None
    rings: list[Path] = field(default_factory=list)
    """Oldest first, so that launches open in their order."""
    size: int = 0


def find(spool: Spool) -> tuple[list[Leftovers], list[Path]]:
    """What is left by run, and the rings that cannot be read at all."""
    found: dict[tuple[str, str | None], Leftovers] = {}
    seen = {path: rings.peek(path) for path in spool.rings()}
    for _, path, (identity, counters) in sorted((it[0].started, path, it) for path, it in seen.items() if it):
        if counters[rings.ADOPTED] or Lock.is_free(path):
            left = found.setdefault((identity.run, identity.address), Leftovers(identity.run, identity.address))
            left.rings.append(path)
            left.size += max(counters[rings.HEAD] - counters[rings.ACKED], 0)
    for home in spool.homes():
        run_dir, lock = run_of(home), Lock.take(home)
        if lock is not None:
            if not (home / DATABASE).exists():
                shutil.rmtree(home, ignore_errors=True)
            elif run_dir is not None:
                found.setdefault((str(run_dir), None), Leftovers(str(run_dir), None))
            lock.release()
    return list(found.values()), [path for path, it in seen.items() if it is None and path.exists()]


class Drain:
    """Raises `ValueError` if the run cannot be written out within `timeout` seconds of the last progress."""

    def __init__(self, spool: Spool, left: Leftovers, timeout: float, on_progress: Callable[[int], None]) -> None:
        self._spool, self._left, self._timeout, self._on_progress = spool, left, timeout, on_progress
        self._locator: Locator = GivenAddress(left.address) if left.address else SelfStarted(spool, Path(left.run))
        self._moved_at = time.monotonic()
        self._sent = 0

    def run(self) -> None:
        link = Link(self._locator)
        try:
            for path in self._left.rings:
                self._deliver(link, path)
        finally:
            link.close()
        self._await_sinks()

    def _check_time(self, reason: str, limit: float | None = None) -> None:
        if time.monotonic() - self._moved_at > min(limit or self._timeout, self._timeout):
            raise ValueError(f"{reason}. Nothing was lost; drain again when that is put right")
        time.sleep(0.02)

    def _deliver(self, link: Link, path: Path) -> None:
        while (ring := rings.Ring.adopt(path)) is None:
            if not path.exists():
                return
            self._check_time(f"another process holds {path} and has not delivered it")
        try:
            courier = Courier(ring)
            while not courier.receipt.ended:
                self._exchange(link, courier)
            ring.remove()
        finally:
            ring.release()

    def _exchange(self, link: Link, courier: Courier) -> None:
        offer, frames = courier.offer()
        try:
            receipt = link.ask(offer, frames)
        except Unreachable as error:
            self._check_time(str(error), _FAILING_SECONDS if error.certain or self._left.address else None)
            return
        if not isinstance(receipt, wire.Receipt):
            raise ValueError(f"what answers at {self._left.address} is not a rankcast daemon")
        courier.take(receipt)
        if receipt.offset > offer.start or receipt.wanted:
            self._moved_at, self._sent = time.monotonic(), self._sent + max(receipt.offset - offer.start, 0)
            self._on_progress(self._sent)
        elif not receipt.ended:
            self._check_time(receipt.holdup or "the daemon takes nothing more")

    def _await_sinks(self) -> None:
        run_dir, address = Path(self._left.run), self._left.address
        watcher = self._locator if address else RunningDaemon(self._spool, run_dir)
        if address is None and (self._spool.home(run_dir) / DATABASE).exists():
            while not self._spool.is_served(run_dir):
                self._locator.locate()
                if not self._spool.home(run_dir).exists():
                    break
                self._check_time(f"a daemon on another host is writing {run_dir}")
        before, began = None, time.monotonic()
        while True:
            try:
                report = ask_status(watcher, self._left.run, drain=True)
            except Unreachable as error:
                if address is None and not self._spool.is_served(run_dir):
                    return
                self._check_time(str(error))
                continue
            if not report["runs"] and not report["opening"] and address:
                return
            is_settled = time.monotonic() - began > SILENT_SECONDS + 1  # by now, dead ranks show as silent
            for run in report["runs"]:
                if run["is_written"] and is_settled and any(rank["state"] == wire.OPEN for rank in run["ranks"]):
                    return  # the job goes on, and its daemon with it
                state = (run["counts"], run["inbox_bytes"], [sink["backlog"] for sink in run["sinks"].values()])
                if state != before:
                    before, self._moved_at = state, time.monotonic()
                for name, sink in run["sinks"].items():
                    if sink["error"]:
                        self._check_time(f"sink {name} fails: {sink['error']}", _FAILING_SECONDS)
            self._check_time("the sinks have not finished")
