"""The real calls and the real renderers, joined by the real parcel format but with no ring or daemon between them."""

import io
import json

import numpy as np
from PIL import Image, ImageSequence

from rankcast._api import recorder
from rankcast._api.media_calls import MediaCalls
from rankcast._api.table_calls import TableCalls
from rankcast._encode.arrays import ParcelLayout
from rankcast_core.protocol import parcel
from rankcast_daemon.render.kinds import render


def packed(payload):
    source = ParcelLayout(payload)
    buffer = memoryview(bytearray(source.size))
    source.copy_into(buffer)
    return parcel.unpack(buffer)


class _Keeper(recorder.Recorder):
    """Keeps each parcel in a list."""

    def __init__(self, calls):
        super().__init__(0, 1, None, strict=True)
        self._calls = calls

    def parcel(self, kind, key, step, ranks, encode, max_images=None, call=None):
        self._calls.records.append((kind, key, packed(encode(max_images))))
        return True

    def takes_part(self, key, ranks):
        return True

    def reject(self, key, error):
        raise error


class Recorder(MediaCalls, TableCalls):
    """Strict, and each call stands for the next rank."""

    def __init__(self):
        self.records = []
        self._recorder = _Keeper(self)

    def render(self):
        """All records since the last time, as one point."""
        records, self.records = self.records, []
        rendered = render(records[0][0], records[0][1], 0, list(enumerate(record[2] for record in records)))
        json.dumps(rendered.data, allow_nan=False)
        return rendered


def logged(call, value, **options):
    recorder = Recorder()
    getattr(recorder, call)("key", value, 0, **options)
    return recorder.render()


def pixels(rendered):
    return np.asarray(Image.open(io.BytesIO(rendered.file.content)))


def comparable(content):
    """A PNG's pixels, and any other file's bytes. Now and then ISA-L packs the same pixels into other bytes."""
    if not content.startswith(b"\x89PNG"):
        return content
    image = Image.open(io.BytesIO(content))
    return image.mode, image.size, image.tobytes()


def picture(value, **options):
    return pixels(logged("images", value, **options))


def gif_frames(content):
    """T,H,W,3, and each frame's milliseconds."""
    found = [
        (np.asarray(frame.convert("RGB")), frame.info["duration"])
        for frame in ImageSequence.Iterator(Image.open(io.BytesIO(content)))
    ]
    return np.stack([frame for frame, _ in found]), [duration for _, duration in found]


def tiled(images, columns, padding=2, grey=0):
    """torchvision's grid of H,W,C images of one size, built by joining rather than by indexing as the renderer does."""
    cells = [np.broadcast_to(image, (*image.shape[:2], 3)) for image in images]
    if len(cells) == 1:
        return cells[0]
    cells += [np.full_like(cells[0], grey)] * (-len(cells) % columns)
    cells = [np.pad(cell, ((padding, 0), (padding, 0), (0, 0)), constant_values=grey) for cell in cells]
    sheet = np.vstack([np.hstack(cells[start : start + columns]) for start in range(0, len(cells), columns)])
    return np.pad(sheet, ((0, padding), (0, padding), (0, 0)), constant_values=grey)
