"""What a later rankcast wrote is refused with the cure, and left as it is."""

import contextlib
import re
import shutil
import sqlite3
import sys
from pathlib import Path

import msgpack
import pytest
import zmq

import rankcast
from rankcast_core.protocol import records, wire
from rankcast_core.runfolder import layout
from rankcast_core.spool import inbox_folder, ring_reader
from rankcast_core.spool.folders import Spool
from rankcast_daemon.store import inbox
from tests.support import jobs

KEPT = Path(__file__).parents[2] / "formats/v1"
CURE = r"has format version \d+, and this rankcast reads up to version \d+; upgrade rankcast"


def newer_folder(folder):
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(f'{{"version": {layout.VERSION + 1}}}')
    return folder


@pytest.mark.parametrize("call", [rankcast.init, rankcast.read])
def test_a_run_folder(tmp_path, call):
    with pytest.raises(ValueError, match=CURE):
        call(newer_folder(tmp_path / "run"))


def test_a_message_and_a_run_folder_under_a_shared_daemon(tmp_path):
    folder = newer_folder(tmp_path / "root/example")
    offer = (KEPT / "offer.bin").read_bytes()
    with jobs.daemon(folder.parent) as daemon, zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 30_000
        socket.connect(daemon.address)
        for message in (msgpack.packb([wire.VERSION + 1, "offer", {"any": "shape"}]), offer):
            reason = jobs.wait_for(
                lambda m=message: socket.send(m) or getattr(wire.decode(socket.recv()), "reason", "")
            )
            assert re.search(CURE, reason)
    assert [path.name for path in folder.iterdir()] == ["run.json"]


def test_a_newer_daemons_refusal_is_still_understood():
    assert wire.decode(msgpack.packb([wire.VERSION + 1, "refusal", ["why", "more"]])) == wire.Refusal("why")


def test_a_ring_and_an_inbox(tmp_path, capsys):
    spool = Spool.find()
    path = Path(shutil.copy(next(KEPT.glob("*.ring")), spool.memory))
    with open(path, "r+b") as file:
        file.seek(8 * ring_reader.VERSION)
        file.write((records.VERSION + 1).to_bytes(8, sys.byteorder))
    before = path.read_bytes()
    spool.lock_inbox(tmp_path / "run").release()
    with contextlib.closing(sqlite3.connect(spool.inbox_dir(tmp_path / "run") / inbox_folder.DATABASE)) as db:
        db.execute(f"PRAGMA user_version={inbox.VERSION + 1}")

    done = jobs.cli("drain", check=False)
    assert done.returncode == 1
    assert re.search(f"the ring .* {CURE}", done.stderr) and re.search(f"the inbox .* {CURE}", done.stderr)
    assert path.read_bytes() == before

    said = []
    run = rankcast.init(tmp_path / "run", sinks=["files"], buffer_bytes=4096)
    jobs.wait_for(lambda: said.append(capsys.readouterr().err) or re.search(f"the inbox .* {CURE}", "".join(said)))
    for stored in spool.inbox_dir(tmp_path / "run").glob(f"{inbox_folder.DATABASE}*"):
        stored.unlink()
    assert run.scalar("loss", 1.0, 0) and run.close().pending == 0
