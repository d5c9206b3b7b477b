"""A small data-parallel job. Its logging is the same under every launcher, and with none.

python train.py runs/example
torchrun --nproc-per-node=2 train.py runs/example
"""

import argparse
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import rankcast


def discs(seed):
    """Eight coloured discs of 32×32, with noise and without."""
    random = torch.Generator().manual_seed(seed)
    y, x = torch.meshgrid(torch.linspace(0, 1, 32), torch.linspace(0, 1, 32), indexing="ij")
    centre_y, centre_x = torch.rand(2, 8, 1, 1, 1, generator=random)
    clean = (torch.hypot(y - centre_y, x - centre_x) < 0.3) * torch.rand(8, 3, 1, 1, generator=random)
    return (clean + 0.2 * torch.randn(clean.shape, generator=random)).clamp(0, 1), clean


def train(run_dir, steps, checkpoint=None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 3, 3, padding=1), nn.Sigmoid())
    optimizer, first = torch.optim.Adam(model.parameters(), 0.01), 0
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first = saved["next_step"]
    wrapped = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model

    # After a restart, resume_step hides what the failed attempt logged past its checkpoint.
    with rankcast.init(run_dir, resume_step=first, config={"steps": steps}) as run:
        for step in range(first, steps):
            noisy, clean = discs(step * run.world_size + run.rank)
            output = wrapped(noisy)
            loss = nn.functional.mse_loss(output, clean)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

            run.scalar("train/loss", loss, step)  # the mean over ranks
            run.scalar("ranks/loss", loss, step, reduce="each")
            if step % 10 == 0:
                run.images("train/input", noisy, step, ranks="all", max_images=16)
                run.images("train/output", output, step, ranks="all", max_images=16)
            if checkpoint and run.rank == 0 and step % 10 == 9:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "next_step": step + 1}
                torch.save(state, draft := checkpoint.with_suffix(".draft"))
                draft.replace(checkpoint)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run_dir", nargs="?", default="runs/example")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--checkpoint", type=Path, help="a file that every rank can read, for restarts")
    args = parser.parse_args()

    # Python's own answer to SIGTERM is to die at once. This leaves the `with`, which waits for the sinks.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    # This part is for torch's process group. rankcast reads these launchers' variables by itself.
    for rank, size in [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ]:
        if size in os.environ:
            dist.init_process_group("gloo", rank=int(os.environ[rank]), world_size=int(os.environ[size]))
            break
    train(args.run_dir, args.steps, args.checkpoint)
    if dist.is_initialized():
        dist.destroy_process_group()
