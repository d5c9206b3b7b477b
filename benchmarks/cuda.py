"""How long a call on a CUDA tensor holds the caller while the GPU is busy, with and without RANKCAST_CUDA_ASYNC."""

import os
import statistics
import tempfile
import time

import torch

import rankcast


def median_call(log):
    matrix, times = torch.rand(8192, 8192, device="cuda"), []
    for step in range(50):
        torch.cuda.synchronize()
        matrix @ matrix
        began = time.perf_counter()
        assert log(step)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main():
    if not torch.cuda.is_available():
        print("CUDA: skipped, as there is no GPU.")
        return
    loss, batch = torch.rand((), device="cuda"), torch.rand(16, 3, 256, 256, device="cuda")
    for staged in "01":
        os.environ["RANKCAST_CUDA_ASYNC"] = staged
        with tempfile.TemporaryDirectory() as folder:
            run = rankcast.init(folder, sinks=["files"], strict=True)
            scalar = median_call(lambda step, run=run: run.scalar("loss", loss, step))
            images = median_call(lambda step, run=run: run.images("images", batch, step))
            stats = run.close()
            assert (stats.accepted, stats.pending, stats.dropped) == (100, 0, 0)
        print(f"CUDA, RANKCAST_CUDA_ASYNC={staged}: scalar {scalar * 1e3:.3f} ms, images {images * 1e3:.3f} ms")


if __name__ == "__main__":
    main()
