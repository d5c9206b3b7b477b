"""Text in strips. It is never made smaller than can be read: a narrow cell is widened, and a long text is wrapped."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageDraw

from rankcast_daemon.render.draw import fonts, palettes
from rankcast_daemon.render.draw.palettes import Pixels

_MARGIN = 3
_LINES = 4
_WIDEST = 176
"""A cell is not widened past this for the sake of its caption."""


@dataclass(frozen=True)
class Strip:
    width: int
    size: int
    """The font's size."""
    lines: dict[str, list[str]]
    """Each text, wrapped."""
    hints: dict[str, str]

    @cached_property
    def height(self) -> int:
        return max(map(len, self.lines.values())) * line_height(self.size) + _MARGIN

    def draw(self, text: str, grey: int) -> Pixels:
        image = Image.new("RGB", (self.width, self.height), (grey,) * 3)
        pen, font = ImageDraw.Draw(image), fonts.font_for(fonts.cleaned(text), self.size)
        for index, line in enumerate(self.lines[text]):
            pen.text((_MARGIN, 1 + index * line_height(self.size)), line, palettes.ink_on((grey,) * 3), font)
        return np.asarray(image)


def line_height(size: int) -> int:
    return size * 4 // 3


def fit(texts: Sequence[str], width: int, size: int | None = None) -> Strip:
    """The strip that holds any one of these texts. It is at least `width` wide."""
    size = size or min(max(12, width // 22), 24)  # in keeping with the picture's width
    clean = {text: fonts.cleaned(text) for text in texts}
    chosen = {text: fonts.font_for(shown, size) for text, shown in clean.items()}
    if width < _WIDEST:
        for text, shown in clean.items():
            longest = max([chosen[text].getlength(word) for word in shown.split()], default=0)
            needed = max(longest, chosen[text].getlength(" ".join(shown.split())) / (_LINES - 1.5))
            width = max(width, min(math.ceil(needed) + 2 * _MARGIN, _WIDEST))
    lines = {text: _wrap(clean[text], chosen[text], width - 2 * _MARGIN) for text in clean}
    return Strip(width, size, lines, fonts.hints(list(lines)))


def shortened(text: str, font: fonts.Font, room: float) -> str:
    """One line, cut with an ellipsis if it is longer than `room` pixels."""
    text = " ".join(text.split())
    if font.getlength(text) <= room:
        return text
    return text[: _fitting(text, font, room - font.getlength("..."))] + "..."


def _fitting(text: str, font: fonts.Font, room: float) -> int:
    """How many characters fit; at least one."""
    return max(1, bisect.bisect_right(range(1, len(text) + 1), room, key=lambda end: font.getlength(text[:end])))


def _wrap(text: str, font: fonts.Font, room: int) -> list[str]:
    lines: list[str] = []
    rest = text.strip()
    while rest and len(lines) < _LINES - 1:
        line = rest.partition("\n")[0]
        if font.getlength(line) > room:
            end = _fitting(line, font, room)
            line = line[: end + 1].rpartition(" ")[0] or line[:end]
        lines.append(line)
        rest = rest[len(line) :].lstrip()
    return [*lines, shortened(rest, font, room)] if rest else lines
