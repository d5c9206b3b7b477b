"""A confusion matrix as a picture: a row for each target, a column for each prediction, and a colour bar.

A cell's colour is its share of its row, so that rare classes show as well as common ones. Where cells are too small
for their counts, the commonest mistakes and the weakest classes are listed beside the matrix.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from rankcast_daemon.render.draw import captions, fonts, palettes
from rankcast_daemon.render.draw.palettes import Pixels

_INK, _FAINT, _RULE, _PAPER = (20, 24, 32), (96, 102, 112), (222, 226, 232), (255, 255, 255)
_STOPS = np.array([(214, 229, 247), (120, 172, 226), (40, 104, 184), (10, 34, 92)])
"""From the least share that is not zero up to the whole row."""
_TICKS = (0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 1)
_COUNTED_CLASSES, _NAMED_CLASSES = 40, 128
"""Up to so many, each cell has its count and each class its name."""
_MISTAKES, _WEAKEST = 20, 12


def colours(shares: NDArray[Any]) -> Pixels:
    """On a square-root scale, which sets small shares apart. Only zero is white."""
    ramp = [np.interp(np.arange(255), np.linspace(0, 254, len(_STOPS)), channel) for channel in _STOPS.T]
    table = np.vstack([_PAPER, np.rint(np.stack(ramp, -1))]).astype(np.uint8)
    return np.asarray(table.take(np.ceil(np.sqrt(shares) * 255).astype(np.intp), axis=0))


def draw(counts: NDArray[np.int64], names: Sequence[str], headlines: Sequence[str]) -> Pixels:
    classes, has_counts = len(counts), len(counts) <= _COUNTED_CLASSES
    cell, size = _sizes(counts)
    side, large = classes * cell, max(15, size, classes * cell // 64)  # a big picture is seen from further away
    gap, line = large // 2, captions.line_height(large)
    spacing = 1 if classes <= _NAMED_CLASSES else 1.5
    every = next(n for n in (1, 2, 5, 10, 20, 25, 50, 100, 200) if n * cell > size * spacing)
    labels = {
        at: _short(names[at] if every == 1 or names[at] == str(at) else f"{at} {names[at]}", size)
        for at in range(0, classes, every)
    }
    longest = max(_width(label, size) for label in labels.values())
    is_upright = longest + gap <= cell * every
    lists = {} if has_counts else _lists(counts, names, large)

    left, top = gap + line + gap + longest + gap, gap + len(headlines) * line + 2 * gap
    bar = left + side + 2 * gap
    beside = bar + large + gap + _width("100%", large) + gap + line + gap
    width = beside + max((_width(text, large) + 8 * large for it in lists.values() for _, text in it), default=0)
    width = max(width, *(left + _width(text, large) + gap for text in headlines))
    below = top + side + gap + (captions.line_height(size) if is_upright else longest) + gap
    sheet = _Sheet(width, below + line + gap)

    fills = colours(counts / np.maximum(counts.sum(1, keepdims=True), 1))
    sheet.image.paste(Image.fromarray(fills).resize((side, side), Image.Resampling.NEAREST), (left, top))
    for at in range(0, side, cell) if classes <= _NAMED_CLASSES else ():
        sheet.pen.line((left + at, top, left + at, top + side), _RULE)
        sheet.pen.line((left, top + at, left + side, top + at), _RULE)
    sheet.pen.rectangle((left - 1, top - 1, left + side, top + side), outline=_FAINT)
    for (row, column), count in np.ndenumerate(counts) if has_counts else ():
        if count or classes <= 12:
            ink = palettes.ink_on(tuple(fills[row, column].tolist())) if count else (170, 175, 184)
            sheet.write(left + (column + 0.5) * cell, top + (row + 0.5) * cell, _number(int(count)), size, "mm", ink)
    for at, label in labels.items():
        middle = at * cell + cell // 2
        sheet.pen.line((left - 1 - gap // 2, top + middle, left - 1, top + middle), _FAINT)
        sheet.pen.line((left + middle, top + side, left + middle, top + side + gap // 2), _FAINT)
        sheet.write(left - gap, top + middle, label, size, "rm")
        if is_upright:
            sheet.write(left + middle, top + side + gap, label, size, "ma")
        else:
            sheet.write_upwards(left + middle, top + side + gap, label, size)
    for index, text in enumerate(headlines):
        sheet.write(left, gap + index * line, text, large, "la")
    sheet.write(left + side / 2, below, "prediction", large, "ma", _FAINT)
    sheet.write_upwards(gap + line // 2, top + (side - _width("target", large)) // 2, "target", large, _FAINT)
    _colour_bar(sheet, bar, top, side, large)
    for title, entries in lists.items():
        top = _list(sheet, beside + large, top, title, entries, large)
    return np.asarray(sheet.image)


def _sizes(counts: NDArray[np.int64]) -> tuple[int, int]:
    """Of a cell, and of the font for counts and names."""
    classes = len(counts)
    if classes <= _COUNTED_CLASSES:
        size = 18 if classes <= 4 else 14 if classes <= 16 else 12
        widest = max(_width(_number(count), size) for count in np.unique(counts).tolist())
        return max(widest + 8, 22, min(320 // classes + 12, 150)), size
    if classes <= _NAMED_CLASSES:
        return (cell := max(13, 900 // classes)), min(cell - 1, 14)
    cell = max(1, min(1400 // classes + 1, 2100 // classes))
    return cell, classes * cell // 80


def _number(count: int) -> str:
    for unit, letter in ((10**12, "T"), (10**9, "G"), (10**6, "M")):
        if count >= unit:
            return f"{count / unit:.4g}{letter}"
    return str(count)


def _lists(counts: NDArray[np.int64], names: Sequence[str], size: int) -> dict[str, list[tuple[str, str]]]:
    """By title, lines of a figure and a text."""
    rows, columns = np.nonzero(counts)
    rows, columns = rows[rows != columns], columns[rows != columns]
    commonest = np.argsort(-counts[rows, columns], kind="stable")[:_MISTAKES]
    mistakes = [
        (_number(int(counts[row, column])), f"{_short(names[row], size)}  as  {_short(names[column], size)}")
        for row, column in zip(rows[commonest], columns[commonest], strict=True)
    ]
    totals = counts.sum(1)
    recalls = np.where(totals > 0, counts.diagonal() / np.maximum(totals, 1), 1)
    weakest = [
        (f"{recalls[at]:.0%}", f"{_short(names[at], size)}  ({counts[at, at]:,} of {totals[at]:,})")
        for at in np.argsort(recalls, kind="stable")[:_WEAKEST]
        if recalls[at] < 1
    ]
    return {"top mistakes": mistakes, "lowest recall": weakest} if mistakes else {}


def _short(text: str, size: int) -> str:
    """A long name keeps its end too, as that is often where two differ."""
    text = " ".join(fonts.cleaned(text).split())
    font, room = fonts.font_for(text, size), 12 * size
    if font.getlength(text) <= room:
        return text
    return (
        captions.shortened(text[:-5], font, room - font.getlength(f"...{text[-5:]}")).removesuffix("...")
        + f"...{text[-5:]}"
    )


def _width(text: str, size: int) -> int:
    return math.ceil(fonts.font_for(text, size).getlength(text))


class _Sheet:
    def __init__(self, width: int, height: int) -> None:
        self.image = Image.new("RGB", (width, height), _PAPER)
        self.pen = ImageDraw.Draw(self.image)

    def write(self, x: float, y: float, text: str, size: int, anchor: str, ink: tuple[int, ...] = _INK) -> None:
        self.pen.text((round(x), round(y)), text, ink, fonts.font_for(text, size), anchor)

    def write_upwards(self, middle: int, top: int, text: str, size: int, ink: tuple[int, ...] = _INK) -> None:
        """The text ends at `top`."""
        mask = Image.new("L", (_width(text, size) + 1, 2 * size))
        ImageDraw.Draw(mask).text((0, size), text, 255, fonts.font_for(text, size), "lm")
        self.image.paste(ink, (middle - size, top), mask.transpose(Image.Transpose.ROTATE_90))


def _colour_bar(sheet: _Sheet, left: int, top: int, height: int, size: int) -> None:
    ramp = colours(np.linspace(1, 0, height)[:, None] ** 2)
    sheet.image.paste(Image.fromarray(ramp.repeat(size, axis=1)), (left, top))
    sheet.pen.rectangle((left - 1, top - 1, left + size, top + height), outline=_FAINT)
    for share in _TICKS:
        y = top + round((1 - math.sqrt(share)) * (height - 1))
        sheet.pen.line((left + size, y, left + size + size // 4, y), _FAINT)
        sheet.write(left + size + size // 2, y, f"{share:.0%}", size, "lm")
    title = "share of the row"
    middle = left + 2 * size + _width("100%", size) + captions.line_height(size) // 2
    sheet.write_upwards(middle, top + (height - _width(title, size)) // 2, title, size, _FAINT)


def _list(sheet: _Sheet, left: int, top: int, title: str, entries: list[tuple[str, str]], size: int) -> int:
    """Returns where the next list may begin."""
    line, figures_end = size * 3 // 2, left + max((_width(figure, size) for figure, _ in entries), default=0)
    sheet.write(left, top, title, size, "la", _FAINT)
    for index, (figure, text) in enumerate(entries, 1):
        sheet.write(figures_end, top + index * line, figure, size, "ra")
        sheet.write(figures_end + size, top + index * line, text, size, "la")
    return top + (len(entries) + 2) * line
