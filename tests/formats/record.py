"""Records what this release writes, for later releases to read: `python -m tests.formats.record tests/formats/v2`.

Add a folder when a format's version goes up. Never record an old one again.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

import rankcast
from rankcast._api.recorder import Recorder
from rankcast._api.run import Run
from rankcast._encode.arrays import ParcelLayout, as_array
from rankcast._stream.stream import Stream
from rankcast_core.io import processes
from rankcast_core.protocol import wire
from rankcast_core.protocol.records import Identity, ParcelRecord, ScalarsRecord
from rankcast_core.spool.folders import Spool, run_tag
from rankcast_core.spool.ring_writer import RingWriter
from rankcast_core.transport.ring_upload import RingUpload
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.store.inbox import Inbox

PIXELS = np.arange(48, dtype=np.uint8).reshape(1, 3, 4, 4) * 5


def run_folder(scratch, target):
    options = {"sinks": ["files"], "world_size": 2, "straggler_timeout": 0}
    zero, one = (rankcast.init(scratch, rank=rank, config={"lr": 0.1}, **options) for rank in range(2))
    for step in range(4):
        zero.scalar("loss", float(step), step)
    zero.scalar("odd", float("nan"), 0, ranks=0)
    zero.flush()
    one.scalar("loss", 2.0, 0)
    one.flush()
    zero.images("picture", PIXELS, 0, scale=1)
    zero.video("clip", np.stack([PIXELS[0], 255 - PIXELS[0]]), 0)
    zero.segmentation("masks", PIXELS, 0, target=np.eye(4, dtype=np.int64)[None])
    zero.audio("sound", np.zeros(8, np.float32), 0, sample_rate=8000)
    zero.histogram("weights", np.array([0.0, 1.0, 1.0, np.inf]), 0, bins=2)
    zero.text("note", "héllo", 0)
    zero.graph(torch.nn.Linear(1, 1))
    for rank, run in enumerate((zero, one)):
        run.scalars({"a": 1.0 + rank, "b": -1.0 - rank}, 0, ranks=[0, 1])
    one.close()
    zero.close()
    with rankcast.init(scratch, sinks=["files"], resume_step=2, config={"lr": 0.01}) as resumed:
        resumed.scalar("loss", 20.0, 2)
    shutil.copytree(scratch, target, ignore=shutil.ignore_patterns(".rankcast", "gallery", "index.html"))


def ring_and_offer(target):
    address = "ipc:///runs/example.socket"
    stream = run_tag("example", address) + "0" * 16
    identity = Identity(stream, stream, "example", address, 0, 1, None, 1e9, 600.0, {"files": {}}, "/runs/spool")
    ring = RingWriter(Spool.find(), identity, 4096, 0)
    sending = Stream(Spool.find(), identity, 4096, 0)
    sending.append, sending.append_parcel = ring.append, ring.append_parcel
    sending.is_read = lambda since: ring.raise_version(since) or True
    run = Run(Path("example"), Recorder(0, 1, sending, strict=True))
    run.update_config({"lr": 0.1})
    run.scalar("loss", 0.5, 0)
    run.scalars({"loss": 0.25, "count": 3}, 1, reduce="last")
    (target / "offer.bin").write_bytes(wire.encode(RingUpload(ring).offer()[0]))
    run.images("picture", PIXELS, 0, scale=1)
    shutil.copy(ring.path, target)
    ring.remove()


def inbox(inbox_dir):
    """With a snapshot, a journal after it, an event in the outbox and a parcel."""
    inbox_dir.mkdir()
    stored, state = Inbox(inbox_dir), RunState(Notices("example"))
    identity = Identity("0" * 32, "0" * 32, "/runs/example", None, 0, 1, None, 1e9, 600.0, {"files": {}}, "/runs/spool")
    stream = state.join(identity, 0, 0.0, is_orphan=False)
    text = ParcelLayout(({}, {"text": [as_array(np.frombuffer(b"kept", np.uint8))]}))
    (stored.files / "parcel").write_bytes(b"".join(text.pieces()))
    state.add_parcel(stream, ParcelRecord(0, 1e9, "note", "text", None, 0, 0, text.size), "parcel", 0.0)
    for step in range(3):
        state.add_scalars(stream, ScalarsRecord.of(step, 1e9, {"loss": step / 2, "twice": step}, "last"), 0.0)
        state.sweep(0.0, 1e9)
        stream.state = wire.DEAD if step == 2 else wire.OPEN
        state.touch(stream)
        stored.commit(state)
    stored.close(discard=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.uname = lambda: SimpleNamespace(nodename="host")
        processes.fingerprint = lambda _: ""
        os.environ["RANKCAST_SPOOL"] = f"{temporary}/spool"
        run_folder(Path(temporary, "run"), Path(sys.argv[1], "run"))
        ring_and_offer(Path(sys.argv[1]))
        inbox(Path(sys.argv[1], "inbox"))
