"""One rank of the chaos job. It logs until its input ends, then closes."""

import json
import select
import sys
import time
from pathlib import Path

import rankcast
from tests.chaos import plan


def main(run_dir, journals, launch, rank, first_step, resume_step):
    run = rankcast.init(
        run_dir, rank=rank, world_size=plan.RANKS, resume_step=resume_step, buffer_bytes=4096, strict=True
    )
    journal = plan.Journal(journals[rank])
    while not all(Path(path).exists() for path in journals):  # as a job's first collective would
        time.sleep(0.01)
    for key, step in plan.calls(first_step):
        if key == "loss":
            if step > first_step and select.select([sys.stdin], [], [], 0.03)[0]:
                break
            value = plan.number(launch, rank, step)
            journal.record(run.scalars, {key: value, "minus": -value}, step)
        elif key == "tokens":
            journal.record(run.scalar, key, plan.number(launch, rank, step), step * plan.TOKENS)
        elif key == "tiles":
            batch = plan.tile(launch, rank, step)[None]
            journal.record(run.images, key, batch, step, ranks="all", layout="NHWC", nrow=4, padding=0, scale=1)
        else:
            journal.record(run.text, key, plan.note(launch, rank, step), step, ranks="all")
    run.close(timeout=150)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
