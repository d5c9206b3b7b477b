"""Animated GIFs. Pillow encodes each frame, but its own writer would merge frames that repeat and round each delay."""

import struct

import numpy as np
from numpy.typing import NDArray
from PIL import GifImagePlugin, Image

_SHORTEST = 2
"""In hundredths of a second. Browsers play a shorter delay as ten."""
_LOOP_FOR_EVER = b"!\xff\x0bNETSCAPE2.0\x03\x01\0\0\0"


def encode(frames: NDArray[np.uint8], fps: float) -> bytes:
    """`frames` are T,H,W,3. Above 50 frames a second some are left out, so that the duration stays right."""
    count, height, width, _ = frames.shape
    rate = min(fps, 100 / _SHORTEST)
    shown = max(1, int(count * rate / fps + 1e-6))
    times = np.rint(np.linspace(0, 100 * count / fps, shown + 1)).astype(int)
    pieces = [b"GIF89a", struct.pack("<HHBBB", width, height, 0x70, 0, 0), _LOOP_FOR_EVER]
    for index, delay in enumerate(np.diff(times).tolist()):
        frame = _with_palette(frames[index * count // shown])
        pieces += GifImagePlugin.getdata(frame, duration=10 * max(delay, _SHORTEST), include_color_table=True)
    return b"".join([*pieces, b";"])


def _with_palette(pixels: NDArray[np.uint8]) -> Image.Image:
    """Exact for up to 256 colours, which covers grey, masks, labels and heatmaps."""
    image = Image.fromarray(pixels)
    found = image.getcolors(256)
    if found is None:
        return image.quantize(256, Image.Quantize.FASTOCTREE)
    palette = np.array(sorted(colour for _, colour in found), np.uint8)
    indexed = Image.fromarray(np.searchsorted(_packed(palette), _packed(pixels)).astype(np.uint8))
    indexed.putpalette(palette.tobytes())
    return indexed


def _packed(colours: NDArray[np.uint8]) -> NDArray[np.int32]:
    red, green, blue = (colours[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue
