"""Kill a job's daemon, exporters, render workers and ranks at random, then check every accepted record."""

import argparse
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.audit import audit
from tests.chaos.job import Job


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="chooses victims and pauses")
    parser.add_argument("--remote", action="store_true", help="use a shared daemon that cannot see the rings")
    args = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="chaos-")).resolve()
    for name in [name for name in os.environ if name.startswith("RANKCAST_")]:
        del os.environ[name]
    os.environ.update(RANKCAST_SPOOL=str(folder / "spool"), RANKCAST_HOST="127.0.0.1", OMP_NUM_THREADS="1")
    print(f"seed {args.seed}, in {folder}, which is kept if the check fails", flush=True)
    began, rng = time.monotonic(), random.Random(args.seed)
    with Job(folder, remote=args.remote) as job:
        job.start_evaluator()
        for target in sorted({*range(50, args.kills, 50), args.kills // 2, args.kills}):
            job.rampage(rng, target)
            if target == args.kills // 2:  # so that the daemon also comes and goes with the launches
                job.stop_evaluator()
            print(f"{time.monotonic() - began:4.0f} s  kills: {dict(job.kills)}", flush=True)
        job.finish()
    try:
        figures = audit(job)
    except AssertionError as error:
        sys.exit(f"FAILED: {error}")
    print(
        f"{job.kills.total()} kills in {time.monotonic() - began:.0f} s over {figures['launches']} launches: "
        f"{figures['records']} records in {figures['points']} points match the run folder and TensorBoard "
        f"(calls cut off by a kill: {figures['in_doubt']})"
    )
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
