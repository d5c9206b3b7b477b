"""Parcels reach the inbox whole, in new files or in used ones, and a picture reaches TensorBoard's record whole."""

import os

import pytest
from tensorboard.compat.proto import event_pb2

from rankcast_core.protocol import wire
from rankcast_core.runfolder.events import Event
from rankcast_core.spool.folders import Spool
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.ingest.fetch_parcel import ParcelFetcher
from rankcast_daemon.sinks.tensorboard import summaries
from rankcast_daemon.store import reusable_files
from rankcast_daemon.store.reusable_files import ReusableFiles

STREAM, MIB = "a" * 32, 1 << 20


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


def test_a_new_file_fills_over_several_offers_and_a_used_one_at_once(folder, monkeypatch):
    monkeypatch.setitem(vars(TIMEOUTS), "local_copy", 1e-9)
    spool, reusable, ring, size = Spool.find(), ReusableFiles(folder), os.urandom(6 * MIB), 2 * MIB + 64
    (spool.memory / f"{STREAM}.ring").write_bytes(ring)

    def fetch(offset, position):
        return ParcelFetcher(spool, reusable, wire.Offer(STREAM, b"", 0, 0, b"", 0), []).fetch(
            offset, 0, position, size
        )

    assert [fetch(0, 64) for _ in range(3)] == [None, None, f"{STREAM}-0"]
    assert (folder / f"{STREAM}-0").read_bytes() == ring[64 : 64 + size]
    assert reusable.keep(f"{STREAM}-0")
    assert (folder / fetch(9, 3 * MIB)).read_bytes() == ring[3 * MIB : 3 * MIB + size]
    assert os.listdir(folder) == [f"{STREAM}-9"]


def test_used_files_stay_within_their_budget_and_old_sizes_give_way(folder, monkeypatch):
    monkeypatch.setattr(reusable_files, "_MOST_BYTES", 5 * MIB)
    monkeypatch.setattr(reusable_files, "_LARGEST", 3 * MIB)
    reusable = ReusableFiles(folder)
    for index, size in enumerate([MIB, MIB, 2 * MIB, 2 * MIB, 2 * MIB, 4 * MIB]):
        (folder / str(index)).write_bytes(bytes(size))
        assert reusable.keep(str(index))
    assert [path.stat().st_size for path in folder.iterdir()] == [2 * MIB] * 2
    assert reusable.take(MIB) is None
    taken = reusable.take(2 * MIB)
    reusable.clear()
    assert list(map(str, folder.iterdir())) == [taken]


def test_a_file_with_another_name_is_never_written_over(folder, tmp_path):
    (tmp_path / "overflow").write_bytes(b"x" * MIB)
    os.link(tmp_path / "overflow", folder / "parcel")
    reusable = ReusableFiles(folder)
    reusable.keep("parcel")
    assert reusable.take(MIB) is None
    assert (tmp_path / "overflow").read_bytes() == b"x" * MIB


@pytest.mark.parametrize("size", [1, 110, 127, 128, 16383, 16384, 3 * MIB])
def test_a_picture_has_the_bytes_that_protobuf_gives(tmp_path, size):
    (path := tmp_path / "picture.png").write_bytes(content := os.urandom(size))
    event = Event("image", 1, 12.5, "view", 7, path=path, data={"width": 300, "height": 2})
    image = {"width": 300, "height": 2, "colorspace": 3, "encoded_image_string": content}
    expected = event_pb2.Event(wall_time=12.5, step=7, summary={"value": [{"tag": "vüe", "image": image}]})
    assert summaries.summary(event, "vüe") == expected.SerializeToString()
