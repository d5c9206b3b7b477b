"""Where things are in a finished picture, as fields of its event: each rank's tiles, and the boxes."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rankcast_core.schema import pictures
from rankcast_daemon.render.draw.marks import Boxes
from rankcast_daemon.render.draw.samples import Sample
from rankcast_daemon.render.parts import Parts

_MOST_TILES = 20_000
_MOST_BOXES = 10_000
_LAYERS = {"prediction": "predictions", "target": "ground_truth"}
_FIRST_NAME_ID = 1 << 24


class Tile(NamedTuple):
    sample: Sample
    """With the boxes that this tile shows."""
    top: int
    left: int


def of_ranks(parts: Parts, tiles: Sequence[Tile]) -> dict[str, Any]:
    """Nothing for a picture of rank 0 alone. A lone part of another rank may be all that came of a gather."""
    if not any(rank for rank, _ in parts) or len(tiles) > _MOST_TILES:
        return {}
    return {
        "tile_ranks": [tile.sample.rank for tile in tiles],
        "tiles": [[left, top, *reversed(sample.sizes.cell(sample.options.scale))] for sample, top, left in tiles],
    }


def of_boxes(tiles: Sequence[Tile]) -> dict[str, Any]:
    """The boxes of a still picture, each cut to its own image. Nothing if there are none, or too many for an event."""
    count = sum(s.sizes.views * boxes.corners.shape[1] for s, _, _ in tiles for boxes in s.boxes.values())
    if not 0 < count <= _MOST_BOXES:
        return {}
    layers: dict[str, list[dict[str, Any]]] = {}
    names: dict[str, str] = {}
    for tile in tiles:
        for role, boxes in tile.sample.boxes.items():
            layer, scores = layers.setdefault(_LAYERS[role], []), boxes.scores[0].tolist()
            for index, corners in _placed(tile, boxes):
                number = _class_id(boxes.labels[index], boxes.names, names) if boxes.labels else None
                score = float(f"{scores[index]:.6g}") if scores and math.isfinite(scores[index]) else None
                layer.append({"box": corners, "class": number, "score": score})
    return {"boxes": layers, "class_names": names}


def _placed(tile: Tile, boxes: Boxes) -> Iterator[tuple[int, list[float]]]:
    sizes, options = tile.sample.sizes, tile.sample.options
    own = np.array([sizes.width, sizes.height])
    shown = np.array([pictures.scaled(length, options.scale) for length in own])
    corners = np.sort(boxes.corners[0], axis=1)
    is_seen = np.isfinite(corners).all(axis=(1, 2)) & ((corners[:, 1] >= 0) & (corners[:, 0] < own)).all(axis=1)
    corners = corners.clip(0, own) * shown / own
    if options.origin == "lower":
        corners[..., 1] = shown[1] - corners[:, ::-1, 1]
    for view in range(sizes.views):
        row, column = divmod(view, pictures.square_side(sizes.views))
        moved = (corners + shown * (column, row) + (tile.left, tile.top)).round(2).reshape(-1, 4)
        yield from zip(np.flatnonzero(is_seen).tolist(), moved[is_seen].tolist(), strict=True)


def _class_id(label: int | str, given: Mapping[int, str], names: dict[str, str]) -> int | None:
    """Also notes its name in `names`. A label that is text gets an id from its hash, the same at every step."""
    if isinstance(label, int):
        names[str(label)] = given.get(label, f"class {label}")
        return label
    if not label:
        return None
    number = _FIRST_NAME_ID + zlib.crc32(label.encode(errors="replace")) % _FIRST_NAME_ID
    while names.setdefault(str(number), label) != label:
        number += 1
    return number
