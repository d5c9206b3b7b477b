"""CPU in all processes for a histogram of 65,536 floats, 50 a step, into files, TensorBoard and the page."""

import statistics
import tempfile
from pathlib import Path

import torch
from torch.utils.tensorboard import SummaryWriter

import rankcast
from benchmarks import machine, report
from benchmarks.loggers import count_event_files
from benchmarks.work import Work

_LAYERS, _STEPS, _ROUNDS = 50, 5, 5


def rows():
    work = Work()
    work.products = work.calibrate()
    weights = {f"layer_{index}/weight": torch.nn.Linear(256, 256).weight for index in range(_LAYERS)}
    for weight in weights.values():
        torch.nn.init.normal_(weight, std=0.02)

    def cost(log, flush, steps):
        before, training = machine.total_cpu_seconds(), 0.0
        for step in steps:
            training += machine.thread_seconds(work.train)
            for key, weight in weights.items():
                log(key, weight, step)
        flush()
        return (machine.total_cpu_seconds() - before - training) / len(steps) / _LAYERS

    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as name:
        folders = Path(name, "ours"), Path(name, "theirs")
        run = machine.start(lambda: rankcast.init(folders[0], sinks=["tensorboard"], strict=True))
        with run, SummaryWriter(folders[1]) as writer:
            loggers = (run.histogram, run.flush), (writer.add_histogram, writer.flush)
            blocks = [range(start, start + _STEPS) for start in range(0, (1 + _ROUNDS) * _STEPS, _STEPS)]
            costs = [[cost(*logger, steps) for logger in loggers] for steps in blocks][1:]  # the first starts processes
        history, steps = rankcast.read(folders[0]), blocks[-1].stop
        for key, weight in weights.items():
            assert [sum(it.counts) for it in history.histograms(key)] == [weight.numel()] * steps, key
        for folder in folders:
            assert count_event_files(folder) == dict.fromkeys(weights, steps), f"{folder.name} lost records"
    ours = report.figure(statistics.median(ours for ours, _ in costs) * 1e3)
    ratio = statistics.median(theirs / ours for ours, theirs in costs)
    yield f"CPU for a histogram of 65,536 floats, 50 a step ({ours} ms): SummaryWriter's over it", ratio, "≥", 1.5


if __name__ == "__main__":
    report.main(rows)
