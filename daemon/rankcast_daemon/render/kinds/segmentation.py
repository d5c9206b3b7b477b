"""A row for each sample (image, target, prediction) under headings and above a legend, and the masks as an `.npz`.

The `.npz` has `image_{i}` (H,W,3 uint8), and `target_{i}` and `prediction_{i}` (H,W int64, -1 for ignored) where given.
They are the way up that the picture shows them.
"""

import io
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol.parcel import Parcel
from rankcast_core.schema import pictures
from rankcast_core.schema.pictures import NAN_CLASS, ROLES
from rankcast_daemon.render.codecs import png
from rankcast_daemon.render.draw import (
    captions,
    fonts,
    grid,
    legend,
    marks,
    masks,
    modes,
    palettes,
    places,
    samples,
    tiles,
    value_range,
)
from rankcast_daemon.render.draw import hints as advice
from rankcast_daemon.render.draw.samples import Sample
from rankcast_daemon.render.parts import Parts
from rankcast_daemon.render.result import File, Rendered

_LEGEND_ENTRIES = 64
_NAMED = 10_000


def render(parts: Parts) -> Rendered:
    names: dict[int, str] = {}
    hints: dict[str, str] = {}
    plan, found, failures = grid.gather(parts, lambda parcel: _read(parcel, names, hints), across=_across)
    roles = [role for role in ROLES if any(role in sample.masks for sample in found)]
    headings = captions.fit(["image", *roles], plan.cell[1])
    plan = replace(plan, span=1 + len(roles), cell=(plan.cell[0], headings.width))
    canvas = grid.blank(plan, found, font_size=headings.size)
    spans = value_range.spans(found)
    areas: Counter[int] = Counter()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for index, sample in enumerate(found):
            for name, array in _paint(sample, spans[index], canvas, index, roles, areas).items():
                with archive.open(f"{name}_{index}.npy", "w", force_zip64=True) as member:
                    np.save(member, array[::-1] if sample.options.origin == "lower" else array, allow_pickle=False)
    present = sorted(number for number, _ in areas.most_common(_NAMED) if number >= 0)
    cells = [(index, *cell) for index, sample in enumerate(found) for cell in _cells(sample, roles)]
    shown = [places.Tile(sample, *canvas.origin(index, column)) for index, column, sample in cells]
    shown = [tile._replace(top=tile.top + headings.height) for tile in shown]
    boxes, extras = places.of_boxes(shown), {"masks": File(".npz", buffer.getvalue())}
    if boxes:  # for a sink that draws them itself
        plain = replace(canvas, pixels=canvas.pixels.copy())
        for index, column, sample in cells:
            tiles.annotate(replace(sample, boxes={}), _window(sample, plain, index, column))
        extras["plain"] = File(".png", png.encode(_framed(plain, headings, roles, areas, names)))
    for index, column, sample in cells:
        tiles.annotate(sample, _window(sample, canvas, index, column))
    sheet = _framed(canvas, headings, roles, areas, names)
    data: dict[str, Any] = canvas.data | {"height": sheet.shape[0], "width": sheet.shape[1], "samples": len(found)}
    data |= places.of_ranks(parts, shown) | boxes
    data["class_names"] = boxes.get("class_names", {}) | {str(n): names.get(n, f"class {n}") for n in present}
    hints |= advice.hints(found, spans) | fonts.hints(list(data["class_names"].values())) | canvas.hints
    if (classes := plan.options.num_classes) and present and present[-1] >= classes:
        hints["classes"] = f"it has the class id {present[-1]} and num_classes is {classes}; is that the ignore_index?"
    return Rendered("segmentation", data, File(".png", png.encode(sheet)), extras, plan.options.path, hints, failures)


def _across(plan: grid.Plan) -> tuple[int, int]:
    rows, columns = pictures.arrange(plan.samples, 1, plan.options.nrow)
    return rows, columns * plan.span


