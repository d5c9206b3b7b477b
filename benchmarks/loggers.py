"""Each logger behind the same five calls, used as its own manual suggests.

A method named after a kind of work takes `(value, step)`. `settle` waits for work in the background, and `close`
returns how many values of each kind can be read back.
"""

import importlib
import os
import queue
import shutil
import struct
import threading
import time
from collections import Counter

import msgpack
import numpy as np
import torch

from benchmarks.work import KEYS

RING_BYTES = 128 << 20


def kind_of(key):
    return "scalars" if key.lstrip("/") in KEYS else key.lstrip("/")


def as_bytes(batch):
    return (batch * 255).to(torch.uint8)


def tiled(batch):
    """H,W,3 bytes, eight across, for the loggers that have no grid of their own."""
    _, channels, height, width = batch.shape
    rows = as_bytes(batch).view(-1, 8, channels, height, width)
    return rows.permute(0, 3, 1, 4, 2).reshape(-1, 8 * width, channels).numpy()


def count_event_files(folder):
    from tensorboard.compat.proto.event_pb2 import Event

    found = Counter()
    for path in folder.rglob("events.out.tfevents.*"):
        with open(path, "rb") as file:
            while head := file.read(12):
                record = file.read(struct.unpack_from("<Q", head)[0] + 4)[:-4]
                found.update(kind_of(value.tag) for value in Event.FromString(record).summary.value)
    return found


class Logger:
    def settle(self):
        pass


class Floor(Logger):
    """A plain copy into memory of the ring's size, after packing for numbers."""

    def __init__(self, folder):
        self._memory, self._at, self._found = np.ones(RING_BYTES, np.uint8), 0, Counter()
        self._view, self._pack = memoryview(self._memory), msgpack.Packer().pack

    def scalar(self, value, step):
        packed = self._pack((step, time.time(), "scalar", value))
        at = self._at
        self._at = end = at + len(packed)
        self._view[at:end] = packed

    scalars = scalar

    def images(self, value, step):
        source = value.numpy().reshape(-1).view(np.uint8)
        at = self._at if self._at + source.size <= RING_BYTES - (8 << 20) else 0
        self._at = end = at + source.size
        self._memory[at:end] = source

    video = histogram = images

    def close(self):
        return None


class WarmCopy(Floor):
    """A plain copy into the same tensor each time, which the CPU's cache favours."""

    def __init__(self, folder):
        super().__init__(folder)
        self._targets = {}

    def images(self, value, step):
        if value.shape not in self._targets:
            self._targets[value.shape] = torch.zeros_like(value)
        self._targets[value.shape].copy_(value)

    video = histogram = images


class Rankcast(Logger):
    def __init__(self, folder):
        import rankcast

        self._folder, self.run = folder, rankcast.init(folder, sinks=["tensorboard"], strict=True)

    def scalar(self, value, step):
        self.run.scalar("scalar", value, step)

    def scalars(self, value, step):
        self.run.scalars(value, step)

    def images(self, value, step):
        self.run.images("images", value, step)

    def video(self, value, step):
        self.run.video("video", value, step)

    def histogram(self, value, step):
        self.run.histogram("histogram", value, step)

    def settle(self):
        assert self.run.flush(600).pending == 0

    def finish(self):
        self.run.close()

    def close(self):
        self.finish()
        return count_event_files(self._folder)


class SummaryWriter(Logger):
    module = "torch.utils.tensorboard"

    def __init__(self, folder):
        self._folder, self._writer = folder, importlib.import_module(self.module).SummaryWriter(str(folder))

    def scalar(self, value, step):
        self._writer.add_scalar("scalar", value, step)

    def scalars(self, value, step):
        for key, number in value.items():
            self._writer.add_scalar(key, number, step)

    def images(self, value, step):
        self._writer.add_images("images", value, step)

    def video(self, value, step):
        self._writer.add_video("video", value[None], step)

    def histogram(self, value, step):
        self._writer.add_histogram("histogram", value, step)

    def settle(self):
        self._writer.flush()

    def finish(self):
        self._writer.close()

    def close(self):
        self.finish()
        return count_event_files(self._folder)


class TensorboardX(SummaryWriter):
    module = "tensorboardX"

    def settle(self):
        pending = self._writer.file_writer.event_writer._event_queue  # its flush does not wait for this
        while not pending.empty():
            time.sleep(0.01)
        super().settle()


class Wandb(Logger):
    module = "wandb"

    def __init__(self, folder):
        folder.mkdir()
        self._folder, self._api = folder, importlib.import_module(self.module)
        self._run = self._start()

    def _start(self):
        return self._api.init(dir=self._folder, mode="offline", settings={"silent": True})

    def scalar(self, value, step):
        self._run.log({"scalar": value})

    def scalars(self, value, step):
        self._run.log(value)

    def images(self, value, step):
        self._run.log({"images": self._api.Image(tiled(value))})

    def video(self, value, step):
        self._run.log({"video": self._api.Video(as_bytes(value).numpy(), fps=4, format="gif")})

    def histogram(self, value, step):
        self._run.log({"histogram": self._api.Histogram(value.numpy())})

    def settle(self):
        self._run.summary.get("scalar")  # a round trip behind everything sent so far

    def close(self):
        from tests.support import wandb_log

        self._run.finish()
        return Counter(kind_of(key) for row in wandb_log.log(self._folder).rows for key in row)


