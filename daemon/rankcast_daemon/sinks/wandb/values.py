"""Events as the values of a W&B row. Pictures go as files, so that W&B shows the bytes that the run folder holds."""

from __future__ import annotations

import html
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import wandb
from numpy.typing import NDArray
from PIL import Image

from rankcast_core import limits
from rankcast_core.runfolder import layout
from rankcast_core.runfolder.events import Event
from rankcast_daemon.sinks.wandb import table

STEP = "global_step"
_BINS = 512
_TABLE_NAME_CHARACTERS = 100
_IGNORED = 255
_OTHERS = 254
_MASKS = {"target": "ground truth", "prediction": "prediction"}

Image.MAX_IMAGE_PIXELS = limits.PICTURE_PIXELS


def columns(event: Event) -> dict[str, Any]:
    """What the event adds to its row."""
    name, path = column(event), str(event.path)
    match event.kind:
        case "scalar":
            return {name: event.value}
        case "histogram":
            return {name: _histogram(event.data["counts"], event.data["edges"])}
        case "text" | "graph":
            return {name: page(str(event.data.get("text", "")))}
        case "video":
            return {name: wandb.Video(path, format="mp4" if path.endswith(".mp4") else "gif")}
        case "audio":
            return {name: wandb.Audio(path, sample_rate=event.data.get("sample_rate"))}
        case "segmentation" if "masks" in event.files:
            return {name: _image(event), _table_name(f"{name}_masks"): _mask_table(event)}
        case "table":
            return {_table_name(name): table.of_event(event)}
        case _:
            return {name: _image(event)}


def _table_name(name: str) -> str:
    """A table is also an artifact, whose name is shorter than a key's can be."""
    return name if len(name) <= _TABLE_NAME_CHARACTERS else layout.hashed_name(name[:80].rstrip("/"), name)


def _image(event: Event) -> wandb.Image:
    """With boxes, it is the picture without them, since W&B draws them itself and lets the reader filter them."""
    if not event.data.get("boxes") or "plain" not in event.files:
        return wandb.Image(str(event.path))
    names = {int(number): str(name) for number, name in (event.data.get("class_names") or {}).items()}
    unnamed = next(number for number in range(len(names) + 1) if number not in names)
    layers = {}
    for layer, boxes in event.data["boxes"].items():
        found = [_box(box, names, unnamed) for box in boxes]
        labels = {it["class_id"]: names.get(it["class_id"], "box") for it in found}
        layers[layer] = {"box_data": found, "class_labels": labels | names}
    return wandb.Image(str(event.files["plain"]), boxes=layers)


def _box(box: Mapping[str, Any], names: Mapping[int, str], unnamed: int) -> dict[str, Any]:
    number, score = box.get("class"), box.get("score")
    words = [] if number is None else [names.get(number, f"class {number}")]
    found = {
        "position": dict(zip(("minX", "minY", "maxX", "maxY"), box["box"], strict=True)),
        "domain": "pixel",
        "class_id": unnamed if number is None else number,
        "box_caption": " ".join(words if score is None else [*words, f"({score:.2f})"]),
    }
    return found if score is None else found | {"scores": {"score": score}}


def column(event: Event) -> str:
    """The key, unless W&B has its own use for that name or would fail to make a file name of it."""
    key = event.key.encode(errors="backslashreplace").decode() or event.kind
    if key == STEP or key.startswith("_"):
        key = f"logged/{key}"
    if event.kind in ("scalar", "histogram"):
        return key
    return layout.key_folder(key).relative_to(layout.MEDIA).as_posix() if _is_unfit(key) else key


def _is_unfit(key: str) -> bool:
    parts = key.split("/")
    return len(key.encode()) > 200 or not key.isprintable() or "\\" in key or any(p in ("", ".", "..") for p in parts)


def page(text: str) -> wandb.Html:
    body = html.escape(text).encode(errors="backslashreplace").decode()
    return wandb.Html(f'<meta charset="utf-8"><pre style="white-space:pre-wrap">{body}</pre>', inject=False)


def config(settings: Mapping[str, Any]) -> dict[str, Any]:
    """W&B fetches what looks like a reference to an artifact, with our credentials. Here it is only text."""
    return {f"logged/{name}" if name == "_wandb" else name: _inert(value) for name, value in settings.items()}


def _inert(value: Any) -> Any:
    if isinstance(value, str):
        return f" {value}" if value.startswith("wandb-artifact://") else value
    if isinstance(value, dict):
        return str(value) if value.get("_type") == "artifactVersion" else {k: _inert(v) for k, v in value.items()}
    return value


def _histogram(counts: list[float], edges: list[float]) -> wandb.Histogram:
    if not counts:
        counts, edges = [0], [0, 1]
    stride = math.ceil(len(counts) / _BINS)
    merged = [sum(counts[start : start + stride]) for start in range(0, len(counts), stride)]
    return wandb.Histogram(np_histogram=(merged, [*edges[:-1:stride], edges[-1]]))  # type: ignore[arg-type]


def mask_ids(present: list[int]) -> dict[int, int]:
    """Class id -> W&B's id. Those that fit keep their number, and so their colour from step to step."""
    mapping = {number: number for number in present if 0 <= number < _OTHERS}
    free = [number for number in range(_OTHERS) if number not in mapping]
    for number in present:
        if number < 0:
            mapping[number] = _IGNORED
        elif number not in mapping:
            mapping[number] = free.pop() if free else _OTHERS
    return mapping


def _mask_table(event: Event) -> wandb.Table:
    with np.load(event.files["masks"]) as file:
        arrays: dict[str, NDArray[Any]] = dict(file)
    masks = {name: array for name, array in arrays.items() if not name.startswith("image")}
    present = sorted({int(number) for mask in masks.values() for number in np.unique(mask)})
    mapping, names = mask_ids(present), event.data.get("class_names") or {}
    special = {_IGNORED: "ignored", _OTHERS: "other classes"}
    labels = {new: special.get(new) or str(names.get(str(old), old)) for old, new in mapping.items()}
    lookup = np.array([mapping[number] for number in present], np.uint8)
    captions = event.data.get("captions") or []
    rows = []
    for index in range(min(event.data["samples"], len(arrays))):
        layers: dict[str, dict[str, Any]] = {
            title: {"mask_data": lookup[np.searchsorted(present, masks[name])], "class_labels": labels}
            for role, title in _MASKS.items()
            if (name := f"{role}_{index}") in masks
        }
        pixels = arrays.get(f"image_{index}")
        if pixels is None:
            shape = next((np.shape(layer["mask_data"]) for layer in layers.values()), (1, 1))
            pixels = np.zeros((*shape, 3), np.uint8)
        caption = str(captions[index]) if index < len(captions) and captions[index] else None
        rows.append([wandb.Image(Image.fromarray(pixels), masks=layers or None, caption=caption)])
    return wandb.Table(columns=["Image"], data=rows)
