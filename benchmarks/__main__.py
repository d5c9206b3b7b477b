"""Time rankcast beside its peers, print the tables, and draw the chart. Needs Linux, two cores and a quiet machine."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import cuda, report
from benchmarks.loggers import PEERS
from benchmarks.work import Work

# numpy is imported before the clock starts, since every training script has it by then.
_START = """
import sys, time, numpy
began = time.perf_counter()
import {0}
run = {0}.init({1})
print(time.perf_counter() - began)
run.{2}()
"""
_STARTS = {
    "rankcast": _START.format("rankcast", "sys.argv[1]", "close"),
    "wandb": _START.format("wandb", "dir=sys.argv[1], mode='offline'", "finish"),
}


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{arguments} failed:\n{done.stderr}")
    return done.stdout


def result_of(*arguments):
    return json.loads(python(*arguments).splitlines()[-1])


def keep_peers_offline(scratch):
    os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_BASE_URL="http://127.0.0.1:9", HF_HUB_OFFLINE="1")
    os.environ.update(XDG_CONFIG_HOME=scratch, XDG_DATA_HOME=scratch, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    python("-m", "rerun", "analytics", "disable")


def run_all(scratch):
    products = Work().calibrate()

    def measure(what, *names):
        print(f"{what}: {', '.join(names)}", file=sys.stderr, flush=True)
        return result_of("-m", "benchmarks.measure", what, products, *names)

    calls = measure("calls", "floor", "warm copy", "rankcast")
    for name in PEERS:
        calls |= measure("calls", name)
    starts = [
        {name: result_of("-c", code, tempfile.mkdtemp(dir=scratch)) for name, code in _STARTS.items()} for _ in range(5)
    ]
    return {
        "calls": calls,
        "start": {name: statistics.median(start[name] for start in starts) for name in _STARTS},
        "outside": measure("outside", "rankcast"),
        "stopped": measure("stopped", "rankcast"),
        "loop": {name: measure("loop", name) for name in ("rankcast", *PEERS)},
        "delivery": {name: measure("delivery", name) for name in ("rankcast", "SummaryWriter")},
        "idle": measure("idle", "rankcast"),
        "scaling": result_of("-m", "benchmarks.scaling"),
        "rows": [row for name in report.ROW_MODULES for row in result_of("-m", f"benchmarks.{name}", "--json")],
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="where the chart and raw results go")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as scratch:
        keep_peers_offline(scratch)
        results = run_all(scratch)
    (out / "results.json").write_text(json.dumps(results, indent=1))
    for table in (report.call_table, report.loop_table, report.target_table):
        print(table(results), end="\n\n")
    report.chart(results, out / "calls.png")
    cuda.main()
    print(f"The chart is {out / 'calls.png'}.")


if __name__ == "__main__":
    main()