def _read(parcel: Parcel, names: dict[int, str], hints: dict[str, str]) -> list[Sample]:
    found = samples.read(parcel)
    if not found:
        return found
    options = found[0].options
    for sample in found:
        pictures.check_photograph(sample.sizes, sample.tiles)
    given = {role: parcel.arrays[role] for role in ROLES if role in parcel.arrays}
    if not given:
        raise InvalidRecord("it has no masks; pass prediction, target or both")
    # The masks' file holds them at the size of the images, which a small scale does not bound.
    pictures.check_extent(1, sum(sample.sizes.height * sample.sizes.width for sample in found), 0)
    named = marks.class_names(parcel)
    classes = options.num_classes or max((n + 1 for n in named if n != options.ignore_index), default=0)
    for role, arrays in given.items():
        pictures.check_extent(1, sum(array.size // len(array) for array in arrays), 0)
        are_ids = classes > 2 and (role == "target" or options.threshold is None) and all(map(_is_whole, arrays))
        read = list(map(_as_ids, arrays)) if are_ids else arrays
        for sample, ids in zip(found, masks.class_ids(read, options), strict=True):
            sample.masks[role] = ids
        if any(masks.looks_like_ids(array, options.ignore_index) for array in read):
            hints["ids"] = (
                f"its {role} is one float channel, so it is read as a binary score; pass ids as integers, "
                "or give class_names"
            )
    names.update(named | names)
    return found


def _is_whole(mask: NDArray[Any]) -> bool:
    return mask.dtype.kind != "f" or len(mask) > 1 or np.array_equal(mask, np.rint(mask), equal_nan=True)


def _as_ids(mask: NDArray[Any]) -> NDArray[Any]:
    """Among more than two classes, one channel of whole floats cannot be a binary score."""
    if mask.dtype.kind != "f" or len(mask) > 1:
        return mask
    return np.where(np.isnan(mask), NAN_CLASS, mask.astype(np.float64).clip(masks.IGNORED, 2**53)).astype(np.int64)


def _cells(sample: Sample, roles: list[str]) -> Iterator[tuple[int, Sample]]:
    """The columns that a sample fills, each with its own boxes. Without true ones, every column has the predicted."""
    yield 0, sample
    for column, role in enumerate(roles, 1):
        if role in sample.masks:
            own = {name: boxes for name, boxes in sample.boxes.items() if name == role or "target" not in sample.boxes}
            yield column, replace(sample, boxes=own)


def _window(sample: Sample, canvas: grid.Canvas, index: int, column: int) -> NDArray[np.uint8]:
    height, width = sample.sizes.cell(sample.options.scale)
    return tiles.from_origin(sample, canvas.window(index, column)[:, :height, :width])


def _paint(
    sample: Sample, span: value_range.Span, canvas: grid.Canvas, index: int, roles: list[str], areas: Counter[int]
) -> dict[str, NDArray[Any]]:
    """Fill one sample's cells, count its classes in `areas`, and give its arrays for the `.npz`."""
    size, shown = (sample.sizes.height, sample.sizes.width), sample.sizes.cell(sample.options.scale)
    image = np.full((*size, 3), canvas.grey, np.uint8)
    tiles.place(modes.PAINTERS[sample.options.mode](sample.values[0, 0], span), image)
    arrays: dict[str, NDArray[Any]] = {"image": image}
    for column, role in enumerate(["image", *roles]):
        pixels = image
        if role in sample.masks:
            ids = tiles.resized(sample.masks[role], *size)
            numbers, counts = np.unique(ids, return_counts=True)
            largest = np.argsort(-counts, kind="stable")[:_NAMED]
            areas.update(dict(zip(numbers[largest].tolist(), counts[largest].tolist(), strict=True)))
            arrays[role] = np.maximum(ids, masks.IGNORED)
            pixels = ((image.astype(np.uint16) + palettes.of_ids(ids) + 1) >> 1).astype(np.uint8)
            pixels[ids == NAN_CLASS] = palettes.NAN
        elif column:
            continue
        _window(sample, canvas, index, column)[0] = tiles.resized(pixels, *shown)
    return arrays


def _framed(
    canvas: grid.Canvas, headings: captions.Strip, roles: list[str], areas: Counter[int], names: dict[int, str]
) -> NDArray[np.uint8]:
    body = canvas.pixels[0]
    width = max(body.shape[1], legend.NARROWEST)
    names = names | {masks.IGNORED: "ignored", NAN_CLASS: "NaN"}
    listed = sorted((number for number, _ in areas.most_common(_LEGEND_ENTRIES)), key=lambda n: (n < 0, abs(n)))
    note = "and smaller classes" if len(areas) > len(listed) else ""
    key = legend.draw({n: names.get(n, f"class {n}") for n in listed}, note, width, headings.size, canvas.grey)
    top, bottom = headings.height, headings.height + len(body)
    pictures.check_extent(bottom + len(key), width, 0)
    sheet = np.full((bottom + len(key), width, 3), canvas.grey, np.uint8)
    sheet[top:bottom, : body.shape[1]], sheet[bottom:] = body, key
    for column in range(canvas.columns):
        left = canvas.origin(0, column)[1]
        sheet[:top, left : left + headings.width] = headings.draw(["image", *roles][column % canvas.span], canvas.grey)
    return sheet
