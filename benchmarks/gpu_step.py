"""How much 20 scalars a step slow a launch-bound training step on a GPU. It exits with 1 if that is past the target."""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch

import rankcast

TARGET = 0.01
NOTHING, NOT_WAITING = "no logging", "rankcast, RANKCAST_CUDA_ASYNC=1"
KEYS = [f"train/value_{index}" for index in range(20)]


def training(layers):
    """A step of many tiny kernels, so that the GPU waits for Python. It returns its scalars, still on the GPU."""
    weights = [(torch.randn(64, 64) / 8).cuda().requires_grad_() for _ in range(layers)]
    batch = torch.randn(32, 64).cuda()

    def step():
        hidden = batch
        for weight in weights:
            hidden = hidden + (hidden @ weight).tanh()
        loss = hidden.square().mean()
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.sub_(gradient, alpha=1e-6)
        return dict(zip(KEYS, [loss.detach(), *(it.norm() for it in gradients[: len(KEYS) - 1])], strict=True))

    return step


def loggers(folder, stack):
    import wandb
    from torch.utils.tensorboard import SummaryWriter

    found = {NOTHING: lambda values, step: None}
    for name, flag in ((NOT_WAITING, "1"), ("rankcast, waiting", "0")):
        with mock.patch.dict(os.environ, RANKCAST_CUDA_ASYNC=flag):
            run = stack.enter_context(rankcast.init(folder / flag, sinks=["tensorboard"], strict=True))
        found[name] = run.scalars
    writer = stack.enter_context(SummaryWriter(folder / "writer"))
    found["SummaryWriter"] = lambda values, step: [writer.add_scalar(k, it.item(), step) for k, it in values.items()]
    offline = stack.enter_context(wandb.init(dir=folder, mode="offline", settings={"silent": True}))
    found["wandb offline"] = lambda values, step: offline.log({k: it.item() for k, it in values.items()})
    stack.callback(torch.cuda.synchronize)
    return found


def measure(folder, rounds=40, steps=20, layers=150):
    """By logger, the seconds of a step in each round. Loggers take turns, since the machine drifts."""
    train = training(layers)
    with contextlib.ExitStack() as stack:
        calls = loggers(folder, stack)
        seconds = {name: [] for name in calls}
        for turn in range(rounds + 1):
            for name, log in calls.items():
                began = time.perf_counter()
                for step in range(turn * steps, (turn + 1) * steps):
                    log(train(), step)
                torch.cuda.synchronize()
                seconds[name].append((time.perf_counter() - began) / steps)
    for flag in "01":
        assert len(rankcast.read(folder / flag).scalars(KEYS[-1])) == (rounds + 1) * steps
    return {name: times[1:] for name, times in seconds.items()}  # the first round warms up


def report(seconds):
    """Returns whether the target is met."""
    slowdowns = {}
    for name, times in seconds.items():
        ratios = [took / alone - 1 for took, alone in zip(times, seconds[NOTHING], strict=True)]
        low, slowdowns[name], high = statistics.quantiles(ratios, n=4)
        step = f"{statistics.median(times) * 1e3:.2f} ms a step"
        print(f"{name:32} {step}, {slowdowns[name]:+.1%} (quartiles {low:+.1%} to {high:+.1%})")
    is_met = slowdowns[NOT_WAITING] <= TARGET
    print(f"The target of {TARGET:.0%} is {'met' if is_met else 'missed'}.")
    return is_met


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not report(measure(Path(scratch))))