class Trackio(Wandb):
    module = "trackio"

    def __init__(self, folder):
        os.environ["TRACKIO_DIR"] = str(folder)
        super().__init__(folder)
        if not shutil.which("ffmpeg"):
            import imageio_ffmpeg

            (folder / "ffmpeg").symlink_to(imageio_ffmpeg.get_ffmpeg_exe())
            os.environ["PATH"] += f"{os.pathsep}{folder}"

    def _start(self):
        return self._api.init("bench", "bench", embed=False, auto_log_cpu=False, auto_log_gpu=False)

    def settle(self):
        time.sleep(0.7)  # it has no flush, and writes twice a second

    def close(self):
        from trackio.sqlite_storage import SQLiteStorage

        self._api.finish()
        return Counter(kind_of(key) for row in SQLiteStorage.get_logs("bench", "bench") for key in row)


class Rerun(Logger):
    """To a file. It stores raw pixels, and encodes nothing."""

    def __init__(self, folder):
        import rerun

        folder.mkdir()
        self._api, self._path, self._stream = rerun, folder / "run.rrd", rerun.RecordingStream("bench")
        self._stream.save(self._path)

    def _log(self, key, item, step):
        self._stream.set_time("step", sequence=step)
        self._stream.log(key, item)

    def scalar(self, value, step):
        self._log("scalar", self._api.Scalars(value), step)

    def scalars(self, value, step):
        self._stream.set_time("step", sequence=step)
        for key, number in value.items():
            self._stream.log(key, self._api.Scalars(number))

    def images(self, value, step):
        self._log("images", self._api.Image(tiled(value)), step)

    def video(self, value, step):
        self._log("video", self._api.Tensor(as_bytes(value).numpy()), step)

    def histogram(self, value, step):
        self._log("histogram", self._api.BarChart(np.histogram(value.numpy(), 64)[0]), step)

    def settle(self):
        self._stream.flush()

    def close(self):
        from rerun.chunk import RrdReader

        self._stream.disconnect()
        found = Counter()
        for chunk in RrdReader(self._path).stream():
            found[kind_of(str(chunk.entity_path))] += chunk.num_rows
        return found


class OwnThread(Logger):
    """The best that a user could do alone: a copy, a queue, and rankcast's encoders on a thread. A kill loses it."""

    def __init__(self, folder):
        from rankcast_daemon.sinks.tensorboard.sink import TensorBoardSink

        folder.mkdir()
        self._folder, self._sink, self._queue = folder, TensorBoardSink(folder, {}, None), queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def scalar(self, value, step):
        self._queue.put(("scalars", {"scalar": value}, step, time.time()))

    def scalars(self, value, step):
        self._queue.put(("scalars", dict(value), step, time.time()))

    def images(self, value, step):
        self._queue.put(("images", value.clone(), step, time.time()))

    def video(self, value, step):
        self._queue.put(("video", value.clone(), step, time.time()))

    def histogram(self, value, step):
        self._queue.put(("histogram", value.clone(), step, time.time()))

    def _work(self):
        from rankcast_daemon import Event

        while True:
            kind, value, step, now = self._queue.get()
            if kind == "settle":
                self._sink.flush()
                value.set()
            elif kind == "scalars":
                self._sink.write([Event("scalar", 1, now, key, step, 1, value=x) for key, x in value.items()])
            else:
                made = self._render(kind, value.numpy(), step)
                path = made.file and self._folder / f"{kind}-{step}{made.file.suffix}"
                if path:
                    path.write_bytes(made.file.content)
                self._sink.write([Event(made.kind, 1, now, kind, step, 1, path=path, data=made.data)])

    def _render(self, kind, array, step):
        from rankcast_core.protocol.parcel import Parcel
        from rankcast_daemon.render.kinds import render

        if kind == "histogram":
            return render(kind, kind, step, [(0, Parcel({}, {"values": [array]}))])
        layouts = ["NCHW" if kind == "images" else "TCHW"]
        return render(kind, kind, step, [(0, Parcel({"layouts": layouts}, {"batch": [array]}))])

    def settle(self):
        done = threading.Event()
        self._queue.put(("settle", done, 0, 0))
        done.wait()

    def close(self):
        self.settle()
        self._sink.close()
        return count_event_files(self._folder)


LOGGERS = {
    "floor": Floor,
    "warm copy": WarmCopy,
    "rankcast": Rankcast,
    "SummaryWriter": SummaryWriter,
    "tensorboardX": TensorboardX,
    "wandb": Wandb,
    "Rerun": Rerun,
    "trackio": Trackio,
    "own thread": OwnThread,
}
PEERS = list(LOGGERS)[3:]
