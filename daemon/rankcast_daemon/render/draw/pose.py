"""People's keypoints and skeletons, in a colour for each person."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from rankcast_daemon.render.draw import palettes
from rankcast_daemon.render.draw.marks import Keypoints

_CYAN = 0.5
"""The first hue: it shows on skin, as red does not."""
_FAR = 1 << 15
"""Pixels beyond the image. A joint farther out has no bones, since a line takes time for all of its length."""


def draw(
    image: Image.Image, people: Keypoints, skeleton: Sequence[tuple[int, int]], time: int, stretch: NDArray[Any]
) -> None:
    time %= len(people.places)
    places = np.floor((people.places[time].astype(np.float64) + 0.5) * stretch)  # whole ones are the centres of pixels
    inside = people.shown[time] & ((places >= 0) & (places <= image.size)).all(axis=-1)
    joined = people.joined[time] & ((places > -_FAR) & (places < np.add(image.size, _FAR))).all(axis=-1)
    colours = palettes.bright(len(places), _CYAN)
    pen, radius = ImageDraw.Draw(image), max(2, min(image.size) // 80)
    bones = np.array(skeleton, np.intp).reshape(-1, 2)
    for person, bone in np.argwhere(joined[:, bones].all(axis=-1)).tolist():
        pen.line(places[person, bones[bone]].ravel().tolist(), colours[person], (radius + 1) // 2)
    for person, joint in np.argwhere(inside).tolist():
        (x, y), colour = places[person, joint].tolist(), colours[person]
        fill = colour if people.visible[time, person, joint] else None
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill, colour, radius // 2)
