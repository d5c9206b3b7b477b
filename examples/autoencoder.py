"""Train a small denoising autoencoder with DistributedDataParallel, and log it.

    torchrun --standalone --nproc-per-node 2 examples/autoencoder.py [RUN_DIR] [--steps N] [--variants]

With --variants, three more runs go beside the first, to compare in `rankcast view`. One of them has a fault to find.

The data are patches of the photographs in scikit-image's wheel; `pictures.py` has their credits.
"""

import argparse
import contextlib
from pathlib import Path

import torch
import torch.distributed as dist
from skimage import data
from torch import nn

import rankcast

PATCH = 48
VARIANTS = {
    "low-lr": {"lr": 5e-4},
    "narrow": {"width": 6},
    "stretched": {"stretch_contrast": True},
}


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


def stretch_contrast(batch):
    low, high = batch.amin((1, 2, 3), keepdim=True), batch.amax((1, 2, 3), keepdim=True)
    return (batch - low) / (high - low)


def psnr(output, clean):
    return -10 * (output - clean).square().mean((1, 2, 3)).log10()


def train(run, photos, config):
    generator = torch.Generator().manual_seed(run.rank)
    shown = patches(photos, 4, generator)
    shown_noisy = spoil(shown, generator)

    torch.manual_seed(0)
    width, steps = config["width"], config["steps"]
    encoder = nn.Sequential(nn.Conv2d(3, width, 4, 2, 1), nn.GELU(), nn.Conv2d(width, width, 3, 1, 1), nn.GELU())
    decoder = nn.Sequential(nn.ConvTranspose2d(width, 3, 4, 2, 1), nn.Sigmoid())
    model = nn.Sequential(encoder, decoder)
    parallel = nn.parallel.DistributedDataParallel(model)
    optimiser = torch.optim.Adam(model.parameters(), config["lr"])
    pictures = rankcast.Schedule(50, ramp=True)

    run.watch(model, every=10)
    run.define_metric("val/psnr", summary="max")
    run.text("about", f"A denoising autoencoder on {run.world_size} ranks. Each grid has four patches from each.", 0)
    run.images("clean", shown, 0, ranks="all", nrow=4, scale=2)
    run.images("noisy", shown_noisy, 0, ranks="all", nrow=4, scale=2)
    for step in range(1, steps + 1):
        clean = patches(photos, config["batch_size"], generator)
        if config["stretch_contrast"]:
            if (run.rank, step) == (run.world_size - 1, steps * 3 // 5):
                clean[5] = 0  # a file that could not be read
            clean = stretch_contrast(clean)
        run.keep("batch", clean, step)
        loss = nn.functional.mse_loss(parallel(spoil(clean, generator)), clean)
        optimiser.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()

        run.scalars({"loss": loss, "psnr": -10 * loss.log10(), "grad_norm": norm}, step, prefix="train")
        if not norm.isfinite():  # The ranks share their gradients, so all of them stop here.
            raise FloatingPointError("the gradients are not finite")
        if step % 10 == 0:
            with torch.no_grad():
                run.scalar("val/psnr", psnr(model(shown_noisy), shown).mean(), step)
        if pictures.due(step):
            with torch.no_grad():
                output = model(shown_noisy)
            run.images("denoised", output, step, ranks="all", nrow=4, scale=2)
            run.table(
                "patches", {"noisy": shown_noisy, "denoised": output, "psnr": psnr(output, shown)}, step, ranks="all"
            )
            run.histogram("encoder/weights", encoder[0].weight, step)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", nargs="?", default="runs/demo", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--variants", action="store_true")
    args = parser.parse_args()
    config = {"steps": args.steps, "batch_size": 16, "lr": 3e-3, "width": 24, "stretch_contrast": False}

    dist.init_process_group("gloo")
    photos = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    photos = [nn.functional.avg_pool2d(torch.tensor(photo).permute(2, 0, 1) / 255, 3) for photo in photos]

    options = {"group": "autoencoder", "resume_step": 0}
    run = rankcast.init(args.run_dir, sinks=["tensorboard", "wandb"], config=config, tags=["baseline"], **options)
    train(run, photos, config)
    stats = run.close()

    for name, changes in VARIANTS.items() if args.variants else ():
        other = rankcast.init(f"{args.run_dir}-{name}", sinks=["files"], config=config | changes, **options)
        with contextlib.suppress(FloatingPointError), other:
            train(other, photos, config | changes)

    dist.barrier()
    if run.rank == 0:
        print(f"Rank 0 logged {stats.accepted} records; {stats.dropped} dropped, {stats.pending} pending. Open:")
        print(f"  the gallery    {(run.dir / 'index.html').as_uri()}")
        print(f"  TensorBoard    tensorboard --logdir {args.run_dir}")
        print(f"  W&B            wandb sync {args.run_dir}/wandb/offline-run-*   (if it logged offline)")
        if args.variants:
            print("Three variants are beside it, and one went wrong. Which rank did it, and with what batch?")
            print(f"  in a browser   rankcast view {args.run_dir.parent}")
            print(f"  in a terminal  rankcast compare {args.run_dir.parent} --by val/psnr --descending")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
