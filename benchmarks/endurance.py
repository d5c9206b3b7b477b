"""A long run: does memory stay flat, and does restarting the daemon stay as quick as on a short one? Linux only.

python -m benchmarks.endurance [--scalars 1000000] [--images 10000]
"""

import argparse
import os
import re
import signal
import tempfile
import time
from pathlib import Path

import numpy as np

import rankcast
from rankcast_core.spool.folders import Spool
from rankcast_daemon.admin.status_client import RunningDaemon, ask_status

STAGES = 20
KEYS = [f"train/metric_{n}" for n in range(10)]
PATIENCE = 600


def private_megabytes(pid):
    """Resident memory without mapped files, so without the ring, whose size is fixed."""
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def processes(run):
    report = ask_status(RunningDaemon(Spool.find(), run.dir))
    exporters = {f"{name} exporter": sink.get("pid") for name, sink in report["runs"][0]["sinks"].items()}
    return {"rank": os.getpid(), "daemon": report["pid"]} | {name: pid for name, pid in exporters.items() if pid}


def restart(run, step):
    """From killing the daemon until a new record is in every sink: seconds, and the new processes' CPU seconds."""
    tries = []
    for attempt in range(5):
        os.kill(processes(run)["daemon"], signal.SIGKILL)
        began = time.monotonic()
        run.scalar("restart", 1.0, step + attempt)
        assert run.flush(PATIENCE).pending == 0
        waited = time.monotonic() - began
        tries.append((waited, sum(cpu_seconds(pid) for name, pid in processes(run).items() if name != "rank")))
    return [min(column) for column in zip(*tries, strict=True)]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.endurance", description=__doc__)
    parser.add_argument("--scalars", type=int, default=1_000_000)
    parser.add_argument("--images", type=int, default=10_000)
    args = parser.parse_args()
    stage_steps = args.scalars // len(KEYS) // STAGES
    every = max(stage_steps * STAGES // args.images, 1)
    rng, memory = np.random.default_rng(0), []

    with tempfile.TemporaryDirectory() as folder, rankcast.init(Path(folder).resolve() / "run") as run:
        run.scalar("restart", 1.0, 0)
        run.flush(PATIENCE)
        short = restart(run, 1)
        for stage in range(STAGES):
            for step in range(stage * stage_steps, (stage + 1) * stage_steps):
                for key in KEYS:
                    run.scalar(key, rng.random(), step)
                if step % every == 0:
                    run.images("train/input", rng.integers(0, 256, (1, 3, 32, 32), np.uint8), step)
            assert run.flush(PATIENCE).pending == 0
            memory.append({name: private_megabytes(pid) for name, pid in processes(run).items()})
        long = restart(run, 100)
        stats = run.close(PATIENCE)
        history = rankcast.read(run.dir)
        scalars, images = sum(len(history.scalars(key)) for key in KEYS), len(history.media("train/input"))

    print(f"{scalars:,} scalars and {images:,} images are in the run folder; {stats.dropped} were dropped\n")
    print(f"{'':36}{'early':>8}{'late':>8}{'ratio':>8}")
    quarter = STAGES // 4
    for name in memory[-1]:
        early, late = (max(stage[name] for stage in part) for part in (memory[:quarter], memory[-quarter:]))
        print(f"{f'{name}, MiB':36}{early:8.1f}{late:8.1f}{late / early:8.2f}")
    for name, early, late in zip(("restart, seconds", "restart, CPU seconds"), short, long, strict=True):
        print(f"{name:36}{early:8.2f}{late:8.2f}{late / early:8.2f}")


if __name__ == "__main__":
    main()
