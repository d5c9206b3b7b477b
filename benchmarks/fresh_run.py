"""12 MiB grids from the moment that `init` returns, with no warm-up: a call over a plain copy, and grids a second."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import machine, report
from benchmarks.loggers import Floor, Rankcast, SummaryWriter, WarmCopy
from benchmarks.work import Work

_RUNS, _CALLS = 5, 8
"""Eight grids fit the ring, however long the daemon takes to start."""
_GRIDS, _PEER_GRIDS = 64, 4


def first_calls(work, grids, folder):
    """Each of a new run's first calls over the copies made beside it. Nothing is pinned to a core."""
    copies = Floor(folder), WarmCopy(folder)
    copies[1].images(grids[0], 0)
    ours, ratios = Rankcast(folder), []
    for step, grid in enumerate(grids):
        seconds = {}
        for logger in (ours, *copies)[:: -1 if step % 2 else 1]:
            work.train()
            grid.clamp_(0, 1)  # as a model's output is, it has just been written
            began = time.perf_counter()
            logger.images(grid, step)
            seconds[logger] = time.perf_counter() - began
        ratios.append([seconds[ours] / seconds[copy] for copy in copies])
    assert ours.close() == {"images": len(grids)}, "rankcast lost records"
    return ratios


def rate(make, grids, count, folder):
    """Grids a second on one core, from before the logger is made until it is closed, and CPU seconds for each."""
    began, before = time.perf_counter(), machine.final_cpu_seconds()
    logger = machine.start(lambda: make(folder), training=machine.OTHER)
    for step in range(count):
        logger.images(grids[step % len(grids)], step)
    logger.finish()
    seconds, cpu = time.perf_counter() - began, machine.final_cpu_seconds() - before
    assert logger.close() == {"images": count}, f"{make.__name__} lost records"
    return count / seconds, cpu / count


def rows():
    work = Work()
    work.products = work.calibrate()
    grids = [work.value("images") for _ in range(_CALLS)]
    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as name:
        runs = [first_calls(work, grids, Path(name, f"calls-{index}")) for index in range(_RUNS)]
        SummaryWriter(Path(name, "imports")).close()
        pairs = [
            (
                rate(Rankcast, grids, _GRIDS, Path(name, f"ours-{index}")),
                rate(SummaryWriter, grids, _PEER_GRIDS, Path(name, f"theirs-{index}")),
            )
            for index in range(3)
        ]
    for index, copy in enumerate(("floor", "warm copy")):
        ratios = np.array(runs)[..., index]
        what = f"a new run's first {_CALLS} grids (the very first: {report.figure(np.median(ratios[:, 0]))})"
        yield f"{what}: a call over the {copy}", np.median(ratios), "≤", 1.15
    ours = report.figure(statistics.median(ours[0] for ours, _ in pairs))
    what = f"{_GRIDS} grids from `init` to `close` on one core ({ours} a second): over SummaryWriter's rate"
    yield what, statistics.median(ours[0] / theirs[0] for ours, theirs in pairs), "≥", 10
    cpu = statistics.median(theirs[1] / ours[1] for ours, theirs in pairs)
    yield "the same grids: SummaryWriter's CPU over that of all our processes", cpu, "≥", 10


if __name__ == "__main__":
    report.main(rows)
