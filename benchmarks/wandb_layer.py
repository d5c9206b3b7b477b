"""A `log` of 20 numbers: the real wandb's, offline, over that of `rankcast.wandb`. Both get the same calls."""

import os
import statistics
import tempfile
import time

import wandb

import rankcast
import rankcast.wandb
from benchmarks import machine, report

KEYS = [f"train/metric_{index}" for index in range(20)]
ROUNDS, CALLS = 10, 100
"""The two take turns, so that drift hits both."""
WAYS = {"`step=`": True, "no step": False}


def timed(run, has_step, first):
    times = []
    for step in range(first, first + CALLS):
        row = {key: step / (index + 1) for index, key in enumerate(KEYS)}
        began = time.perf_counter()
        run.log(row, step=step if has_step else None)
        times.append(time.perf_counter() - began)
    return times


def calls(folder, has_step):
    """The median seconds of ours and of theirs. Ours goes on to W&B too, as it does for a user."""
    ours, theirs = (
        machine.start(lambda module=module: module.init(dir=folder, mode="offline", settings={"silent": True}))
        for module in (rankcast.wandb, wandb)
    )
    times = {ours: [], theirs: []}
    for first in range(0, ROUNDS * CALLS, CALLS):
        for run in times:
            times[run] += timed(run, has_step, first)
            time.sleep(0.3)  # for its other processes to catch up
    for run in times:
        run.finish()
    assert len(rankcast.read(ours.dir).curve(KEYS[-1]).steps) == ROUNDS * CALLS, "rankcast lost records"
    return map(statistics.median, times.values())


def rows():
    os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_BASE_URL="http://127.0.0.1:9")
    for name, has_step in WAYS.items():
        with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as folder:
            ours, theirs = calls(folder, has_step)
        yield (
            f"`rankcast.wandb.log` of 20 numbers, {name} ({ours * 1e6:.1f} µs): wandb's over ours",
            theirs / ours,
            "≥",
            10,
        )


if __name__ == "__main__":
    report.main(rows)
