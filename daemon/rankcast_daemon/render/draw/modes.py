"""One function for each mode. It takes one tile's H,W,C values and their range, and gives pixels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core.schema.pictures import NAN_CLASS
from rankcast_daemon.render.draw import flow, palettes, value_range
from rankcast_daemon.render.draw.palettes import Pixels
from rankcast_daemon.render.draw.value_range import Span


def plain(values: NDArray[Any], span: Span) -> Pixels:
    pixels, missing = value_range.to_bytes(values, span)
    if values.shape[-1] == 4 and pixels is not values:  # opacity keeps its usual range
        opaque = 1 if values.dtype.kind in "fb" and span != (0, 255) else 65535 if values.dtype == np.uint16 else 255
        pixels[..., 3:] = value_range.to_bytes(values[..., 3:], (0, opaque))[0]
    return palettes.mark_nan(pixels, missing)


def heatmap(values: NDArray[Any], span: Span) -> Pixels:
    pixels, missing = value_range.to_bytes(values, span)
    return palettes.mark_nan(palettes.HEAT.take(pixels[..., 0], axis=0), missing)


def labels(values: NDArray[Any], span: Span) -> Pixels:
    ids = values[..., 0]
    if ids.dtype.kind == "f":
        ids = np.where(np.isfinite(ids), np.rint(ids.astype(np.float64)).clip(-1, 2**62), NAN_CLASS).astype(np.int64)
    return palettes.of_ids(ids)


PLAIN_MODES = ("rgb", "rgba", "channels", "mask")
PAINTERS: dict[str, Callable[[NDArray[Any], Span], Pixels]] = {
    **dict.fromkeys(PLAIN_MODES, plain),
    "labels": labels,
    "heatmap": heatmap,
    "flow": lambda values, _: flow.hsv(values),
    "flow_middlebury": lambda values, span: flow.middlebury(values, span[1]),
}
