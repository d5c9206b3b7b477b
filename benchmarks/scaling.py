"""Time and memory at ten times the batch, the keys and the steps, as ratios to the same run's smaller case."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np

import rankcast
from benchmarks import machine

CASES = {
    "batch": ({"batch": 16, "steps": 10}, {"batch": 160, "steps": 10}),
    "keys": ({"keys": 20, "steps": 500}, {"keys": 200, "steps": 500}),
    "steps": ({"keys": 20, "steps": 500}, {"keys": 20, "steps": 5000}),
}


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def cost(folder, steps, batch=0, keys=0):
    """The caller's time, and all processes' CPU and peak memory, from the first call until everything is written."""
    images = np.random.default_rng(0).random((batch, 3, 128, 128), np.float32)
    row = {f"metric_{index}": float(index) for index in range(keys)}
    with machine.start(lambda: rankcast.init(folder, sinks=["tensorboard"], strict=True)) as run:
        run.images("warm", np.zeros((4, 4)), 0)
        run.flush()
        before, caller = machine.total_cpu_seconds(), 0.0
        for step in range(steps):
            began = time.perf_counter()
            run.images("x", images, step) if batch else run.scalars(row, step)
            caller += time.perf_counter() - began
            if batch:
                run.flush()  # or the larger batch would overflow the ring, which is other work
        stats = run.flush(600)
        assert (stats.accepted, stats.pending) == (steps + 1, 0)
        return np.array([caller, machine.total_cpu_seconds() - before, sum(map(peak_bytes, machine.descendants()))])


def main():
    ratios = {}
    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as folder:
        for name, (small, large) in CASES.items():
            costs = [cost(Path(folder, f"{name}-{index}"), **case) for index, case in enumerate((small, large))]
            ratios[name] = (costs[1] / costs[0]).tolist()
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
