"""What diagnosis, system figures and `keep` cost a job of several ranks, in training and at rest.

Their threads run between log calls too. So each block of steps has a run of its own, and is compared with having none.
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import rankcast
from benchmarks import machine, report
from benchmarks.work import Work

_ROUNDS, _STEPS, _IDLE_RANKS, _IDLE_SECONDS = 5, 150, 4, 20
_OTHER_RANK = """
import sys, rankcast
with rankcast.init(sys.argv[1], rank=int(sys.argv[2]), world_size=int(sys.argv[3]), diagnose={0}, system={0}):
    print(flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def job(folder, world_size, *, is_on):
    """Rank 0 is this process. The others only call `init`, and are on the daemon's core."""

    def start():
        commands = [
            [sys.executable, "-c", _OTHER_RANK.format(is_on), folder, str(rank), str(world_size)]
            for rank in range(1, world_size)
        ]
        others = [
            stack.enter_context(subprocess.Popen(it, stdin=subprocess.PIPE, stdout=subprocess.PIPE)) for it in commands
        ]
        assert all(other.stdout.readline() for other in others)
        return rankcast.init(folder, rank=0, world_size=world_size, diagnose=is_on, system=is_on, strict=True)

    with contextlib.ExitStack() as stack:
        run = stack.enter_context(machine.start(start))
        run.scalar("first", 0.0, 0, ranks=0)
        run.flush()
        time.sleep(1)
        yield run
    assert not rankcast.read(folder).alerts


def _time_between_steps(work, log):
    began, training = time.perf_counter(), 0.0
    for step in range(_STEPS):
        training += machine.thread_seconds(work.train)
        log(step)
    return (time.perf_counter() - began) / training


def _loop(work, folder):
    values, batch, found = work.value("scalars") | {"train/loss": 1.0}, torch.rand(32, 512), {False: [], True: []}
    for number in range(_ROUNDS):
        for is_on, times in found.items():
            machine.pin(machine.TRAINING)
            plain = _time_between_steps(work, lambda _: None)
            with job(path := folder / f"loop-{number}-{is_on}", 2, is_on=is_on) as run:

                def log(step, run=run, is_on=is_on):
                    assert (not is_on or run.keep("batch", batch, step)) and run.scalars(values, step, ranks=0)

                times.append(_time_between_steps(work, log) - plain)
            assert len(rankcast.read(path).scalars("train/loss")) == _STEPS
    without, whole = (100 * statistics.median(times) for times in found.values())
    label = "a 20 ms step with 21 scalars, stack samples, system figures and a kept batch of 64 KiB"
    yield f"{label} ({without:.2f} with only the scalars): slower by, %", whole, "≤", 1.5


def _keep(work, folder):
    batch, ratios = work.value("images"), []
    target = [torch.empty_like(batch) for _ in range(2)]
    with job(folder / "keep", 1, is_on=True) as run:
        for step in range(60):
            work.train()
            ours = machine.thread_seconds(lambda step=step: run.keep("batch", batch, step))
            work.train()
            ratios.append(ours / machine.thread_seconds(lambda step=step: target[step % 2].copy_(batch)))
    yield "keep, 16×3×256×256: over a plain copy", statistics.median(ratios), "≤", 1.15


def _idle(folder):
    with job(folder / "idle", _IDLE_RANKS, is_on=True):
        time.sleep(6)
        before = machine.total_cpu_seconds()
        time.sleep(_IDLE_SECONDS)
        share = (machine.total_cpu_seconds() - before) / _IDLE_SECONDS
    yield f"an idle job of {_IDLE_RANKS} ranks, with its daemon: % of a core", 100 * share, "≤", 1


def rows():
    work = Work()
    work.products = work.calibrate()
    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as name:
        yield from _loop(work, Path(name))
        yield from _keep(work, Path(name))
        yield from _idle(Path(name))


if __name__ == "__main__":
    report.main(rows)
