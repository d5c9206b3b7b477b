"""Boxes and their tags. A prediction is a solid line tagged above; the truth is striped with white and tagged below."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from rankcast_daemon.render.draw import captions, fonts, palettes
from rankcast_daemon.render.draw.marks import Boxes

Colour = tuple[int, ...]

_NAME_COLOURS = 10
_SMALLEST_LABELLED = 32
_WHITE = (255, 255, 255)


class _Outline(NamedTuple):
    edges: tuple[int, int, int, int]
    """The left, top, right and bottom pixels."""
    label: int | str
    text: str


def draw(image: Image.Image, by_role: Mapping[str, Boxes], time: int, stretch: NDArray[Any], flipped: bool) -> None:
    """With `flipped` the image will be shown upside down, so the tags are drawn upside down."""
    pen, thickness = ImageDraw.Draw(image), max(1, min(image.size) // 120)
    colours = _colours([label for boxes in by_role.values() for label in boxes.labels])
    predicted, true = (
        list(_outlines(by_role[role], time, stretch, image.size)) if role in by_role else []
        for role in ("prediction", "target")
    )
    for outline in predicted + true:
        pen.rectangle(outline.edges, outline=colours[outline.label], width=thickness)
    if true:
        _stripe(image, true, thickness)
    if min(image.size) < _SMALLEST_LABELLED:
        return
    upright = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if flipped else image
    pen = ImageDraw.Draw(upright)
    for outlines, is_true in (true, True), (predicted, False):  # after the outlines, which would cross them out
        for (left, top, _, bottom), label, text in outlines:
            rows = (image.height - 1 - bottom, image.height - 1 - top) if flipped else (top, bottom)
            if text:
                _tag(pen, image.size, fonts.cleaned(text), left, rows, colours[label], is_true)
    if flipped:
        image.paste(upright.transpose(Image.Transpose.FLIP_TOP_BOTTOM))


def _outlines(boxes: Boxes, time: int, stretch: NDArray[Any], size: tuple[int, int]) -> Iterator[_Outline]:
    corners = boxes.corners[time % len(boxes.corners)] * stretch
    scores = boxes.scores[time % len(boxes.scores)].tolist()
    for index in np.flatnonzero(np.isfinite(corners).all(axis=(1, 2))).tolist():
        near, far = np.rint(np.sort(corners[index], axis=0).clip(-99, np.add(size, 99))).astype(int)
        if (far < 0).any() or (near >= size).any():
            continue
        (left, top), (right, bottom) = near.tolist(), (far - (far == size)).tolist()
        label = boxes.labels[index] if boxes.labels else ""
        name = boxes.names.get(label, str(label)) if isinstance(label, int) else label
        yield _Outline((left, top, right, bottom), label, tag_text(name, scores[index] if scores else None))


def tag_text(name: str, score: float | None) -> str:
    """The font's space is so narrow that a number and a score would read as one number."""
    if score is None:
        return name
    return f"{name} ({score:.2f})" if name[-1:].isdigit() else f"{name} {score:.2f}".strip()


def _stripe(image: Image.Image, outlines: Sequence[_Outline], thickness: int) -> None:
    """With their colour between the white stripes, they show on any background."""
    lines = Image.new("1", image.size)
    pen = ImageDraw.Draw(lines)
    for outline in outlines:
        pen.rectangle(outline.edges, outline=1, width=thickness)
    mask = np.array(lines)
    rows, columns = np.nonzero(mask)
    mask[rows, columns] = (rows + columns) // (2 * thickness + 2) % 2 == 0
    image.paste((*_WHITE, 255), mask=Image.fromarray(mask))


def _colours(labels: Sequence[int | str]) -> dict[int | str, Colour]:
    """An id's colour is fixed. A name's comes from its hash, moved on if another name in the image has taken it."""
    ids: dict[int | str, int] = {"": 1}
    taken: set[int] = set()
    for label in sorted(set(labels) - {""}, key=str):
        if isinstance(label, int):
            ids[label] = min(label + 1, 2**63 - 1) if label >= 0 else -1  # the colour of 0 is too dark for a line
            continue
        start = zlib.crc32(label.encode(errors="replace"))
        choices = (1 + (start + shift) % _NAME_COLOURS for shift in range(_NAME_COLOURS))
        ids[label] = next((choice for choice in choices if choice not in taken), 1 + start)
        taken.add(ids[label])
    return dict(zip(ids, map(tuple, palettes.of_ids(np.array(list(ids.values()))).tolist()), strict=True))


def _tag(
    pen: ImageDraw.ImageDraw,
    size: tuple[int, int],
    text: str,
    x: int,
    rows: tuple[int, int],
    colour: Colour,
    is_true: bool,
) -> None:
    """Outside the box whose top and bottom are `rows`, or inside it at the edge of the image."""
    points = min(max(11, min(size) // 28), 24)
    font, height = fonts.font_for(text, points), captions.line_height(points)
    text = captions.shortened(text, font, size[0] - 4)
    width = math.ceil(font.getlength(text)) + 4
    x, (top, bottom) = max(0, min(x, size[0] - width)), rows
    if is_true:
        y, fill = bottom + 1 if bottom + height < size[1] else min(bottom + 1, size[1]) - height, tuple(_WHITE)
    else:
        y, fill = top - height if top >= height else max(top, 0), colour
    pen.rectangle((x, y, x + width - 1, y + height - 1), fill, colour)
    pen.text((x + 2, y), text, palettes.ink_on(fill), font)
