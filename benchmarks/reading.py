"""Reading, exporting and reporting a large run, beside `json.loads` of every line."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas  # noqa: F401 - so that its import is not timed

import rankcast
from benchmarks import report
from rankcast_core.runfolder import layout
from rankcast_daemon.cli import main as command
from tests.support import jobs

KEYS = [f"train/metric_{index}" for index in range(100)]
_PEAK = """
import sys, rankcast
from pathlib import Path
assert len(rankcast.read(sys.argv[1]).to_pandas()) == int(sys.argv[2])
print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""


def log(folder, points, world_size):
    chance = np.random.default_rng(0)
    runs = [rankcast.init(folder, sinks=["files"], rank=rank, world_size=world_size) for rank in range(world_size)]
    for step in range(points // len(KEYS)):
        for run in runs:
            assert run.scalars(dict(zip(KEYS, chance.random(len(KEYS), np.float32).tolist(), strict=True)), step)
    assert not any(run.close(600).pending for run in runs)
    jobs.wait_for(lambda: jobs.status(folder) is None)


def seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def parse_every_line(folder):
    with open(folder / layout.EVENTS) as file:
        for line in file:
            json.loads(line)


def measure(largest=10_000_000):
    results = {}
    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as scratch:
        folder, points = Path(scratch, "run"), largest // 10
        log(folder, points, world_size=2)
        results["json"] = seconds(lambda: parse_every_line(folder), 1) / points
        results["curve"] = seconds(lambda: rankcast.read(folder).curve(KEYS[7])) / points
        results["scalars"] = seconds(lambda: rankcast.read(folder).scalars(KEYS[7])) / points
        results["pandas"] = seconds(lambda: rankcast.read(folder).to_pandas()) / points
        with rankcast.init(folder, sinks=["files"], resume_step=points // len(KEYS) - 1) as run:
            run.scalars(dict.fromkeys(KEYS, 0.0), points // len(KEYS) - 1)
        jobs.wait_for(lambda: jobs.status(folder) is None)
        results["resumed"] = seconds(lambda: rankcast.read(folder).curve(KEYS[7])) / points
        (folder / layout.EVENTS).touch()
        results["checked"] = seconds(lambda: rankcast.read(folder).curve(KEYS[7])) / points
        (folder / layout.INDEX).unlink()
        results["no index"] = seconds(lambda: rankcast.read(folder).curve(KEYS[7]), 1) / points
        results["export"] = seconds(lambda: command(["export", str(folder), "--to", "tensorboard"]), 1) / points
        results["report"] = seconds(lambda: command(["report", str(folder)]), 1) / points
        shutil.rmtree(folder)
        log(folder, largest, world_size=2)
        results["large"] = seconds(lambda: rankcast.read(folder).curve(KEYS[7])) / largest
        results["peak"] = 1024 * int(subprocess.check_output([sys.executable, "-c", _PEAK, folder, str(largest)]))
        results["points"] = largest
    return results


def rows():
    results = measure()

    def quicker(what, name, target):
        return (
            f"{what} ({results[name] * 1e9:,.0f} ns a point): `json.loads` over it",
            results["json"] / results[name],
            "≥",
            target,
        )

    yield quicker("one key's `curve`", "curve", 50)
    yield quicker("one key's `scalars`", "scalars", 50)
    yield quicker("one key's `curve`, after a resume", "resumed", 50)
    yield quicker("one key's `curve`, after a resume, of a live or copied run", "checked", 50)
    yield quicker("one key's `curve`, with no index", "no index", 1)
    yield quicker("`to_pandas`", "pandas", 20)
    yield "ten times the points: time to read a key", 10 * results["large"] / results["curve"], "≤", 10
    yield f"{results['points']:,} points into pandas: peak MB", results["peak"] / 1e6, "≤", 1000
    for name in ("export", "report"):
        yield f"`{name}`: µs a point", results[name] * 1e6, "≤", 5


if __name__ == "__main__":
    report.main(rows)
