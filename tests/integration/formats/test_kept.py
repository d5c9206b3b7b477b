"""What each version wrote, as `record.py` recorded it, must stay readable."""

import contextlib
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import zmq
from PIL import Image

import rankcast
from rankcast_core.protocol import wire
from rankcast_core.spool.folders import Spool
from rankcast_core.transport.connection import Connection
from rankcast_core.transport.dead_rings import DeadRingUploader
from rankcast_core.transport.discovery import GivenAddress
from tests.support import jobs
from tests.support.tensorboard import Reader
from tests.support.trainer import await_empty_spool

VERSIONS = sorted((Path(__file__).parents[2] / "formats").glob("v[0-9]*"))
pytestmark = pytest.mark.parametrize("kept", VERSIONS, ids=lambda path: path.name)
PIXELS = (np.arange(48).reshape(3, 4, 4) * 5).transpose(1, 2, 0)


def curve(history, key):
    return [(point.step, point.value, point.ranks) for point in history.scalars(key)]


def pixels(history):
    with Image.open(history.media("picture")[0].path) as image:
        return np.asarray(image.convert("RGB"))


@pytest.mark.filterwarnings("error")
def test_the_run_folder_is_read(kept):
    history = rankcast.read(kept / "run")
    assert curve(history, "loss") == [(0, 1.0, 2), (1, 1.0, 1), (2, 20.0, 1)]
    assert math.isnan(history.scalars("odd")[0].value)
    assert history.config == {"lr": 0.01}
    is_first = kept.name == "v1"
    assert history.by_rank("b").values.tolist() == ([] if is_first else [[-1, -2]])
    assert [point.max_rank for point in history.scalars("loss")] == ([None] * 3 if is_first else [1, 0, 0])
    assert history.outcome == (None if is_first else "finished")
    assert history.counts == {"accepted": 14 if is_first else 16, "dropped": 0, "rejected": 0, "late": 1, "failed": 0}
    assert history.texts("note")[0].text == "héllo"
    assert [(item.counts, item.nonfinite) for item in history.histograms("weights")] == [([1, 2], 1)]
    media = [item for key in history.keys() for item in history.media(key)]  # noqa: SIM118
    assert sorted(item.kind for item in media) == ["audio", "graph", "image", "segmentation", "video"]
    assert all(item.path.is_file() for item in media)
    assert np.array_equal(pixels(history), PIXELS)


def test_the_run_folder_is_resumed_and_reaches_a_new_sink(tmp_path, kept):
    folder = shutil.copytree(kept / "run", tmp_path / "run")
    with rankcast.init(folder, resume_step=3) as run:
        run.scalar("loss", 30.0, 3)
    board = Reader(folder)
    assert board.scalars("loss") == [(0, 0.0), (1, 1.0), (2, 20.0), (3, 30.0)]
    assert board.tags("images") == ["clip", "masks", "picture"]


def test_the_offer_and_then_the_rest_of_its_ring_are_delivered(tmp_path, kept):
    ring = Path(shutil.copy(next(kept.glob("*.ring")), tmp_path))
    recorded = (kept / "offer.bin").read_bytes()
    with jobs.daemon(tmp_path / "root") as daemon:
        with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
            socket.linger, socket.rcvtimeo = 0, 30_000
            socket.connect(daemon.address)
            offset = jobs.wait_for(lambda: socket.send(recorded) or wire.decode(socket.recv()).offset)
        assert offset == wire.decode(recorded).end
        with contextlib.closing(Connection(GivenAddress(daemon.address))) as link:
            dead_rings = DeadRingUploader()
            jobs.wait_for(
                lambda: dead_rings.advance([ring], lambda upload: upload.take(link.ask(*upload.offer())) or True)
            )
        await_empty_spool()
    history = rankcast.read(tmp_path / "root/example")
    assert (curve(history, "loss"), curve(history, "count")) == ([(0, 0.5, 1), (1, 0.25, 1)], [(1, 3, 1)])
    assert history.config == {"lr": 0.1}
    assert np.array_equal(pixels(history), PIXELS)


def test_the_inbox_is_drained(tmp_path, kept):
    spool = Spool.find()
    spool.lock_inbox(tmp_path).release()
    shutil.copytree(kept / "inbox", spool.inbox_dir(tmp_path), dirs_exist_ok=True)
    jobs.cli("drain")
    history = rankcast.read(tmp_path)
    assert curve(history, "loss") == [(0, 0.0, 1), (1, 0.5, 1), (2, 1.0, 1)]
    assert [item.text for item in history.texts("note")] == ["kept"]
