"""`wandb.Image` and `wandb.Video`."""

import importlib.util
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast._adapters.arguments import log_images
from rankcast._api.run import Run
from rankcast._api.types import Ranks
from rankcast._encode import checks
from rankcast._encode.arrays import Payload, as_array, is_tensor
from rankcast._encode.pictures.figure import encode_figure
from rankcast._encode.pictures.images import Request, from_pil, is_pil
from rankcast.wandb._media import Media, as_path, is_file, once, to_numpy
from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol import clip_files

_ACROSS, _GAP = 8, 2
_OVERSHOOT = 0.25
"""A decoder's output strays a little outside its range."""


def is_figure(value: Any) -> bool:
    kind = getattr(sys.modules.get("matplotlib.artist"), "Artist", ())
    return isinstance(value, kind) or (value is not None and value is sys.modules.get("matplotlib.pyplot"))


def to_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    """A copy. The range is the first of 0 to 1, -1 to 1 and 0 to 255 that fits, or else the values' own."""
    if values.dtype == np.uint8:
        return values.copy()
    finite = values if (is_finite := np.isfinite(values)).all() else values[is_finite]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
    if values.dtype.kind in "fb" and max(-low, high) <= 1 + _OVERSHOOT:
        low, high = 0 if low >= -_OVERSHOOT else -1, 1
    elif low > -1 and high < 256 and (values.dtype.kind != "f" or high > 16):
        low, high = 0, 255
    scaled = (values.astype(np.float32) - low) * (255 / (high - low or 1)) + 0.5
    return np.nan_to_num(scaled, copy=False).clip(0, 255).astype(np.uint8)


class Classes(list[Mapping[str, Any]]):
    """For an `Image`: the `id` and `name` of each class."""

    def __init__(self, class_set: Iterable[Mapping[str, Any]]) -> None:
        super().__init__(class_set)


class Image(Media):
    """An array H,W(,C), a tensor (N,)(C,)H,W, a PIL image, a matplotlib figure or a file."""

    MAX_ITEMS = 108
    """wandb's limit on a list, which scripts read and set. It has no effect here."""
    _pixels: NDArray[np.uint8]

    def __init__(
        self,
        data_or_path: Any,
        mode: str | None = None,
        caption: Any = None,
        grouping: int | None = None,
        classes: Any = None,
        boxes: Mapping[str, Any] | None = None,
        masks: Mapping[str, Any] | None = None,
        file_type: str | None = None,
        normalize: bool = True,
    ) -> None:
        self._caption = getattr(data_or_path, "_caption", None) if caption is None else str(caption)
        with self._reading():
            self._pixels = _pixels(data_or_path, normalize)
            self._class_names = {it["id"]: it["name"] for it in classes or ()}
            for layer in (*(masks or {}).values(), *(boxes or {}).values()):
                self._class_names |= layer.get("class_labels") or {}
            self._masks = {name: _mask(layer) for name, layer in (masks or {}).items()}
            self._boxes = {
                name: [_box(box, self._pixels.shape) for box in layer["box_data"]]
                for name, layer in (boxes or {}).items()
            }

    @property
    def image(self) -> Any:
        import PIL.Image

        self.snapshot()
        return PIL.Image.fromarray(self._pixels[..., 0] if self._pixels.shape[2] == 1 else self._pixels)

    def send(self, run: Run, key: str, step: int, ranks: Ranks) -> None:
        Images([self]).send(run, key, step, ranks)

    def as_cell(self) -> Any:
        return Images([self]).as_cell()


class Images(Media):
    """A list of them, which becomes one grid."""

    def __init__(self, images: list[Image]) -> None:
        self._images = images
        for image in images:
            image.snapshot()

    def _arguments(self) -> tuple[list[NDArray[np.uint8]], dict[int, str] | None, dict[str, Any]]:
        """The batch, its class names and the other options of `Run.images`."""
        images = self._images
        batch, names = [it._pixels for it in images], {k: v for it in images for k, v in it._class_names.items()}
        options: dict[str, Any] = {"layout": "NHWC"} | ({} if images[1:] else {"padding": 0})
        if all(pixels.shape[2] == 4 for pixels in batch):
            options["mode"] = "rgba"
        else:
            batch = [pixels[..., :3] for pixels in batch]
        if any(image._caption for image in images):
            options["captions"] = [image._caption or "" for image in images]
        for argument, is_truth in (("boxes", False), ("target_boxes", True)):
            found = [
                [box for name, boxes in it._boxes.items() if _is_truth(name) == is_truth for box in boxes]
                for it in images
            ]
            if any(found):
                options[argument] = list(map(_as_columns, found))
        return batch, names or None, options

    def as_cell(self) -> Any:
        if any(image._masks for image in self._images):
            once.warn(
                "", "masks", "a table's images are shown without their masks; log those under a key of their own."
            )
        batch, names, options = self._arguments()
        return Request(batch, "", {}, is_gather=False, class_names=names, **options)

    def send(self, run: Run, key: str, step: int, ranks: Ranks) -> None:
        images, (batch, names, options) = self._images, self._arguments()
        masks = {
            name: [it._masks[name] if name in it._masks else np.full(it._pixels.shape[:2], -1) for it in images]
            for name in dict.fromkeys(name for image in images for name in image._masks)
        }
        if masks:
            log_images(run, key, batch, step, masks, names, ranks=ranks, **options)
        else:
            run.images(key, batch, step, class_names=names, ranks=ranks, **options)


