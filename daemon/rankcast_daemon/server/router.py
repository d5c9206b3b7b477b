"""The daemon without its sockets: it routes requests to runs, and gives each run its turn."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from rankcast_core import __version__
from rankcast_core.faults import fault_point
from rankcast_core.io.locks import Lock
from rankcast_core.protocol import records, wire
from rankcast_core.protocol.records import Identity
from rankcast_core.spool import ring_create
from rankcast_core.spool import ring_reader as rings
from rankcast_core.spool.folders import Spool
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.base.settings import Settings
from rankcast_daemon.ingest.validate import check_offer
from rankcast_daemon.render.pool import Pool, default_size
from rankcast_daemon.server.dead_rings import LocalUploader
from rankcast_daemon.server.run_loader import RunLoader
from rankcast_daemon.server.run_session import Phase, Reply, RunSession, Services
from rankcast_daemon.server.status import describe_stacks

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
    @fault_point("start the collector")
    def __init__(self, settings: Settings, spool: Spool, scope: Scope, wake: Callable[[], None]) -> None:
        self.runs: dict[Path, RunSession] = {}
        self.pool = Pool(settings.workers or default_size(), min(settings.idle_seconds, TIMEOUTS.last_worker))
        self.now = 0.0
        """Seconds in which we were running. If the daemon is suspended, no rank is blamed for the silence."""
        self.admits_runs = True
        self._services = Services(settings, spool, self.pool, wake, scope.on_leaving)
        self._scope = scope
        self._loaders: dict[Path, RunLoader] = {}
        self._refusals: dict[Path, tuple[str, float]] = {}
        self._by_stream: dict[str, RunSession] = {}
        self._strangers: dict[str, Path | None] = {}
        """Local rings that have not been heard from, with their run's folder if they are ours."""
        self._dead_rings = LocalUploader(self._offer)
        self._clock = time.monotonic()
        self._review_at = self._expected_until = 0.0
        self._stopping_since: float | None = None
        ring_create.remove_abandoned(spool)

    @property
    def is_idle(self) -> bool:
        return not (self.runs or self._loaders)

    @property
    def is_refusing(self) -> bool:
        """Whether a run has just failed, and its ranks may not have been told why."""
        return bool(self._refusals)

    @property
    def has_stopped(self) -> bool:
        since = self._stopping_since
        return since is not None and (self.is_idle or self.now - since > TIMEOUTS.stop)

    def stop(self) -> None:
        """Begin to drain. Ranks get a moment for their last records; then everything is written as it stands."""
        if self._stopping_since is None:
            self._stopping_since, self._review_at = self.now, self.now

    def open(self, run_dir: Path, lock: Lock | None = None) -> None:
        """Raises `OSError` or `ValueError`."""
        if len(self.runs) + len(self._loaders) >= self._services.settings.max_runs:
            raise ValueError("it is serving as many runs as it may; wait for one to end, or raise its max_runs")
        lock = lock or self._services.spool.lock_inbox(run_dir)
        if lock is None:
            raise ValueError(f"another process is writing {run_dir}; wait for it to end, or use another run folder")
        self._loaders[run_dir] = RunLoader(self._services, run_dir, lock)

    def tick(self) -> None:
        clock = time.monotonic()
        self.now, self._clock = self.now + min(clock - self._clock, TIMEOUTS.suspended), clock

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
        stream = run.state.streams.get(offer.stream) if run else None
        try:
            check_offer(offer)
            if run is None or stream is None:
                identity = Identity.unpack(offer.identity)
                run = self._admit(identity, offer, reply)
                if run is None:
                    return
                sinks, left_out = self._services.settings.sinks_for_job(identity.sinks, identity.wandb)
                if left_out:
                    run.state.notices.once(left_out, left_out)
                stream = run.join(identity._replace(sinks=sinks), offer, self.now)
                self._by_stream[offer.stream] = run
                self._review_at = self.now if offer.stream in self._strangers else self._review_at
        except Exception as error:
            reply(_refusal(error))
            return
        self._guarded(run, lambda: run.take(stream, offer, frames, reply, self.now))
        if run.phase is Phase.CLOSED:
            reply(wire.Refusal(self._refusals[run.run_dir][0]))

    def _admit(self, identity: Identity, offer: wire.Offer, reply: Reply) -> RunSession | None:
        """The run that a new stream may join. None if it has been answered here."""
        if identity.stream != offer.stream:
            raise ValueError("the offer carries another stream's identity")
        run_dir = self._scope.folder(identity.run)
        self._services.settings.sinks_for(identity.sinks)
        run = self.runs.get(run_dir)
        if run is not None and run.phase is Phase.SERVING:
            is_spent = offer.start > 0 or (offer.state == wire.DEAD and not (offer.dropped or offer.rejected))
            if offer.start == offer.end and offer.state != wire.OPEN and is_spent:
                # Either an earlier daemon took the whole stream and its last answer was lost,
                # or the rank died before it logged anything.
                reply(wire.Receipt(offer.end, ended=True, done=True, reads=records.VERSION))
                self._review_at = self.now
                return None
            return run
        reason, until = self._refusals.get(run_dir, ("", 0.0))
        if self.now < until:
            raise ValueError(reason)
        if run is None and run_dir not in self._loaders and self.admits_runs and self._stopping_since is None:
            self.open(run_dir)
        reply(wire.Receipt(offer.start, pause=TIMEOUTS.push_back / 5, reads=records.VERSION))
        self._strangers[offer.stream] = run_dir
        self._expected_until = self.now + 2 * TIMEOUTS.heartbeat
        return None

    def _guarded(self, run: RunSession, work: Callable[[], None]) -> None:
        """A fault in one run closes that run. It is opened again from its inbox, and the others never notice."""
        try:
            work()
        except Exception as error:
            log.exception("a run failed", extra={"run": str(run.run_dir)})
            self._refusals[run.run_dir] = (f"it failed on this run ({error!r})", self.now + TIMEOUTS.refusal)
            run.close(discard=False)
        if run.phase is Phase.CLOSED:
            del self.runs[run.run_dir]
            self._by_stream = {stream_id: other for stream_id, other in self._by_stream.items() if other is not run}

    def advance(self, *, was_woken: bool) -> float:
        """Do what is due. Returns the seconds until more is."""
        now = self.now
        self.pool.collect(now)
        self.pool.dispatch(now)
        self._finish_loading()
        if now >= self._review_at:
            self._review()
        self._dead_rings.offer(now)
        for run in list(self.runs.values()):
            if was_woken:
                run.hurry()
            if now >= run.due_at:
                self._guarded(run, partial(run.advance, now))
        self.pool.dispatch(now)
        return max(min(self._review_at, self._dead_rings.due_at, *(run.due_at for run in self.runs.values())) - now, 0)

    def _finish_loading(self) -> None:
        for run_dir, loader in list(self._loaders.items()):
            try:
                run = loader.result(self.now)
            except (OSError, ValueError) as error:
                log.warning("a run cannot be opened", extra={"run": str(run_dir), "error": str(error)})
                self._refusals[run_dir] = (str(error), self.now + TIMEOUTS.refusal)
                del self._loaders[run_dir]
                continue
            if run is not None:
                log.info("run opened", extra={"run": str(run_dir)})
                self.runs[run_dir], self._review_at = run, self.now
                self._by_stream.update(dict.fromkeys(run.state.streams, run))
                del self._loaders[run_dir]

    def _review(self) -> None:
        """Look for dead ranks, and for ranks that are about to call."""
        now = self.now
        self._review_at = now + TIMEOUTS.review
        self._refusals = {run_dir: refusal for run_dir, refusal in self._refusals.items() if refusal[1] > now}
        paths = {path.stem: path for path in self._services.spool.rings()}
        is_expected = now < self._expected_until
        strangers = {
            s: d for s, d in self._strangers.items() if s not in self._by_stream and (is_expected or s in paths)
        }
        suspects, dead, stopping = [], self._dead_rings, self._stopping_since
        for name, path in paths.items():
            run = self._by_stream.get(name)
            stream = run and run.state.streams.get(name)
            if stream is None and name not in strangers:
                strangers[name] = self._folder_of(path)
            is_overdue = stream and (
                now - stream.heard_at > 1.2 * TIMEOUTS.heartbeat
                or "exit_status" in stream.process
                or stopping is not None
            )
            if strangers.get(name) or is_overdue:
                suspects.append(path)
        dead.adopt(suspects)
        self._strangers = strangers
        dead.given_up = {path: reason for path, reason in dead.given_up.items() if path.stem in paths}
        expected = {run_dir for name, run_dir in strangers.items() if paths.get(name) not in dead.given_up}
        must_stop = stopping is not None and now - stopping > (
            TIMEOUTS.stop / 2 if dead.uploads else TIMEOUTS.last_records
        )
        for run in list(self.runs.values()):
            self._guarded(run, partial(run.review, set(paths), now, run.run_dir in expected, must_stop))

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
            run.drain(self.now)
        report = {
            "pid": os.getpid(),
            "version": __version__,
            "is_stopping": self._stopping_since is not None,
            "opening": [str(run_dir) for run_dir in self._loaders if wanted in (None, run_dir)],
            "workers": [worker.process.pid for worker in self.pool.workers],
            "runs": [
                run.status(self.now) | (describe_stacks(run.state, self.now) if query.stacks else {}) for run in runs
            ],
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
