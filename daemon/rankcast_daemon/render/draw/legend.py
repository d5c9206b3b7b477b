"""A key to the colours of class ids."""

import math
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

from rankcast_daemon.render.draw import captions, fonts, palettes
from rankcast_daemon.render.draw.palettes import Pixels

NARROWEST = 160
_MARGIN = 4


def draw(names: Mapping[int, str], note: str, width: int, size: int, grey: int) -> Pixels:
    """A swatch and a name for each id, then `note`, flowing in rows of `width` pixels."""
    line, ink = captions.line_height(size) + 2, palettes.ink_on((grey,) * 3)
    entries: list[tuple[int | None, str]] = [*names.items(), *([(None, note)] if note else [])]
    placed = []
    x, y = _MARGIN, _MARGIN
    for number, name in entries:
        font, swatch = fonts.font_for(fonts.cleaned(name), size), 0 if number is None else size + 5
        text = captions.shortened(fonts.cleaned(name), font, min(width - 2 * _MARGIN - swatch, 20 * size))
        length = swatch + math.ceil(font.getlength(text))
        if x > _MARGIN and x + length > width - _MARGIN:
            x, y = _MARGIN, y + line
        placed.append((x, y, swatch, number, text, font))
        x += length + size
    image = Image.new("RGB", (width, y + line + _MARGIN // 2), (grey,) * 3)
    pen = ImageDraw.Draw(image)
    for x, y, swatch, number, text, font in placed:
        if number is not None:
            colour = tuple(palettes.of_ids(np.array([number]))[0].tolist())
            pen.rectangle((x, y + 2, x + size - 1, y + size + 1), colour, (128, 128, 128))
        pen.text((x + swatch, y), text, ink, font)
    return np.asarray(image)
