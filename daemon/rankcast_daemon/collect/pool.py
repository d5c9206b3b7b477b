"""Render workers: processes, so that a record that crashes one costs only itself. Their number follows the load."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack

from rankcast_daemon import children

_TRIES = 2
_JOB_SECONDS = 600.0
_RETRY_SECONDS = 1.0
_PATIENCE_SECONDS = 0.5
"""Starting a worker costs as much as a few renders, so a short queue waits for the workers that there are."""
_SPARE_IDLE_SECONDS = 10.0
_LAST_IDLE_SECONDS = 120.0


def default_size() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, 16)


@dataclass(eq=False)
class Job:
    folder: Path
    order: dict[str, Any]
    """What `worker.perform` takes."""
    done: Callable[[dict[str, Any]], None]
    queued: float
    tries: int = 0


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            children.command("rankcast_daemon.collect.worker"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=children.environment(),
        )
        assert self.process.stdin
        assert self.process.stdout
        self.orders, self.replies = self.process.stdin, self.process.stdout
        os.set_blocking(self.replies.fileno(), False)
        self.job: Job | None = None
        self.ticket = Path()
        self.since = 0.0

    def stop(self) -> None:
        self.process.kill()
        self.orders.close()
        self.replies.close()
        self.process.wait()


class Pool:
    """Each run has a queue, and the queues take turns, so a heavy run cannot starve a light one."""

    def __init__(self, size: int, idle_seconds: float = _LAST_IDLE_SECONDS) -> None:
        self.workers: list[_Worker] = []
        self._size, self._idle_seconds = size, idle_seconds
        self._queues: dict[Path, deque[Job]] = {}
        self._paused: dict[Path, float] = {}

    def submit(self, job: Job) -> None:
        self._queues.setdefault(job.folder, deque()).append(job)

    def cancel(self, folder: Path) -> None:
        self._queues.pop(folder, None)
        self._paused.pop(folder, None)
        for worker in [worker for worker in self.workers if worker.job and worker.job.folder == folder]:
            self._dismiss(worker)

    def backlog(self, folder: Path) -> int:
        return len(self._queues.get(folder, ())) + sum(bool(w.job and w.job.folder == folder) for w in self.workers)

    def descriptors(self) -> list[int]:
        return [worker.replies.fileno() for worker in self.workers if worker.job]

    def collect(self, now: float) -> None:
        for worker in list(self.workers):
            reply = worker.replies.read(1)
            if worker.job is None:
                idle = self._idle_seconds if len(self.workers) == 1 else min(self._idle_seconds, _SPARE_IDLE_SECONDS)
                if reply == b"" or now - worker.since > idle:
                    self._dismiss(worker)
            elif reply:
                self._finish(worker, worker.job, now)
            elif reply == b"" or now - worker.since > _JOB_SECONDS:
                self._crash(worker, worker.job)

    def _finish(self, worker: _Worker, job: Job, now: float) -> None:
        worker.job, worker.since = None, now
        try:
            result = msgpack.unpackb(worker.ticket.read_bytes())
            worker.ticket.unlink()
        except (OSError, ValueError):
            result = None
        if result is not None and "event" in result:
            job.done(result)
        else:
            self._postpone(job, now)

    def _postpone(self, job: Job, now: float) -> None:
        """The inbox's disk is full, or no process can be started. That is not the record's fault."""
        self._queues.setdefault(job.folder, deque()).appendleft(job)
        self._paused[job.folder] = now + _RETRY_SECONDS

    def _crash(self, worker: _Worker, job: Job) -> None:
        self._dismiss(worker)
        job.tries += 1
        if job.tries < _TRIES:
            self._queues.setdefault(job.folder, deque()).appendleft(job)
        else:
            reason = f"it crashed or hung the renderer twice (exit status {worker.process.returncode})"
            job.done({"event": None, "hints": {}, "failures": [reason] * len(job.order["parts"])})

    def _dismiss(self, worker: _Worker) -> None:
        self.workers.remove(worker)
        worker.stop()
        if worker.job:
            with contextlib.suppress(OSError):
                worker.ticket.unlink()

    def dispatch(self, now: float) -> None:
        while folder := next((f for f in self._queues if now >= self._paused.get(f, 0)), None):
            queue = self._queues[folder]
            worker = next((worker for worker in self.workers if worker.job is None), None)
            may_grow = len(self.workers) < self._size and now - queue[0].queued >= _PATIENCE_SECONDS
            if worker is None and self.workers and not may_grow:
                return
            job = queue.popleft()
            del self._queues[folder]
            if queue:
                self._queues[folder] = queue
            try:
                self._assign(worker, job, now)
            except OSError:
                self._postpone(job, now)

    def _assign(self, worker: _Worker | None, job: Job, now: float) -> None:
        if worker is None:
            worker = _Worker()
            self.workers.append(worker)
        # Orders and results go through a file, so that no pipe can fill and block the loop. Its name is fresh because
        # a killed daemon's worker may still be writing.
        worker.ticket, worker.since = job.folder / f"render-{os.urandom(8).hex()}", now
        worker.ticket.write_bytes(msgpack.packb(job.order, unicode_errors="surrogateescape"))
        worker.orders.write(os.fsencode(worker.ticket).hex().encode() + b"\n")
        worker.job = job

    def stop(self) -> None:
        for worker in list(self.workers):
            self._dismiss(worker)
