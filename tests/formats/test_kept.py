"""What version 1 wrote, as `record.py` recorded it, must stay readable."""

import contextlib
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import zmq
from PIL import Image

import rankcast
from rankcast_core import wire
from rankcast_core.convoy import Convoy
from rankcast_core.endpoint import GivenAddress
from rankcast_core.link import Link
from rankcast_core.selfstart import take_home
from rankcast_core.spool import Spool
from tests.faults.trainer import await_empty_spool
from tests.support import jobs
from tests.support.tensorboard import Reader

KEPT = Path(__file__).with_name("v1")
PIXELS = (np.arange(48).reshape(3, 4, 4) * 5).transpose(1, 2, 0)


def curve(history, key):
    return [(point.step, point.value, point.ranks) for point in history.scalars(key)]


def pixels(history):
    with Image.open(history.media("picture")[0].path) as image:
        return np.asarray(image.convert("RGB"))


@pytest.mark.filterwarnings("error")
def test_the_run_folder_is_read():
    history = rankcast.read(KEPT / "run")
    assert curve(history, "loss") == [(0, 1.0, 2), (1, 1.0, 1), (2, 20.0, 1)]
    assert math.isnan(history.scalars("odd")[0].value)
    assert history.config == {"lr": 0.01}
    assert history.counts == {"accepted": 14, "dropped": 0, "rejected": 0, "late": 1, "failed": 0}
    assert history.texts("note")[0].text == "héllo"
    assert [(item.counts, item.nonfinite) for item in history.histograms("weights")] == [([1, 2], 1)]
    media = [item for key in history.keys() for item in history.media(key)]  # noqa: SIM118
    assert sorted(item.kind for item in media) == ["audio", "graph", "image", "segmentation", "video"]
    assert all(item.path.is_file() for item in media)
    assert np.array_equal(pixels(history), PIXELS)


def test_the_run_folder_is_resumed_and_reaches_a_new_sink(tmp_path):
    folder = shutil.copytree(KEPT / "run", tmp_path / "run")
    with rankcast.init(folder, resume_step=3) as run:
        run.scalar("loss", 30.0, 3)
    board = Reader(folder)
    assert board.scalars("loss") == [(0, 0.0), (1, 1.0), (2, 20.0), (3, 30.0)]
    assert board.tags("images") == ["clip", "masks", "picture"]


def test_the_offer_and_then_the_rest_of_its_ring_are_delivered(tmp_path):
    ring = Path(shutil.copy(next(KEPT.glob("*.ring")), tmp_path))
    recorded = (KEPT / "offer.bin").read_bytes()
    with jobs.daemon(tmp_path / "root") as daemon:
        with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
            socket.linger, socket.rcvtimeo = 0, 30_000
            socket.connect(daemon.address)
            offset = jobs.wait_for(lambda: socket.send(recorded) or wire.decode(socket.recv()).offset)
        assert offset == wire.decode(recorded).end
        with contextlib.closing(Link(GivenAddress(daemon.address))) as link:
            convoy = Convoy(lambda: [ring])
            jobs.wait_for(lambda: convoy.advance(lambda courier: courier.take(link.ask(*courier.offer())) or True))
        await_empty_spool()
    history = rankcast.read(tmp_path / "root/example")
    assert (curve(history, "loss"), curve(history, "count")) == ([(0, 0.5, 1), (1, 0.25, 1)], [(1, 3, 1)])
    assert history.config == {"lr": 0.1}
    assert np.array_equal(pixels(history), PIXELS)


def test_the_inbox_is_drained(tmp_path):
    spool = Spool.find()
    take_home(spool, tmp_path).release()
    shutil.copytree(KEPT / "inbox", spool.home(tmp_path), dirs_exist_ok=True)
    jobs.cli("drain")
    history = rankcast.read(tmp_path)
    assert curve(history, "loss") == [(0, 0.0, 1), (1, 0.5, 1), (2, 1.0, 1)]
    assert [item.text for item in history.texts("note")] == ["kept"]
