"""What is logged: real photographs with fresh noise, and a training step to log between."""

import time

import torch
from skimage import data

KEYS = [f"train/metric_{index}" for index in range(20)]
STEP_SECONDS = 0.02
KINDS = ("scalar", "scalars", "images", "video", "histogram")


class Work:
    def __init__(self):
        torch.set_num_threads(1)
        self._chance = torch.Generator().manual_seed(0)
        photos = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
        photos = [torch.tensor(photo).permute(2, 0, 1) / 255 for photo in photos]
        self._grid = torch.stack([photo[:, :256, left : left + 256] for photo in photos for left in (0, 60, 120, 180)])
        self._clip = torch.stack([photos[0][:, 60:188, 140 + 4 * frame : 268 + 4 * frame] for frame in range(16)])
        self._matrix = torch.rand(384, 384)
        self.products = 1
        """Matrix products in a step. `calibrate` sets it, once for all loggers."""

    def value(self, kind):
        if kind == "scalar":
            return torch.rand((), generator=self._chance).item()
        if kind == "scalars":
            return dict(zip(KEYS, torch.rand(len(KEYS), generator=self._chance).tolist(), strict=True))
        if kind == "histogram":
            return torch.randn(1_000_000, generator=self._chance)
        clean = self._grid if kind == "images" else self._clip
        return (clean + 0.02 * torch.randn(clean.shape, generator=self._chance)).clamp_(0, 1)

    def train(self):
        for _ in range(self.products):
            torch.mm(self._matrix, self._matrix)

    def calibrate(self):
        times = []
        for _ in range(100):
            began = time.perf_counter()
            self.train()
            times.append((time.perf_counter() - began) / self.products)
        return max(round(STEP_SECONDS / sorted(times)[50]), 1)
