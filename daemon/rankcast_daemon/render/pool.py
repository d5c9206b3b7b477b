"""Render workers: processes, so that a record that crashes one costs only itself. Their number follows the load."""

import contextlib
import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack

from rankcast_core.io import removal
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.base.child_process import ChildProcess

_TRIES = 2
_BATCH_JOBS, _BATCH_BYTES = 256, 16 << 20
"""A round trip to a worker costs more than a small render, so a worker is given several jobs at once."""
_LARGE_JOB = 4 << 20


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
    size: int
    """About the bytes of its parcels."""
    tries: int = 0
    """The workers that died with it. After one it goes alone, so that only the job at fault is given up."""


class _Worker(ChildProcess):
    def __init__(self) -> None:
        super().__init__("rankcast_daemon.render.worker")
        self.jobs: list[Job] = []
        """All of one run."""
        self.last_folder: Path | None = None
        self.ticket = Path()
        self.results_at = 0
        self.since = 0.0

    @property
    def folder(self) -> Path | None:
        return self.jobs[0].folder if self.jobs else None


class Pool:
    """Each run has a queue, and the queues take turns, so a heavy run cannot starve a light one.

    One worker past `size` is for a run that has none, so that it need not wait for another run's long render.
    """

    def __init__(self, size: int, idle_seconds: float) -> None:
        self.workers: list[_Worker] = []
        self._size, self._idle_seconds = size, idle_seconds
        self._queues: dict[Path, deque[Job]] = {}
        self._paused: dict[Path, float] = {}

    def submit(self, job: Job) -> None:
        self._queues.setdefault(job.folder, deque()).append(job)

    def cancel(self, folder: Path) -> None:
        self._queues.pop(folder, None)
        self._paused.pop(folder, None)
        for worker in [worker for worker in self.workers if worker.last_folder == folder]:
            worker.last_folder = None
            if worker.jobs:
                self._dismiss(worker)

    def backlog(self, folder: Path) -> int:
        return len(self._queues.get(folder, ())) + sum(len(w.jobs) for w in self.workers if w.folder == folder)

    def descriptors(self) -> list[int]:
        return [worker.replies.fileno() for worker in self.workers if worker.jobs]

    def collect(self, now: float) -> None:
        for worker in list(self.workers):
            reply = worker.replies.read(1)
            if not worker.jobs:
                idle = self._idle_seconds if len(self.workers) == 1 else min(self._idle_seconds, TIMEOUTS.spare_worker)
                if reply == b"" or now - worker.since > idle:
                    self._dismiss(worker)
            elif reply:
                self._finish(worker, now)
            elif reply == b"" or now - worker.since > TIMEOUTS.hung:
                self._crash(worker)

    def _finish(self, worker: _Worker, now: float) -> None:
        jobs, worker.jobs, worker.since = worker.jobs, [], now
        try:
            results = msgpack.unpackb(worker.ticket.read_bytes()[worker.results_at :])
        except (OSError, ValueError):
            results = []
        if not results:
            _remove_ticket(worker.ticket)
            self._postpone(jobs, now)
            return
        removal.remove([worker.ticket])
        self._put_back(jobs[len(results) :])
        for job, result in zip(jobs, results, strict=False):
            job.done(result)

    def _put_back(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            self._queues.setdefault(job.folder, deque()).appendleft(job)

    def _postpone(self, jobs: list[Job], now: float) -> None:
        """The inbox's disk is full, or no process can be started. That is not the records' fault."""
        self._put_back(jobs)
        self._paused[jobs[0].folder] = now + TIMEOUTS.disk_retry

    def _crash(self, worker: _Worker) -> None:
        self._dismiss(worker)
        for job in worker.jobs:
            job.tries += 1
        if (job := worker.jobs[0]).tries < _TRIES:
            self._put_back(worker.jobs)
        else:
            reason = f"it crashed or hung the renderer twice (exit status {worker.process.returncode})"
            job.done({"event": None, "hints": {}, "failures": [reason] * len(job.order["parts"])})

    def _dismiss(self, worker: _Worker) -> None:
        self.workers.remove(worker)
        worker.process.kill()
        worker.orders.close()
        worker.replies.close()
        worker.process.wait()
        if worker.jobs:
            _remove_ticket(worker.ticket)

    def dispatch(self, now: float) -> None:
        while ready := [folder for folder in self._queues if now >= self._paused.get(folder, 0)]:
            busy = [worker.folder for worker in self.workers if worker.jobs]
            folder = min(ready, key=busy.count)
            if len(busy) >= self._size + (folder not in busy):
                return
            queue = self._queues[folder]
            idle = [worker for worker in self.workers if not worker.jobs]
            worker = min(idle, key=lambda it: it.last_folder != folder, default=None)
            if worker is None and self.workers and now - queue[0].queued < TIMEOUTS.new_worker:
                return
            if len(idle) == 1 and self._is_kept_from(idle[0], queue[0]):
                worker = None
            jobs = _take_batch(queue)
            del self._queues[folder]
            if queue:
                self._queues[folder] = queue
            try:
                self._assign(worker, jobs, now)
            except OSError:
                self._postpone(jobs, now)
                for other in idle:  # If no process can be started, none is kept from the next try.
                    other.last_folder = None

    def _is_kept_from(self, last_idle: _Worker, job: Job) -> bool:
        """A large job starts a worker of its own. If it took this one, the other run would have to, under its load."""
        is_anothers = last_idle.last_folder not in (None, job.folder)
        return is_anothers and job.size > _LARGE_JOB and len(self.workers) <= self._size

    def _assign(self, worker: _Worker | None, jobs: list[Job], now: float) -> None:
        if worker is None:
            worker = _Worker()
            self.workers.append(worker)
        # Orders and results go through a file, so that no pipe can fill and block the loop. Its name is fresh because
        # a killed daemon's worker may still be writing.
        worker.ticket, worker.since = jobs[0].folder / f"render-{os.urandom(8).hex()}", now
        orders = msgpack.packb([job.order for job in jobs], unicode_errors="surrogateescape")
        worker.results_at = worker.ticket.write_bytes(orders)
        worker.orders.write(os.fsencode(worker.ticket).hex().encode() + b"\n")
        worker.jobs, worker.last_folder = jobs, jobs[0].folder

    def stop(self) -> None:
        for worker in list(self.workers):
            self._dismiss(worker)


def _take_batch(queue: deque[Job]) -> list[Job]:
    jobs = [queue.popleft()]
    room = _BATCH_BYTES - jobs[0].size
    while queue and len(jobs) < _BATCH_JOBS and queue[0].size <= room and not (jobs[0].tries or queue[0].tries):
        room -= queue[0].size
        jobs.append(queue.popleft())
    return jobs


def _remove_ticket(ticket: Path) -> None:
    """With the files that were staged for it."""
    with contextlib.suppress(OSError):
        removal.remove(list(ticket.parent.glob(f"{ticket.name}*")))
