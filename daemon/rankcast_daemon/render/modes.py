"""One function for each mode. It takes one tile's H,W,C values and their range, and gives pixels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core.pictures import NAN_CLASS
from rankcast_daemon.render import flow, levels, palettes
from rankcast_daemon.render.levels import Span
from rankcast_daemon.render.palettes import Pixels


def plain(values: NDArray[Any], span: Span) -> Pixels:
    pixels, missing = levels.to_bytes(values, span)
    if values.shape[-1] == 4 and pixels is not values:  # opacity keeps its usual range
        opaque = 1 if values.dtype.kind in "fb" and span != (0, 255) else 65535 if values.dtype == np.uint16 else 255
        pixels[..., 3:] = levels.to_bytes(values[..., 3:], (0, opaque))[0]
    return _mark(pixels, missing)


def heatmap(values: NDArray[Any], span: Span) -> Pixels:
    pixels, missing = levels.to_bytes(values, span)
    return _mark(palettes.HEAT.take(pixels[..., 0], axis=0), missing)


def labels(values: NDArray[Any], span: Span) -> Pixels:
    ids = values[..., 0]
    if ids.dtype.kind == "f":
        ids = np.where(np.isfinite(ids), np.rint(ids.astype(np.float64)).clip(-1, 2**62), NAN_CLASS).astype(np.int64)
    return palettes.of_ids(ids)


def _mark(pixels: Pixels, missing: NDArray[np.bool_] | None) -> Pixels:
    if missing is not None:
        if pixels.shape[-1] == 1:
            pixels = pixels.repeat(3, axis=-1)
        pixels[missing] = (*palettes.NAN, 255)[: pixels.shape[-1]]
    return pixels


PAINTERS: dict[str, Callable[[NDArray[Any], Span], Pixels]] = {
    "rgb": plain,
    "rgba": plain,
    "channels": plain,
    "mask": plain,
    "labels": labels,
    "heatmap": heatmap,
    "flow": lambda values, _: flow.hsv(values),
    "flow_middlebury": lambda values, span: flow.middlebury(values, span[1]),
}
