"""The daemon without its sockets: it routes requests to runs, and gives each run its turn."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from rankcast_core import __version__, ringfile, wire
from rankcast_core import ring as rings
from rankcast_core.convoy import find_dead, in_turn
from rankcast_core.locks import Lock
from rankcast_core.records import Identity
from rankcast_core.selfstart import take_home
from rankcast_core.spool import Spool
from rankcast_daemon.collect.opening import Opening
from rankcast_daemon.collect.orphans import Orphans
from rankcast_daemon.collect.pool import Pool, default_size
from rankcast_daemon.collect.run import PUSH_BACK_SECONDS, Host, Reply, Run
from rankcast_daemon.settings import Settings

_REVIEW_SECONDS = 0.5
_LONGEST_TICK = 1.0
_LAST_WORDS_SECONDS = 3.0
_STOP_SECONDS = 25.0
"""After SIGTERM. Launchers follow it with SIGKILL at 30 s."""
_REFUSAL_SECONDS = 3.0
_LARGEST_COUNT = 1 << 53
_LONGEST_REASON = 2000

log = logging.getLogger("rankcast")


class Scope(Protocol):
    """Which runs a daemon serves."""

    def folder(self, run: str) -> Path:
        """The real path of a run's folder. Raises `ValueError` for a name that may not be used."""

    def owns(self, identity: Identity) -> bool:
        """Whether a ring on this host was meant for this daemon."""

    def on_leaving(self, keeps_inbox: bool) -> None: ...


class Collector:
    def __init__(self, settings: Settings, spool: Spool, scope: Scope, wake: Callable[[], None]) -> None:
        self.runs: dict[Path, Run] = {}
        self.pool = Pool(settings.workers or default_size(), min(settings.idle_seconds, 120))
        self.now = 0.0
        """Seconds in which we were running. If the daemon is suspended, no rank is blamed for the silence."""
        self.admits_runs = True
        self._host = Host(settings, spool, self.pool, wake, scope.on_leaving)
        self._scope = scope
        self._openings: dict[Path, Opening] = {}
        self._refusals: dict[Path, tuple[str, float]] = {}
        self._by_stream: dict[str, Run] = {}
        self._strangers: dict[str, Path | None] = {}
        """Local rings that have not been heard from, with their run's folder if they are ours."""
        self._orphans = Orphans(self._offer)
        self._clock = time.monotonic()
        self._review_at = self._expected_until = 0.0
        self._stopping_since: float | None = None
        ringfile.remove_abandoned(spool)

    @property
    def is_idle(self) -> bool:
        return not (self.runs or self._openings)

    @property
    def is_refusing(self) -> bool:
        """Whether a run has just failed, and its ranks may not have been told why."""
        return bool(self._refusals)

    @property
    def has_stopped(self) -> bool:
        since = self._stopping_since
        return since is not None and (self.is_idle or self.now - since > _STOP_SECONDS)

    def stop(self) -> None:
        """Begin to drain. Ranks get a moment for their last records; then everything is written as it stands."""
        if self._stopping_since is None:
            self._stopping_since, self._review_at = self.now, self.now

    def open(self, run_dir: Path, lock: Lock | None = None) -> None:
        """Raises `OSError` or `ValueError`."""
        if len(self.runs) + len(self._openings) >= self._host.settings.max_runs:
            raise ValueError("it is serving as many runs as it may; wait for one to end, or raise its max_runs")
        lock = lock or take_home(self._host.spool, run_dir)
        if lock is None:
            raise ValueError(f"another process is writing {run_dir}; wait for it to end, or use another run folder")
        self._openings[run_dir] = Opening(self._host, run_dir, lock)

    def tick(self) -> None:
        clock = time.monotonic()
        self.now, self._clock = self.now + min(clock - self._clock, _LONGEST_TICK), clock

    def handle(self, frames: Sequence[bytes], reply: Reply) -> None:
        """Answer one request, now or at a later `advance`."""
        try:
            message = wire.decode(frames[0] if frames else b"")
            if isinstance(message, wire.Offer):
                self._offer(message, frames[1:], reply)
            elif isinstance(message, wire.StatusQuery):
                reply(self.status(message))
            else:
                raise ValueError("the message is not a request")
        except Exception as error:
            reply(_refusal(error))

    def _offer(self, offer: wire.Offer, frames: Sequence[bytes], reply: Reply) -> None:
        run = self._by_stream.get(offer.stream)
        source = run.ledger.sources.get(offer.stream) if run else None
        try:
            _check(offer)
            if run is None or source is None:
                identity = Identity.unpack(offer.identity)
                run = self._admit(identity, offer, reply)
                if run is None:
                    return
                sinks = self._host.settings.sinks_for(identity.sinks)
                source = run.join(identity._replace(sinks=sinks), offer, self.now)
                self._by_stream[offer.stream] = run
                self._review_at = self.now if offer.stream in self._strangers else self._review_at
        except Exception as error:
            reply(_refusal(error))
            return
        self._guarded(run, lambda: run.take(source, offer, frames, reply, self.now))
        if run.is_closed:
            reply(wire.Refusal(self._refusals[run.run_dir][0]))

    def _admit(self, identity: Identity, offer: wire.Offer, reply: Reply) -> Run | None:
        """The run that a new stream may join. None if it has been answered here."""
        if identity.stream != offer.stream:
            raise ValueError("the offer carries another stream's identity")
        run_dir = self._scope.folder(identity.run)
        self._host.settings.sinks_for(identity.sinks)
        run = self.runs.get(run_dir)
        if run is not None and not run.is_leaving and not run.is_stopping:
            is_spent = offer.start > 0 or (offer.state == wire.DEAD and not (offer.dropped or offer.rejected))
            if offer.start == offer.end and offer.state != wire.OPEN and is_spent:
                # An earlier daemon saw it out and its last answer was lost, or it died before it logged.
                reply(wire.Receipt(offer.end, ended=True, done=True))
                self._review_at = self.now
                return None
            return run
        reason, until = self._refusals.get(run_dir, ("", 0.0))
        if self.now < until:
            raise ValueError(reason)
        if run is None and run_dir not in self._openings and self.admits_runs and self._stopping_since is None:
            self.open(run_dir)
        reply(wire.Receipt(offer.start, pause=PUSH_BACK_SECONDS / 5))
        self._strangers[offer.stream] = run_dir
        self._expected_until = self.now + 2 * wire.HEARTBEAT_SECONDS
        return None

    def _guarded(self, run: Run, work: Callable[[], None]) -> None:
        """A fault in one run closes that run. It is opened again from its inbox, and the others never notice."""
        try:
            work()
        except Exception as error:
            log.exception("a run failed", extra={"run": str(run.run_dir)})
            self._refusals[run.run_dir] = (f"it failed on this run ({error!r})", self.now + _REFUSAL_SECONDS)
            run.close(discard=False)
        if run.is_closed:
            del self.runs[run.run_dir]
            self._by_stream = {stream: other for stream, other in self._by_stream.items() if other is not run}

    def advance(self, *, was_woken: bool) -> float:
        """Do what is due. Returns the seconds until more is."""
        now = self.now
        self.pool.collect(now)
        self.pool.dispatch(now)
        self._finish_openings()
        if now >= self._review_at:
            self._review()
        self._orphans.advance(now)
        for run in list(self.runs.values()):
            if was_woken:
                run.hurry()
            if now >= run.due_at:
                self._guarded(run, partial(run.advance, now))
        self.pool.dispatch(now)
        return max(min(self._review_at, self._orphans.due_at, *(run.due_at for run in self.runs.values())) - now, 0)

    def _finish_openings(self) -> None:
        for run_dir, opening in list(self._openings.items()):
            try:
                run = opening.result(self.now)
            except (OSError, ValueError) as error:
                log.warning("a run cannot be opened", extra={"run": str(run_dir), "error": str(error)})
                self._refusals[run_dir] = (str(error), self.now + _REFUSAL_SECONDS)
                del self._openings[run_dir]
                continue
            if run is not None:
                log.info("run opened", extra={"run": str(run_dir)})
                self.runs[run_dir], self._review_at = run, self.now
                self._by_stream.update(dict.fromkeys(run.ledger.sources, run))
                del self._openings[run_dir]

    def _review(self) -> None:
        """Look for dead ranks, and for ranks that are about to call."""
        now = self.now
        self._review_at = now + _REVIEW_SECONDS
        self._refusals = {run_dir: refusal for run_dir, refusal in self._refusals.items() if refusal[1] > now}
        paths = {path.stem: path for path in self._host.spool.rings()}
        knocked = now < self._expected_until
        strangers = {s: d for s, d in self._strangers.items() if s not in self._by_stream and (knocked or s in paths)}
        suspects = []
        for stream, path in paths.items():
            run = self._by_stream.get(stream)
            source = run and run.ledger.sources.get(stream)
            if source is None and stream not in strangers:
                strangers[stream] = self._folder_of(path)
            if strangers.get(stream) or (source and (now - source.heard_at > 1.2 or self._stopping_since is not None)):
                suspects += [] if stream in self._orphans.hopeless else [path]
        for path in in_turn(find_dead(suspects)):
            self._orphans.adopt(path, now)
        self._strangers = strangers
        self._orphans.hopeless &= paths.keys()
        expected = {run_dir for stream, run_dir in strangers.items() if stream not in self._orphans.hopeless}
        for run in list(self.runs.values()):
            run.expects_streams = run.run_dir in expected
            self._guarded(run, partial(run.review, set(paths), now))
            if self._stopping_since is not None and not self._orphans_may_finish():
                run.is_stopping |= now - self._stopping_since > _LAST_WORDS_SECONDS

    def _orphans_may_finish(self) -> bool:
        return bool(self._orphans) and self.now - (self._stopping_since or 0) < _STOP_SECONDS / 2

    def _folder_of(self, path: Path) -> Path | None:
        seen = rings.peek(path)
        try:
            return self._scope.folder(seen[0].run) if seen and self._scope.owns(seen[0]) else None
        except (ValueError, OSError):
            return None

    def status(self, query: wire.StatusQuery) -> wire.Status:
        wanted = self._scope.folder(query.run) if query.run else None
        runs = [run for run in self.runs.values() if wanted in (None, run.run_dir)]
        for run in runs if query.drain else ():
            run.drain_until = self.now + 5
        report = {
            "pid": os.getpid(),
            "version": __version__,
            "is_stopping": self._stopping_since is not None,
            "opening": [str(run_dir) for run_dir in self._openings if wanted in (None, run_dir)],
            "workers": [worker.process.pid for worker in self.pool.workers],
            "runs": [run.status(self.now) for run in runs],
        }
        return wire.Status(report)

    def close(self) -> None:
        for run in self.runs.values():
            run.close(discard=False)
        self.pool.stop()


def _refusal(error: Exception) -> wire.Refusal:
    if isinstance(error, ValueError | OSError):
        return wire.Refusal(str(error)[:_LONGEST_REASON])
    log.exception("a request failed")
    return wire.Refusal(f"it failed on this request ({type(error).__name__}); its log says more")


def _check(offer: wire.Offer) -> None:
    counts = (offer.start, offer.end, offer.launch, offer.dropped, offer.rejected, offer.flushed)
    if not (
        min(counts) >= 0
        and max(counts) < _LARGEST_COUNT
        and offer.start + len(offer.log) <= offer.end
        and len(offer.log) <= wire.LOG_BYTES
        and offer.state in (wire.OPEN, wire.CLOSED, wire.DEAD)
    ):
        raise ValueError("the offer contradicts itself")
