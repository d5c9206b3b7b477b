"""Scalars in bulk: the call as the manual teaches it, and the CPU of every process for each value delivered."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgpack
import torch

import rankcast
from benchmarks import machine, report
from tests.support.tensorboard import Reader

WIDE = [f"layers/{index // 10}/metric_{index % 10}" for index in range(500)]
STEPS = {"rankcast": 600, "SummaryWriter": 30}
OPTIONS = {"prefix": {"prefix": "train"}, "weight": {"weight": 32}, "reduce": {"reduce": "max"}}


def call(folder):
    """For each option, its median call over that of `.item()` and msgpack by hand. Each call has fresh tensors.

    With `prefix` they are views of one tensor, which need another check than results with memory of their own.
    """
    weights, pack = torch.rand(20, requires_grad=True), msgpack.Packer().pack
    names, ratios = [f"metric_{index}" for index in range(20)], {}
    with machine.start(lambda: rankcast.init(folder, strict=True)) as run:
        run.flush()
        for number, (name, options) in enumerate(OPTIONS.items()):
            ours, by_hand = [], []
            for step in range(1000 * number, 1000 * number + 1000):
                tensors = (weights * step).unbind() if name == "prefix" else [weight * step for weight in weights]
                metrics = dict(zip(names, tensors, strict=True))
                for times in (ours, by_hand) if step % 2 else (by_hand, ours):
                    began = time.perf_counter()
                    if times is ours:
                        run.scalars(metrics, step, **options)
                    else:
                        pack((step, {key: value.item() for key, value in metrics.items()}))
                    times.append(time.perf_counter() - began)
            ratios[name] = statistics.median(ours), statistics.median(ours) / statistics.median(by_hand)
    assert len(rankcast.read(folder).curve("metric_19").steps) == 2000
    return ratios


def rank(name, folder, number, world_size):
    """One rank of `delivery`. It logs a step, waits to be told, and logs the rest."""
    rows = [dict(zip(WIDE, values, strict=True)) for values in torch.rand(STEPS[name] + 1, len(WIDE)).tolist()]
    if name == "rankcast":
        logger = rankcast.init(folder, rank=int(number), world_size=int(world_size), strict=True)
        log = logger.scalars
    else:
        from torch.utils.tensorboard import SummaryWriter

        logger = SummaryWriter(Path(folder, number))
        log = lambda row, step: [logger.add_scalar(key, value, step) for key, value in row.items()]  # noqa: E731
    for steps in (range(1), range(1, len(rows))):
        for step in steps:
            log(rows[step], step)
        logger.flush()
        print(flush=True)
        sys.stdin.readline()
    logger.close()


def delivery(folder, name, world_size):
    """CPU seconds of all processes for each value, from the second step until everything is in every sink."""
    command = [sys.executable, "-m", "benchmarks.scalars", name, str(folder)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    ranks = machine.start(
        lambda: [subprocess.Popen([*command, str(n), str(world_size)], **pipes) for n in range(world_size)]
    )
    used = []
    for _ in range(2):
        assert all(process.stdout.readline() for process in ranks)
        used.append(sum(map(machine.cpu_seconds, machine.descendants())))
        for process in ranks:
            process.stdin.write("\n")
    assert not any(process.wait() for process in ranks)
    if name == "rankcast":
        assert rankcast.read(folder).by_rank(WIDE[-1]).values.count() == (STEPS[name] + 1) * world_size
    assert len(Reader(folder if name == "rankcast" else folder / "0").scalars(WIDE[-1])) == STEPS[name] + 1
    return (used[1] - used[0]) / (STEPS[name] * len(WIDE) * world_size)


def measure():
    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as scratch:
        results = {"call": call(Path(scratch, "call"))}
        for size in (1, 4):
            results[str(size)] = {name: delivery(Path(scratch, f"{name}-{size}"), name, size) for name in STEPS}
    return results


def rows():
    results = measure()
    for name, (seconds, ratio) in results["call"].items():
        yield (
            f"20 tensors that need grad, with `{name}` ({seconds * 1e6:.1f} µs): over `.item()` and msgpack",
            ratio,
            "≤",
            2,
        )
    for size, target in (("1", 8), ("4", 25)):
        ours, theirs = results[size]["rankcast"], results[size]["SummaryWriter"]
        yield (
            f"500 keys on {size} rank(s), CPU a value ({ours * 1e6:.2f} µs): SummaryWriter's over ours",
            theirs / ours,
            "≥",
            target,
        )


if __name__ == "__main__":
    if sys.argv[2:]:
        rank(*sys.argv[1:])
    else:
        report.main(rows)
