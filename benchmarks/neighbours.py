"""A light run's `flush` on a shared daemon, alone and beside a run that floods it with new keys or large grids."""

import itertools
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import rankcast
from benchmarks import report
from tests.support import jobs

_SECONDS = 4
_NEW_KEYS = 65_000


def new_keys(run, has_begun, _must_end):
    """Once, since a run's keys are limited. The light run is timed until they are in every sink."""
    row = {f"layer_{index}/norm": float(index) for index in range(_NEW_KEYS)}
    has_begun.set()
    run.scalars(row, 0)
    run.flush(600)
    return _NEW_KEYS


def grids(run, has_begun, must_end):
    """What outruns the disk is dropped, and the call says so."""
    batch, accepted = np.random.default_rng(0).random((4, 3, 1024, 1024), np.float32), 0
    for step in itertools.count():
        accepted += run.images("samples", batch, step)
        has_begun.set()
        if must_end.is_set():
            return accepted


def heavy(log, address, root, has_begun, must_end):
    with rankcast.init(log.__name__, address=address, sinks=["tensorboard"], strict=True) as run:
        run.flush()
        accepted = log(run, has_begun, must_end)
        must_end.set()
        run.flush(600)
    with open(root / log.__name__ / "events.jsonl", "rb") as file:
        assert sum(b'"key":' in line for line in file) == accepted, "the heavy run lost records"


class Light:
    """Twenty scalars and a small picture for each `flush`."""

    def __init__(self, run):
        self._run, self.steps = run, 0
        self._picture = np.random.default_rng(0).random((3, 64, 64), np.float32)

    def flushes(self, seconds, is_over=lambda: False):
        times, deadline = [], time.monotonic() + seconds
        while not times or not (is_over() or time.monotonic() > deadline):
            time.sleep(0.05)
            self._run.scalars({f"metric_{index}": self.steps / 7 for index in range(20)}, self.steps)
            self._run.images("view", self._picture, self.steps)
            self.steps += 1
            began = time.perf_counter()
            assert self._run.flush(600).pending == 0
            times.append(time.perf_counter() - began)
        return times


def beside(light, log, seconds, address, root):
    context = multiprocessing.get_context("spawn")
    has_begun, must_end = context.Event(), context.Event()
    process = context.Process(target=heavy, args=(log, address, root, has_begun, must_end))
    process.start()
    try:
        assert has_begun.wait(60), "the heavy run did not start"
        return light.flushes(seconds, must_end.is_set)
    finally:
        must_end.set()
        process.join()
        assert process.exitcode == 0


def rows():
    cases = ("65,000 new keys", new_keys, 30), ("grids of 4×3×1024×1024", grids, _SECONDS)
    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as name:
        root = Path(name)
        with (
            jobs.daemon(root, f"ipc://{root / 'socket'}", "--log-level", "error") as daemon,
            rankcast.init("light", address=daemon.address, sinks=["tensorboard"], strict=True) as run,
        ):
            light = Light(run)
            light.flushes(0)  # its worker and exporters start
            for load, log, seconds in cases:
                alone = statistics.median(light.flushes(1.5))
                times = beside(light, log, seconds, daemon.address, root)
                what = f"a light run's `flush` ({report.figure(alone * 1e3)} ms alone) beside {load}"
                yield f"{what}: the median over that", statistics.median(times) / alone, "≤", 10
                yield f"{what}: the slowest of {len(times)}", max(times) / alone, "≤", 10
        history = rankcast.read(root / "light")
        assert len(history.scalars("metric_19")) == len(history.media("view")) == light.steps


if __name__ == "__main__":
    report.main(rows)
