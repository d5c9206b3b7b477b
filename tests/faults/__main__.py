"""Inject faults into torchrun jobs, run healthy jobs beside them, and score rankcast's verdicts."""

import argparse
import dataclasses
import json
import os
import random
import re
import shutil
import sys
import time

from tests.faults import catalogue, score
from tests.faults.launcher import ROOT
from tests.faults.trial import run_all

OUTPUT = ROOT / "build/faults"


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="chooses ranks, steps and sizes")
    parser.add_argument("--only", metavar="PATTERN", default="", help="a regular expression, searched in jobs' names")
    parser.add_argument("--jobs", metavar="N", type=int, default=6, help="how many run side by side")
    parser.add_argument("--cold", action="store_true", help="start every process as a new interpreter, which is slow")
    parser.add_argument("--list", action="store_true", help="show the jobs, and run none")
    args = parser.parse_args()
    jobs = [job for job in catalogue.draw(args.seed) if re.search(args.only, job.name)]
    if not jobs:
        parser.error(f"no job's name matches {args.only!r}; see --list")
    return args, [dataclasses.replace(job, cold=job.cold or args.cold) for job in jobs]


def describe(job):
    given = [field.name for field in dataclasses.fields(job)[2:] if getattr(job, field.name) != field.default]
    return f"{job.name:34} {' '.join(f'{name}={getattr(job, name)}' for name in given)}"


def in_order(jobs, seed):
    """Mixed, so that start-ups are spread out. The cold and the longest ones do not come last."""
    rng = random.Random(seed)

    def place(job):
        is_long = job.target == "tenth" or job.pause > 60 or (not job.fault and job.steps * job.step_seconds > 60)
        return -1 if job.cold else rng.uniform(0, 0.7 if is_long else 1)

    return sorted(jobs, key=place)


def main():
    args, jobs = parse()
    if args.list:
        print("\n".join(map(describe, jobs)))
        return
    for name in [name for name in os.environ if name.startswith("RANKCAST_")]:
        del os.environ[name]
    for job in jobs:
        shutil.rmtree(OUTPUT / job.name, ignore_errors=True)
    OUTPUT.mkdir(parents=True, exist_ok=True)
    print(f"seed {args.seed}, {len(jobs)} jobs. Those that fail are kept in {OUTPUT}", flush=True)
    began, results = time.monotonic(), {}
    for result in run_all(in_order(jobs, args.seed), args.jobs, OUTPUT):
        results[result.name] = result
        print(f"{time.monotonic() - began:4.0f} s  {result}", flush=True)

    rows = score.table(list(results.values()))
    print(f"\nSeed {args.seed}", *(result for result in results.values() if not result.passed), "", sep="\n")
    for measure, figure, target, is_met in rows:
        print(f"{measure:34} {figure:38} target {target:6} {'met' if is_met else 'MISSED'}")
    each = [dataclasses.asdict(results[job.name]) | {"job": dataclasses.asdict(job)} for job in jobs]
    report = {"seed": args.seed, "seconds": time.monotonic() - began, "table": rows, "jobs": each}
    (OUTPUT / "results.json").write_text(json.dumps(report, indent=1))
    sys.exit(not all(is_met for *_, is_met in rows))


if __name__ == "__main__":
    main()
