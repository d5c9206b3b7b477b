"""Writes run folders by hand, and drives an exporter as the collector does."""

import io
import time
import uuid
import wave

import numpy as np
from PIL import Image
from tensorboard.compat.proto import graph_pb2

from rankcast_core.runfolder import events


def picture(seed=0, size=(8, 12), format="PNG"):
    out = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), dtype=np.uint8)).save(out, format)
    return out.getvalue()


class Folder:
    def __init__(self, path):
        self.path, self.launches = path, 0
        path.mkdir(parents=True, exist_ok=True)
        self.launch()

    @property
    def length(self):
        return (self.path / "events.jsonl").stat().st_size

    def raw(self, data):
        with open(self.path / "events.jsonl", "ab") as file:
            file.write(data)

    def add(self, kind, key="", step=0, **fields):
        base = {"kind": kind, "launch": self.launches, "time": time.time(), "key": key, "step": step, "ranks": 1}
        self.raw(events.encode(base | fields))

    def launch(self, resume_step=None):
        self.launches += 1
        self.add("launch", id=uuid.uuid4().hex, world_size=1, resume_step=resume_step)

    def scalars(self, key, steps, offset=0, **fields):
        for step in steps:
            self.add("scalar", key, step, value=step + offset, **fields)

    def file(self, suffix, content):
        name = f"media/{uuid.uuid4().hex}{suffix}"
        (self.path / "media").mkdir(exist_ok=True)
        (self.path / name).write_bytes(content)
        return name

    def image(self, key, step, seed=None, size=(8, 12)):
        content = picture(step if seed is None else seed, size)
        self.add("image", key, step, path=self.file(".png", content), width=size[1], height=size[0])
        return content

    def every_kind(self, step=3):
        """One event of each kind. Returns the bytes of the files, by key."""
        sound, masks = io.BytesIO(), io.BytesIO()
        with wave.open(sound, "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(np.arange(800, dtype="<i2").tobytes())
        ids = np.repeat(np.array([-1, 0, 1, 300], np.int64), 24).reshape(8, 12)
        np.savez(masks, image_0=np.full((8, 12, 3), 90, np.uint8), target_0=ids, prediction_0=ids[::-1], target_1=ids)
        graph = graph_pb2.GraphDef(node=[{"name": "input", "op": "IO"}]).SerializeToString()
        made = {"clip": picture(1, format="GIF"), "seg": picture(2), "sound": sound.getvalue(), "film": b"not decoded"}
        size = {"width": 12, "height": 8}
        self.add("config", config={"lr": 0.1, "net": {"depth": 3, "norm": True}, "name": "a"})
        self.add("scalar", "train/loss", step, value=0.5)
        self.add("histogram", "w", step, edges=[0, 1, 2], counts=[3, 4], nonfinite=2, sum=7.5, sum_squares=9.75)
        self.add("text", "note", step, text="<b>héllo</b> 世界")
        made["grid"] = self.image("grid", step)
        self.add("video", "clip", step, path=self.file(".gif", made["clip"]), frames=1, fps=4, **size)
        gif = {"gif": self.file(".gif", made["clip"])}
        self.add("video", "film", step, path=self.file(".mp4", made["film"]), files=gif, frames=1, fps=4, **size)
        extra = {"files": {"masks": self.file(".npz", masks.getvalue())}, "class_names": {"1": "cat", "300": "dog"}}
        self.add("segmentation", "seg", step, path=self.file(".png", made["seg"]), samples=2, **extra, **size)
        self.add(
            "audio", "sound", step, path=self.file(".wav", made["sound"]), sample_rate=8000, channels=1, frames=800
        )
        self.add("graph", "graph", path=self.file(".pb", graph), text="Net\n  (fc): Linear")
        return made


class Driver:
    """Polls an exporter, and keeps what it printed in `out` and `err`."""

    def __init__(self, folder, exporter):
        self.folder, self.exporter, self.out, self.err = folder, exporter, [], []

    def until(self, condition, timeout=90):
        deadline = time.monotonic() + timeout
        while True:
            for stream, text in self.exporter.poll(time.monotonic(), self.folder.length):
                getattr(self, stream).append(text)
            if condition():
                return
            assert time.monotonic() < deadline, (self.exporter.error, self.exporter.cursor, self.err)
            time.sleep(0.005)

    def catch_up(self):
        self.until(lambda: self.exporter.cursor == self.folder.length and not self.exporter.error)

    def finish(self):
        self.exporter.finish()
        self.until(lambda: self.exporter.finished)
