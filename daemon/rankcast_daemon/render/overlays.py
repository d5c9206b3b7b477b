"""Tracks and boxes. They are drawn after scaling, so they stay thin and sharp, and never leave their own tile."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from rankcast_daemon.render import captions, fonts, palettes
from rankcast_daemon.render.samples import Boxes, Sample

_TRAIL_OPACITY = 220
_NAME_COLOURS = 10
_SMALLEST_LABELLED = 32


def draw(sample: Sample, frames: NDArray[np.uint8]) -> None:
    """Draw on `frames`, which are T,H,W,C. A still shows its tracks' whole paths."""
    height, width, channels = frames.shape[1:]
    stretch = np.array([width / sample.sizes.width, height / sample.sizes.height])
    trails = None if sample.tracks is None else _Trails(sample, sample.tracks, stretch, (width, height))
    for time, frame in enumerate(frames):
        image = Image.fromarray(np.ascontiguousarray(frame)).convert("RGBA")
        if sample.boxes is not None:
            _boxes(image, sample.boxes, time, stretch)
        if trails is not None:
            trails.draw(image, time if len(frames) > 1 else None)
        frame[...] = np.asarray(image)[..., :channels]


class _Trails:
    """Keeps the paths so far on a layer, so that each frame adds one step and not the whole history."""

    def __init__(self, sample: Sample, tracks: NDArray[Any], stretch: NDArray[Any], size: tuple[int, int]) -> None:
        places = tracks[..., :2].astype(np.float64) + 0.5  # whole coordinates are the centres of pixels
        within = (places >= 0) & (places < (sample.sizes.width + 0.5, sample.sizes.height + 0.5))
        self.inside = within[..., 0] & within[..., 1]
        self.places = np.minimum(
            np.where(self.inside[..., None], places * stretch, 0).astype(int), np.subtract(size, 1)
        )
        self.visible = tracks[..., 2] > 0.5 if tracks.shape[-1] == 3 else np.ones_like(self.inside)
        hues = np.arange(tracks.shape[1]) * (math.sqrt(5) - 1) / 2 % 1
        self.colours = list(map(tuple, palettes.from_hsv(hues, 0.85, np.ones_like(hues)).tolist()))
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


def _boxes(image: Image.Image, boxes: Boxes, time: int, stretch: NDArray[Any]) -> None:
    pen, thickness = ImageDraw.Draw(image), max(1, min(image.size) // 120)
    corners = boxes.corners[time % len(boxes.corners)].astype(np.float64).reshape(-1, 2, 2) * stretch
    scores = boxes.scores[time % len(boxes.scores)].tolist()
    colours, tags = _colours(boxes.labels), []
    for index in np.flatnonzero(np.isfinite(corners).all(axis=(1, 2))).tolist():
        near, far = np.rint(np.sort(corners[index], axis=0).clip(-99, np.add(image.size, 99))).astype(int)
        if (far < 0).any() or (near >= image.size).any():
            continue
        (left, top), (right, bottom) = near.tolist(), (far - (far == image.size)).tolist()
        label = boxes.labels[index] if boxes.labels else ""
        colour = colours[label]
        pen.rectangle((left, top, right, bottom), outline=colour, width=thickness)
        if text := f"{label} {scores[index]:.2f}".strip() if scores else str(label):
            tags.append((fonts.cleaned(text), left, top, colour))
    if min(image.size) >= _SMALLEST_LABELLED:
        for tag in tags:  # after the outlines, which would cross them out
            _tag(pen, image.size, *tag)


def _colours(labels: Sequence[int | str]) -> dict[int | str, tuple[int, ...]]:
    """An id's colour is fixed. A name's comes from its hash, moved on if another name in the image has taken it."""
    ids: dict[int | str, int] = {"": 1}
    taken: set[int] = set()
    for label in sorted(set(labels) - {""}, key=str):
        if isinstance(label, int):
            ids[label] = min(label + 1, 2**63 - 1) if label >= 0 else -1  # the colour of 0 is too dark for a line
            continue
        start = zlib.crc32(label.encode(errors="replace"))
        choices = (1 + (start + shift) % _NAME_COLOURS for shift in range(_NAME_COLOURS))
        ids[label] = next((choice for choice in choices if choice not in taken), 1 + start)
        taken.add(ids[label])
    return dict(zip(ids, map(tuple, palettes.of_ids(np.array(list(ids.values()))).tolist()), strict=True))


def _tag(pen: ImageDraw.ImageDraw, size: tuple[int, int], text: str, x: int, y: int, colour: tuple[int, ...]) -> None:
    """Above the box's corner, or inside it at the top of the image."""
    points = min(max(11, min(size) // 28), 24)
    font, height = fonts.font_for(text, points), captions.line_height(points)
    text = captions.shortened(text, font, size[0] - 4)
    width = math.ceil(font.getlength(text)) + 4
    x, y = max(0, min(x, size[0] - width)), y - height if y >= height else max(y, 0)
    pen.rectangle((x, y, x + width - 1, y + height - 1), colour)
    pen.text((x + 2, y), text, palettes.ink_on(colour), font)
