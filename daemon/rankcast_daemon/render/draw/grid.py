"""Samples set out on a canvas, with torchvision's geometry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core.protocol.parcel import Parcel
from rankcast_core.schema import pictures
from rankcast_daemon.render.draw import hints as advice
from rankcast_daemon.render.draw import tiles, value_range
from rankcast_daemon.render.draw.places import Tile
from rankcast_daemon.render.draw.samples import Sample
from rankcast_daemon.render.parts import Parts, read_ranked

Arrangement = Callable[["Plan"], tuple[int, int]]
"""Gives a grid's rows and columns."""


@dataclass(frozen=True)
class Plan:
    """What a grid must hold. It is known, and checked against the limits, before anything is allocated."""

    options: pictures.Options
    """The first part's."""
    across: Arrangement
    samples: int = 0
    tiles: int = 0
    span: int = 1
    """Cells for each sample."""
    cell: tuple[int, int] = (0, 0)
    frames: int = 1

    def usual(self) -> tuple[int, int]:
        return pictures.arrange(self.samples, self.span, self.options.nrow)

    def plus(self, samples: Sequence[Sample]) -> "Plan":
        heights, widths = zip(self.cell, *{s.sizes.cell(s.options.scale) for s in samples}, strict=True)
        return replace(
            self,
            samples=self.samples + len(samples),
            tiles=self.tiles + sum(s.sizes.views * (s.tiles + len(s.masks)) for s in samples),
            span=max(self.span, *(s.tiles + len(s.masks) for s in samples)),
            cell=(max(heights), max(widths)),
            frames=max(self.frames, *(s.sizes.frames for s in samples)),
        )


def gather(
    parts: Parts, read: Callable[[Parcel], list[Sample]], video: bool = False, across: Arrangement = Plan.usual
) -> tuple[Plan, list[Sample], list[str]]:
    """The samples of all parts in order, and the failures. A part fails if it would take the grid past a limit."""
    plan: Plan | None = None

    def admit(rank: int, parcel: Parcel) -> list[Sample]:
        nonlocal plan
        if samples := read(parcel):
            for sample in samples:
                sample.rank = rank
            grown = (plan or Plan(samples[0].options, across)).plus(samples)
            size = pictures.grid_size(*across(grown), grown.cell, grown.options.padding)
            pictures.check_extent(*size, grown.tiles, grown.frames if video else None)
            plan = grown
        return samples

    groups, failures = read_ranked(parts, admit)
    if plan is None:
        raise ValueError(failures[0] if failures else "every rank's batch is empty; log it only when it has an image")
    return plan, [sample for group in groups for sample in group], failures


@dataclass
class Canvas:
    pixels: NDArray[np.uint8]
    """T,H,W,C."""
    columns: int
    span: int
    cell: tuple[int, int]
    """Without the caption strip."""
    pitch: tuple[int, int]
    border: int
    grey: int
    hints: dict[str, str] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    """For the event."""

    def origin(self, sample: int, tile: int = 0) -> tuple[int, int]:
        row, column = divmod(sample * self.span + tile, self.columns)
        return self.border + row * self.pitch[0], self.border + column * self.pitch[1]

    def tiles(self, samples: Sequence[Sample]) -> list[Tile]:
        return [Tile(it, *self.origin(index, tile)) for index, it in enumerate(samples) for tile in range(it.tiles)]

    def window(self, sample: int, tile: int = 0) -> NDArray[np.uint8]:
        top, left = self.origin(sample, tile)
        return self.pixels[:, top : top + self.cell[0], left : left + self.cell[1]]


def blank(
    plan: Plan, samples: Sequence[Sample], video: bool = False, alpha: bool = False, font_size: int | None = None
) -> Canvas:
    """A canvas with the padding and the captions on it."""
    options, (height, width) = plan.options, plan.cell
    rows, columns = plan.across(plan)
    captions = [sample.caption for sample in samples]
    strip = None
    if any(captions):
        from rankcast_daemon.render.draw.captions import fit

        strip = fit(captions, plan.span * width, font_size)
        width = -(-strip.width // plan.span)
    full = height + (strip.height if strip else 0)
    size = pictures.grid_size(rows, columns, (full, width), options.padding)
    pictures.check_extent(*size, plan.tiles, plan.frames if video else None)
    grey = int(options.pad_value * (255 if options.pad_value <= 1 else 1) + 0.5)
    pixels = np.full((plan.frames, *size, 3 + alpha), grey, np.uint8)
    pixels[..., 3:] = 255
    border = options.padding if rows * columns > 1 else 0
    canvas = Canvas(pixels, columns, plan.span, (height, width), (full + border, width + border), border, grey)
    canvas.data.update(width=size[1], height=size[0])
    if strip:
        for index, caption in enumerate(captions):
            top, left = canvas.origin(index)
            pixels[:, top + height : top + full, left : left + strip.width, :3] = strip.draw(caption, grey)
        canvas.hints.update(strip.hints)
        canvas.data["captions"] = captions
    return canvas


def draw(plan: Plan, samples: Sequence[Sample], video: bool = False) -> Canvas:
    canvas = blank(plan, samples, video, alpha=not video and any(sample.has_alpha for sample in samples))
    spans = value_range.spans(samples)
    for index, (sample, span) in enumerate(zip(samples, spans, strict=True)):
        for tile in range(sample.tiles):
            tiles.paint(sample, span, tile, canvas.window(index, tile))
    canvas.hints.update(advice.hints(samples, spans))
    return canvas
