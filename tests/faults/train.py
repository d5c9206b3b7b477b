"""An ordinary training script, in which sleeps stand for the GPU. It tells rankcast nothing but its figures."""

import datetime
import json
import math
import random
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

import rankcast
from tests.faults import notes
from tests.faults.inject import Injector
from tests.faults.job import Job

WIDTH = 8
job = Job(**json.loads(sys.argv[1]))
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=job.collective_timeout))
rank = dist.get_rank()
injector, jitter = Injector(job, rank), random.Random(job.seed + rank)


def share(part):
    """The seconds for this part of a step. No two steps take equally long."""
    return job.step_seconds * part * jitter.uniform(0.9, 1.1)


class Batches(Dataset):
    def __len__(self):
        return job.steps

    def __getitem__(self, step):
        source = 0 if job.wrap == "pipeline" else rank
        generator = torch.Generator().manual_seed(job.seed + step * job.world_size + source)
        x = torch.randn(job.batch_size, WIDTH, generator=generator)
        y = x[:, :4].sum(1, keepdim=True) / 2 + 0.3 * torch.randn(job.batch_size, 1, generator=generator)
        if "uneven data" in job.habits:
            y *= 1 + rank / 2
        time.sleep(injector.at("loader", step, (x, y)) + (0 if job.loader_workers else share(0.2)))
        return x, y


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(WIDTH, 16), nn.BatchNorm1d(16) if job.batch_norm else nn.Identity())
        self.head = nn.Linear(16, 1)

    def forward(self, x, step):
        hidden = self.body(x).relu()
        time.sleep(injector.at("forward", step) + share(0.3))
        if hidden.requires_grad:
            hidden.register_hook(lambda _: time.sleep(injector.at("backward", step) + share(0.4)))
        return self.head(hidden)


def open_log():
    if job.writer:
        from rankcast.tensorboard import SummaryWriter

        writer = SummaryWriter(job.name)
        return writer.add_scalar, writer.close
    run = rankcast.init(job.name, **{"stall_timeout": job.stall_timeout} if job.stall_timeout else {})
    return run.scalar, run.close


def wrapped(model):
    if job.wrap == "fully_shard":
        from torch.distributed.fsdp import fully_shard

        return fully_shard(model, mesh=dist.init_device_mesh("cpu", (job.world_size,)))
    return nn.parallel.DistributedDataParallel(model) if job.wrap == "ddp" else model


def learning_rate(step):
    if "warm-up" in job.habits:
        return 0.02 * min((step + 1) / 200, 1) ** 2
    if "restarts" in job.habits:
        return 0.01 * (1 + math.cos(math.pi * (step % 150) / 150))
    return 0.01


@torch.no_grad()
def evaluate(model, step):
    losses = []
    for index in range(round(job.pause / job.step_seconds * 2)):
        x, y = Batches()[job.steps + index]
        losses.append(nn.functional.mse_loss(model(x, step), y))
    log("val/loss", torch.stack(losses).mean(), step)


def interrupt(model, step):
    """What a job does between steps, now and then."""
    is_due = step % 100 == 99 if job.pause < 10 else step == 99
    if is_due and "evaluation" in job.habits:
        evaluate(model, step)
    if is_due and rank == 0 and "evaluation on rank 0" in job.habits:
        evaluate(model, step)
    if is_due and rank == 0 and "checkpoint" in job.habits:
        torch.save(model.state_dict(), "checkpoint.pt")
        time.sleep(job.pause)
    if "barrier" in job.habits and not injector.skips_barrier:
        dist.barrier()


def overflows(step):
    return ("overflow" in job.habits and step == 120) or ("first overflow" in job.habits and step == 0)


def train():
    bare = Model()
    model = wrapped(bare)
    optimiser = torch.optim.SGD(model.parameters())
    for step, (x, y) in enumerate(DataLoader(Batches(), batch_size=None, num_workers=job.loader_workers)):
        if step == 0 and "compilation" in job.habits:
            time.sleep(job.pause * jitter.uniform(0.85, 1))
        optimiser.param_groups[0]["lr"] = learning_rate(step)
        optimiser.zero_grad()
        loss = nn.functional.mse_loss(model(x, step), y)
        (loss * math.inf if overflows(step) else loss).backward()
        figures = {"train/loss": loss.detach()}
        if job.logs_norm:
            norm = nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            figures["train/grad_norm"] = norm.full_tensor() if job.wrap == "fully_shard" else norm
            figures["lr"] = learning_rate(step)
        if "counter" in job.habits:
            figures |= {"tokens": step * 4096, "epoch": step // 150, "loss_scale": 2.0 ** (10 + step // 100)}
        if not overflows(step):
            optimiser.step()
        if step % job.log_every == 0 and (rank == 0 or "only rank 0 logs" not in job.habits):
            for key, value in figures.items():
                log(key, value, step)
        time.sleep(injector.at("update", step) + share(0.1))
        interrupt(bare, step)


def embed(x):
    time.sleep(share(0.4))
    return x


def attend(x):
    time.sleep(share(0.1))
    time.sleep(share(0.3))
    return x


def train_stage():
    """This rank's stage of a pipeline. The last one has the loss."""
    is_first, is_last = rank == 0, rank == job.world_size - 1
    layer = nn.Linear(WIDTH, 1 if is_last else WIDTH)
    optimiser = torch.optim.SGD(layer.parameters(), lr=0.01)
    for step, (x, y) in enumerate(DataLoader(Batches(), batch_size=None)):
        optimiser.zero_grad()
        if not is_first:
            dist.recv(x, rank - 1)
        output = layer((embed if is_first else attend)(x.requires_grad_()))
        if is_last:
            loss = nn.functional.mse_loss(output, y)
            loss.backward()
            log("train/loss", loss.detach(), step)
        else:
            dist.send(output.detach(), rank + 1)
            dist.recv(gradient := torch.empty_like(output), rank + 1)
            output.backward(gradient)
        if not is_first:
            dist.send(x.grad, rank - 1)
        optimiser.step()
        if job.logs_norm:
            log("train/grad_norm", layer.weight.grad.norm(), step)


torch.manual_seed(job.seed)
log, close = open_log()
notes.write(f"started-{rank}")
train_stage() if job.wrap == "pipeline" else train()
close()
dist.barrier()
dist.destroy_process_group()
