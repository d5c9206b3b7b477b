"""Tracks, boxes and keypoints. They are drawn after scaling, so they stay thin and sharp, each within its own tile."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from rankcast_daemon.render.draw import boxes, palettes, pose
from rankcast_daemon.render.draw.samples import Sample

_TRAIL_OPACITY = 220


def draw(sample: Sample, frames: NDArray[np.uint8]) -> None:
    """Draw on `frames`, which are T,H,W,C with the sample's row 0 first. A still shows its tracks' whole paths."""
    height, width, channels = frames.shape[1:]
    stretch = np.array([width / sample.sizes.width, height / sample.sizes.height])
    trails = None if sample.tracks is None else _Trails(sample, sample.tracks, stretch, (width, height))
    for time, frame in enumerate(frames):
        image = Image.fromarray(np.ascontiguousarray(frame)).convert("RGBA")
        if sample.boxes:
            boxes.draw(image, sample.boxes, time, stretch, flipped=sample.options.origin == "lower")
        if sample.keypoints is not None:
            pose.draw(image, sample.keypoints, sample.options.skeleton or (), time, stretch)
        if trails is not None:
            trails.draw(image, time if len(frames) > 1 else None)
        frame[...] = np.asarray(image)[..., :channels]


class _Trails:
    """Keeps the paths so far on a layer, so that each frame adds one step and not the whole history."""

    def __init__(self, sample: Sample, tracks: NDArray[Any], stretch: NDArray[Any], size: tuple[int, int]) -> None:
        places = tracks[..., :2].astype(np.float64) + 0.5  # whole coordinates are the centres of pixels
        within = (places >= 0) & (places < (sample.sizes.width + 0.5, sample.sizes.height + 0.5))
        self.inside = within[..., 0] & within[..., 1]
        scaled = np.where(self.inside[..., None], places * stretch, 0).astype(int)
        self.places = np.minimum(scaled, np.subtract(size, 1))
        self.visible = tracks[..., 2] > 0.5 if tracks.shape[-1] == 3 else np.ones_like(self.inside)
        self.colours = palettes.bright(tracks.shape[1])
        self.radius = max(2, min(size) // 70)
        self.layer = Image.new("RGBA", size)
        self.drawn = 0

    def draw(self, image: Image.Image, time: int | None) -> None:
        last = len(self.places) - 1
        time = last if time is None else min(time, last)
        pen = ImageDraw.Draw(self.layer)
        for step in range(self.drawn, time):
            for point in np.flatnonzero(self.inside[step] & self.inside[step + 1]):
                ends = self.places[step : step + 2, point].ravel().tolist()
                pen.line(ends, (*self.colours[point], _TRAIL_OPACITY), (self.radius + 1) // 2)
        self.drawn = time
        image.alpha_composite(self.layer)
        pen, radius = ImageDraw.Draw(image), self.radius
        for point in np.flatnonzero(self.inside[time]):
            (x, y), colour = self.places[time, point].tolist(), self.colours[point]
            fill = colour if self.visible[time, point] else None
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill, colour, radius // 2)
