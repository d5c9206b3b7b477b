"""Train a small denoising autoencoder with DistributedDataParallel, and log it.

    torchrun --standalone --nproc-per-node 2 examples/autoencoder.py [RUN_DIR] [--steps N]

The data are patches of the photographs in scikit-image's wheel; `pictures.py` has their credits.
"""

import argparse

import torch
import torch.distributed as dist
from skimage import data
from torch import nn

import rankcast

PATCH = 48


def patches(photos, count, generator):
    """count,3,PATCH,PATCH in 0 to 1."""

    def pick(limit):
        return int(torch.randint(limit, (), generator=generator))

    crops = []
    for _ in range(count):
        photo = photos[pick(len(photos))]
        top, left = pick(photo.shape[1] - PATCH), pick(photo.shape[2] - PATCH)
        crops.append(photo[:, top : top + PATCH, left : left + PATCH])
    return torch.stack(crops)


def spoil(batch, generator):
    return (batch + 0.15 * torch.randn(batch.shape, generator=generator)).clamp(0, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", nargs="?", default="runs/demo")
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    config = {"steps": args.steps, "batch_size": 16, "lr": 3e-3}

    dist.init_process_group("gloo")
    run = rankcast.init(args.run_dir, sinks=["tensorboard", "wandb"], config=config, resume_step=0)

    photos = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    photos = [nn.functional.avg_pool2d(torch.tensor(photo).permute(2, 0, 1) / 255, 3) for photo in photos]
    generator = torch.Generator().manual_seed(run.rank)
    shown = patches(photos, 4, generator)
    shown_noisy = spoil(shown, generator)

    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Conv2d(3, 24, 4, 2, 1), nn.GELU(), nn.Conv2d(24, 24, 3, 1, 1), nn.GELU())
    decoder = nn.Sequential(nn.ConvTranspose2d(24, 3, 4, 2, 1), nn.Sigmoid())
    model = nn.Sequential(encoder, decoder)
    parallel = nn.parallel.DistributedDataParallel(model)
    optimiser = torch.optim.Adam(model.parameters(), config["lr"])
    pictures = rankcast.Schedule(100, ramp=True)

    run.text("about", f"A denoising autoencoder on {run.world_size} ranks. Each grid has four patches from each.", 0)
    run.images("clean", shown, 0, ranks="all", scale=2)
    run.images("noisy", shown_noisy, 0, ranks="all", scale=2)
    for step in range(1, args.steps + 1):
        clean = patches(photos, config["batch_size"], generator)
        loss = nn.functional.mse_loss(parallel(spoil(clean, generator)), clean)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

        run.scalars({"loss": loss, "psnr": -10 * loss.log10()}, step, prefix="train")
        if pictures.due(step):
            with torch.no_grad():
                run.images("denoised", model(shown_noisy), step, ranks="all", scale=2)
            run.histogram("encoder/weights", encoder[0].weight, step)

    stats = run.close()
    dist.barrier()
    if run.rank == 0:
        print(f"Rank 0 logged {stats.accepted} records; {stats.dropped} dropped, {stats.pending} pending. Open:")
        print(f"  the gallery    {(run.dir / 'index.html').as_uri()}")
        print(f"  TensorBoard    tensorboard --logdir {args.run_dir}")
        print(f"  W&B            wandb sync {args.run_dir}/wandb/offline-run-*   (if it logged offline)")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
