"""The real calls and the real renderers, joined by the real parcel format but with no ring or daemon between them."""

import io
import json

import numpy as np
from PIL import Image, ImageSequence

from rankcast._arrays import Packing
from rankcast._media import MediaCalls
from rankcast_core import parcel
from rankcast_daemon.render import render


def packed(cargo):
    packing = Packing(cargo)
    buffer = memoryview(bytearray(packing.size))
    packing.copy_into(buffer)
    return parcel.unpack(buffer)


class Recorder(MediaCalls):
    """Strict, and each call stands for the next rank."""

    def __init__(self):
        self._others, self._layouts, self.records = frozenset(), {}, []

    def _log(self, kind, key, step, ranks, build, max_images=None):
        self.records.append((kind, key, packed(build(max_images))))
        return True

    def _takes_part(self, key, ranks):
        return True

    def _reject(self, key, error):
        raise error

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


def picture(value, **options):
    return pixels(logged("images", value, **options))


def gif_frames(content):
    """T,H,W,3, and each frame's milliseconds."""
    found = [
        (np.asarray(frame.convert("RGB")), frame.info["duration"])
        for frame in ImageSequence.Iterator(Image.open(io.BytesIO(content)))
    ]
    return np.stack([frame for frame, _ in found]), [duration for _, duration in found]