def _pixels(data: Any, normalize: bool) -> NDArray[np.uint8]:
    """H,W,C."""
    if isinstance(data, Image):
        data.snapshot()
        return data._pixels
    if is_file(data):
        import PIL.Image

        with PIL.Image.open(data) as opened:
            data = opened.copy()
    if is_figure(data):
        values = encode_figure(data.gcf() if hasattr(data, "gcf") else data, None).arrays["batch"][0].data[..., :3]
    else:
        values = from_pil(data, keep_palette=False).data if is_pil(data) else to_numpy(data)
    shape = values.shape
    while values.ndim > 3 and 1 in values.shape[:-2]:
        values = values.squeeze(values.shape.index(1))
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim in (3, 4) and len(shape) > 2:
        may_lead, may_end = values.shape[-3] in (1, 3, 4), values.shape[-1] in (1, 3, 4)
        if may_lead and (is_tensor(data) or not may_end):
            values = np.moveaxis(values, -3, -1)
    if values.ndim not in (3, 4) or values.shape[-1] not in (1, 3, 4) or not values.size:
        raise InvalidRecord(f"its shape is {shape}; pass H,W, or H,W,C or C,H,W with 1, 3 or 4 channels")
    pixels = to_bytes(values) if normalize else np.nan_to_num(values).clip(0, 255).astype(np.uint8)
    return pixels if pixels.ndim == 3 else _grid(pixels)


def _grid(batch: NDArray[np.uint8]) -> NDArray[np.uint8]:
    across = min(len(batch), _ACROSS)
    cells = np.pad(batch, ((0, -len(batch) % across), (_GAP, 0), (_GAP, 0), (0, 0)))
    rows = [np.concatenate(cells[start : start + across], axis=1) for start in range(0, len(cells), across)]
    return np.pad(np.concatenate(rows), ((0, _GAP), (0, _GAP), (0, 0)))


def _mask(layer: Mapping[str, Any]) -> NDArray[Any]:
    if "path" in layer:
        import PIL.Image

        return np.array(PIL.Image.open(layer["path"]))
    return to_numpy(layer["mask_data"]).astype(np.int32)


def _is_truth(name: str) -> bool:
    return any(word in name.lower() for word in ("truth", "target", "label")) or name.lower() == "gt"


def _box(box: Mapping[str, Any], shape: tuple[int, ...]) -> tuple[list[float], int, float | None]:
    """Its corners in pixels, its class, and its first score."""
    place = box["position"]
    if "middle" in place:
        (x, y), right, down = place["middle"], place["width"] / 2, place["height"] / 2
        corners = [x - right, y - down, x + right, y + down]
    else:
        corners = [place[name] for name in ("minX", "minY", "maxX", "maxY")]
    scales = (1, 1) if box.get("domain") == "pixel" else (shape[1], shape[0])
    score = next(map(float, (box.get("scores") or {}).values()), None)
    return [float(it) * scales[at % 2] for at, it in enumerate(corners)], int(box.get("class_id", 0)), score


def _as_columns(boxes: list[Any]) -> dict[str, Any]:
    corners, classes, scores = zip(*boxes, strict=True) if boxes else ((), (), ())
    columns = {"boxes": np.array(corners).reshape(-1, 4), "labels": list(classes)}
    return columns | ({"scores": np.array(scores)} if scores and None not in scores else {})


class Video(Media):
    """An array (N,)T,C,H,W, or a file. The daemon decodes that, and needs PyAV unless it is a GIF."""

    def __init__(
        self, data_or_path: Any, caption: Any = None, fps: float | None = None, format: str | None = None, **_: Any
    ) -> None:
        self._options: dict[str, Any] = {"fps": fps or 4, "padding": 0}
        self._is_file = is_file(data_or_path)
        with self._reading():
            if self._is_file:
                format = format or str(data_or_path).rpartition(".")[2].lower()
                with as_path(data_or_path) as path:
                    self._clips = np.fromfile(path, np.uint8)
            else:
                self._clips = to_bytes(to_numpy(data_or_path))
            if caption is not None:
                self._options["captions"] = [str(caption)] + [""] * (len(self._clips) - 1) * (self._clips.ndim == 5)
            if format in ("mp4", "webm", "ogg") and importlib.util.find_spec("av"):
                self._options["format"] = "mp4"

    def send(self, run: Run, key: str, step: int, ranks: Ranks) -> None:
        def encode(_: int | None) -> Payload:
            run._recorder.stream.require_version(2, "video files")
            options = checks.options(**{name: it for name, it in self._options.items() if name != "captions"})
            captions = {"captions": self._options["captions"]} if "captions" in self._options else {}
            return Payload(options | captions, {clip_files.FILE: [as_array(self._clips)]})

        if self._is_file:
            run._recorder.parcel("video", key, step, ranks, encode)
        else:
            run.video(key, self._clips, step, ranks=ranks, **self._options)
