"""Optical flow as colour. A field is H,W,2: u to the right and v downwards, in pixels."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_daemon.render.draw import palettes
from rankcast_daemon.render.draw.palettes import Pixels

# Baker et al., "A Database and Evaluation Methodology for Optical Flow": red, yellow, green, cyan, blue, magenta and
# red again, at these places on a wheel of 55 colours.
_PLACES = (0, 15, 21, 25, 36, 49, 55)
_CORNERS = ((1, 1, 0, 0, 0, 1, 1), (0, 1, 1, 1, 0, 0, 0), (0, 0, 0, 1, 1, 1, 0))
_UNKNOWN = 1e9
"""Middlebury's files mark a vector that is not known with a length past this."""


def length(field: NDArray[Any]) -> NDArray[np.float64]:
    lengths: NDArray[np.float64] = np.hypot(field[..., 0], field[..., 1], dtype=np.float64)
    lengths[lengths > _UNKNOWN] = np.inf
    return lengths


def hsv(field: NDArray[Any]) -> Pixels:
    u, v = np.moveaxis(field.astype(np.float64), -1, 0)
    hue = (np.arctan2(u, v) + math.pi) / math.tau
    value = np.minimum(1, 20 * length(field) / math.hypot(*field.shape[:2]))
    return palettes.mark_nan(palettes.from_hsv(hue, 1, value), np.isnan(field).any(axis=-1))


def middlebury(field: NDArray[Any], longest: float) -> Pixels:
    u, v = np.moveaxis(field.astype(np.float64), -1, 0)
    place = (np.arctan2(-v, -u) / math.pi + 1) / 2 * (_PLACES[-1] - 1)
    colour = np.stack([np.interp(place, _PLACES, corners) for corners in _CORNERS], axis=-1)
    radius = length(field)[..., None] / (longest if longest > 0 else 1)
    shade = np.where(radius <= 1, 1 - radius * (1 - colour), 0.75 * colour)
    shade[np.isinf(radius[..., 0])] = 0
    return palettes.mark_nan((shade * 255 + 0.5).astype(np.uint8), np.isnan(field).any(axis=-1))
