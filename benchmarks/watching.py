"""What `watch` costs a small transformer at its default. A watched model and a plain one take turns."""

import statistics
import tempfile
import time

import torch
from torch import nn

import rankcast
from benchmarks import machine, report

_ROUNDS = 1000


def _trainer(run):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(128, 4, 256, dropout=0.0, batch_first=True)
    model, batch = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False), torch.randn(4, 32, 128)
    optimizer = torch.optim.AdamW(model.parameters())

    def train(step):
        began = time.perf_counter()
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        run.scalar("loss", loss, step)
        return time.perf_counter() - began

    return model, train


def rows():
    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as folder:
        runs = [machine.start(lambda name=name: rankcast.init(f"{folder}/{name}", strict=True)) for name in "ab"]
        (_, plain), (model, watched) = map(_trainer, runs)
        runs[1].watch(model)
        times = [
            (plain(step), watched(step)) if step % 2 else (watched(step), plain(step))[::-1] for step in range(_ROUNDS)
        ]
        for run in runs:
            run.close()
        assert len(rankcast.read(runs[1].dir).scalars("weights/layers.0.linear1.weight")) == _ROUNDS // 100
    usual = statistics.median(ours - theirs for theirs, ours in times)
    reporting = statistics.median(ours - theirs for theirs, ours in times[99::100])
    step = statistics.median(theirs for theirs, _ in times)
    label = f"watch, on a transformer with steps of {step * 1e3:.0f} ms (a report takes {reporting * 1e3:.1f} ms)"
    yield f"{label}: slower by, %", 100 * (0.99 * usual + 0.01 * reporting) / step, "≤", 1


if __name__ == "__main__":
    report.main(rows)
