"""The faults. Each is a function of the `Injector` and of the batch, where the place has one."""

import ctypes
import itertools
import os
import signal
import statistics
import sys
import threading
import time
from collections import deque

import torch.distributed as dist

from tests.faults import notes

FOREVER = 3600
LASTING = ("slow", "burn")


class Injector:
    def __init__(self, job, rank):
        self.job, self.rank = job, rank
        self._lost, self._times = 0.0, deque(maxlen=21)
        """The seconds that it has cost so far, and when the last steps would have begun without it."""
        self._is_in_worker = job.place == "loader" and job.loader_workers
        self.delay = 0.0
        """What the script adds to its own sleep at the fault's place, so that a slow rank is on the others' line."""
        self.skips_barrier = False

    def at(self, place, step, batch=None):
        """The script calls this at each place of each step. It gives the seconds by which to be late there."""
        job = self.job
        if place != job.place or self.rank not in job.culprits:
            return 0.0
        if step < job.step or not self._is_in_worker:
            self._times.append(time.monotonic() - self._lost)
        if step == job.step:
            notes.write(f"injected-{self.rank}")
        if step == job.step or (step > job.step and job.fault in LASTING):
            globals()[job.fault](self, batch)
        return self.delay

    def lateness(self):
        """The seconds that are `size` of a step that includes them, at the machine's present pace."""
        usual = statistics.median(b - a for a, b in itertools.pairwise(self._times))
        late = usual * self.job.size / (1 - self.job.size)
        self._lost += late
        # A worker loads ahead, so it holds up its rank only by what it takes beyond a step.
        return late + usual if self._is_in_worker else late


def nothing(injector, batch):
    """Marks the moment from which `terminate_after` counts."""


def nan(injector, batch):
    batch[0][1, 2] = float("nan")


def infinite_input(injector, batch):
    batch[0][1, 2] = float("inf")


def infinite_target(injector, batch):
    batch[1][1] = float("inf")


def scaled_input(injector, batch):
    batch[0].mul_(injector.job.size)


def scaled_target(injector, batch):
    batch[1].mul_(injector.job.size)


def slow(injector, batch):
    injector.delay = injector.lateness()


def burn(injector, batch):
    until = time.monotonic() + injector.lateness()
    while time.monotonic() < until:
        sum(range(200))


def sleep(injector, batch):
    time.sleep(FOREVER)


def stuck(injector, batch):
    injector.delay = FOREVER


def deadlock(injector, batch):
    lock = threading.Lock()
    with lock:
        lock.acquire()


def spin(injector, batch):
    while True:
        sum(range(200))


def hold_gil(injector, batch):
    ctypes.PyDLL(None).sleep(FOREVER)


def sigstop(injector, batch):
    os.kill(os.getpid(), signal.SIGSTOP)


def extra_barrier(injector, batch):
    dist.barrier()


def skip_barrier(injector, batch):
    injector.skips_barrier = True


def exception(injector, batch):
    raise ValueError("the sample has no label")


def connection_error(injector, batch):
    """It reads like what the other ranks are about to raise."""
    raise ConnectionResetError(104, "Connection reset by peer")


def sigkill(injector, batch):
    os.kill(os.getpid(), signal.SIGKILL)


def segfault(injector, batch):
    ctypes.string_at(0)


def abort(injector, batch):
    os.abort()


def hard_exit(injector, batch):
    os._exit(1)


def sys_exit(injector, batch):
    sys.exit(1)
