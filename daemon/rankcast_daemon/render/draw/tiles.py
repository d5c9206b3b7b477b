"""One sample's pixels, painted into its place on a canvas."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rankcast_core.schema import pictures
from rankcast_daemon.render.draw.modes import PAINTERS
from rankcast_daemon.render.draw.palettes import Pixels
from rankcast_daemon.render.draw.samples import Sample
from rankcast_daemon.render.draw.value_range import Span

Item = TypeVar("Item", bound=np.generic)


def paint(sample: Sample, span: Span, tile: int, cell: NDArray[np.uint8]) -> None:
    """Fill the top left of `cell`, which is T,H,W,C. A clip that is shorter than the canvas holds its last frame."""
    sizes, options = sample.sizes, sample.options
    height, width = pictures.scaled(sizes.height, options.scale), pictures.scaled(sizes.width, options.scale)
    across = pictures.square_side(sizes.views)
    for view, clip in enumerate(sample.values if sample.tiles == 1 else sample.values[..., tile : tile + 1]):
        top, left = view // across * height, view % across * width
        window = from_origin(sample, cell[:, top : top + height, left : left + width])
        for values, target in zip(clip, window, strict=False):
            place(resized(PAINTERS[options.mode](values, span), height, width), target)
        annotate(sample, window[: sizes.frames])
        if sizes.frames < len(window):
            window[sizes.frames :] = window[sizes.frames - 1]


def from_origin(sample: Sample, frames: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A view of T,H,W,C whose row 0 is where the sample's row 0 is shown."""
    return frames[:, ::-1] if sample.options.origin == "lower" else frames


def annotate(sample: Sample, frames: NDArray[np.uint8]) -> None:
    if sample.tracks is not None or sample.keypoints is not None or any(it.given.size for it in sample.boxes.values()):
        from rankcast_daemon.render.draw import overlays

        overlays.draw(sample, frames)


def resized(values: NDArray[Item], height: int, width: int) -> NDArray[Item]:
    """The first two axes, by the neighbour nearest to each new pixel's centre."""
    for axis, new in sorted(enumerate((height, width)), key=lambda pair: pair[1] / values.shape[pair[0]]):
        if new != values.shape[axis]:
            values = values.take((2 * np.arange(new) + 1) * values.shape[axis] // (2 * new), axis=axis)
    return values


def place(pixels: Pixels, target: NDArray[Any]) -> None:
    """Copy into an RGB or RGBA target. Where that has no alpha, translucent pixels are laid over it."""
    channels = pixels.shape[-1]
    if channels > target.shape[-1]:
        opacity = pixels[..., 3:] / np.float32(255)
        target[...] = pixels[..., :3] * opacity + target * (1 - opacity) + 0.5
    elif channels == target.shape[-1] and pixels.strides[-1] == 1:
        target[...] = pixels
    else:
        for channel in range(max(3, channels)):  # several times quicker than one transposing copy
            target[..., channel] = pixels[..., channel % channels]
