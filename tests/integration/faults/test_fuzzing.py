"""Whatever arrives on the socket or lies in a file, the daemon neither falls, nor hangs, nor swells.

A longer search: FUZZ_SEED=7 FUZZ_ROUNDS=20 pytest tests/integration/faults/test_fuzzing.py --timeout 0
"""

import json
import logging
import os
import random
import re
import time
import tracemalloc
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq

from rankcast._encode.arrays import ParcelLayout, as_array
from rankcast_core.errors import FormatError
from rankcast_core.protocol import parcel, wire
from rankcast_core.protocol.records import CONFIG, PARCEL, SCALAR, SCALARS, Identity
from rankcast_core.runfolder import events
from rankcast_core.spool.folders import Spool
from rankcast_core.spool.ring_writer import RingWriter
from rankcast_daemon.app.multi_run import RootScope
from rankcast_daemon.base.settings import Settings
from rankcast_daemon.server.publisher import Publisher
from rankcast_daemon.server.router import Collector
from tests.support import jobs
from tests.support.mutation import damage_bytes, damage_value
from tests.support.trainer import steps

SEED = int(os.environ.get("FUZZ_SEED", "0"))
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
ADDRESS = "ipc:///runs/example.socket"
"""Only a name in an identity. Nothing connects to it."""
PICTURE = b"".join(
    map(bytes, ParcelLayout(({"a": [1]}, {"x": [as_array(np.ones((2, 3, 4), np.float32).T)] * 2})).pieces())
)


def pack(value):
    return msgpack.packb(value, unicode_errors="surrogateescape")


def identity(rng, run="bad", world_size=1):
    stream = rng.randbytes(16).hex()
    return Identity(stream, stream, run, ADDRESS, 0, world_size, None, 1e9, 0.0, {"files": {}}, str(Spool.find().disk))


def records(step):
    return [
        [SCALAR, step, 1e9, "loss", 0.5],
        [SCALARS, step, 1e9, {"a": 1.0, "b": 2}, "sum", 2.0, [0]],
        [CONFIG, 0, 1e9, '{"lr": [0.1, {"x": null}]}'],
    ]


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10


def bad_requests(rng):
    def offer(who, log, start=0):
        return list(wire.Offer(who.stream, who.pack(), start, start + len(log), log, 1e9))

    def request(fields):
        return pack([wire.VERSION, "offer", fields])

    yield from ([b""], [b"", b""], [b"\xdc\xff\xff" * 2000], [b"\xdd\xff\xff\xff\xff"])
    yield [b"\xdc\x00\xf0" + (b"\xdc\xff\xff" + b"\x90" * 65535) * 240]  # sixteen million lists
    yield [request(offer(identity(rng), b"\x90" * wire.LOG_BYTES))]
    yield [request(offer(identity(rng), pack([PARCEL, 0, 1e9, "view", "images", None, 0, 0, 2**31])))]
    wide = pack([SCALARS, 0, 1e9, {f"key {n}": 1.0 for n in range(2000)}, "mean", 1, None])
    yield [request(offer(identity(rng, world_size=1 << 20), wide))]
    who, start = identity(rng), 0
    for step in range(200 * ROUNDS):
        if step % 25 == 0:
            who, start = identity(rng, rng.choice(["bad", "worse"])), 0
        batch = [*records(step), [PARCEL, step, 1e9, "view", "images", None, 0, 0, len(PICTURE)]][: rng.randint(1, 4)]
        log, target = b"".join(map(pack, batch)), rng.randrange(6)
        if target == 0:
            log = b"".join(pack(damage_value(rng, record)) for record in batch)
        elif target == 1:
            log = damage_bytes(rng, log)
        fields = offer(who, log, start)
        fields[wire.Offer._fields.index("chunks")] = [[start + sum(len(pack(record)) for record in batch[:3]), 0]]
        start += len(log)
        if target == 2:
            stranger = identity(rng)
            fields[:2] = stranger.stream, pack(damage_value(rng, stranger._asdict()))
        message = request(damage_value(rng, fields) if target == 3 else fields)
        if target == 4:
            message = damage_bytes(rng, message)
        elif target == 5:
            message = pack(damage_value(rng, [wire.VERSION, "statusquery", ["bad", False]]))
        yield [message, damage_bytes(rng, PICTURE)]


def test_a_bad_client_costs_a_good_run_nothing(train, tmp_path):
    with (
        open(tmp_path / "daemon.log", "w") as log,
        jobs.daemon(tmp_path / "root", stderr=log) as daemon,
        zmq.Context() as context,
        context.socket(zmq.DEALER) as socket,
    ):
        good = train("good", address=daemon.address)
        socket.linger = 0
        socket.connect(daemon.address)
        for step, frames in enumerate(bad_requests(random.Random(SEED))):
            for _ in range(100):  # again while the run is being opened
                socket.send_multipart(frames)
                assert socket.poll(30_000), f"request {step} got no answer"
                if not getattr(wire.decode(socket.recv()), "pause", 0):
                    break
                time.sleep(0.01)
            good(f"scalars({step}, {step + 1})")
        assert good.close()["pending"] == 0
        assert peak_megabytes(daemon.pid) < 300
    assert steps(tmp_path / "root/good") == list(range(step + 1))
    assert not good.lines()
    assert "Traceback" not in (tmp_path / "daemon.log").read_text()


@pytest.fixture
def deliver(tmp_path, monkeypatch, caplog):
    """Has a real collector, with no sockets or exporters and a quick clock, deliver the spool's dead rings."""
    monkeypatch.setattr(Publisher, "_start", lambda *_: None)
    monkeypatch.setattr(logging.getLogger("rankcast"), "propagate", True)
    root = RootScope(tmp_path)
    root.add_address(ADDRESS, ADDRESS)
    collector = Collector(Settings(), Spool.find(), root, lambda: None)

    def deliver_all():
        deadline, idle = time.monotonic() + 60, 0
        while idle < 3:
            assert time.monotonic() < deadline, "the collector hangs"
            collector.now += 0.5
            collector.advance(was_woken=True)
            idle = idle + 1 if collector.is_idle else 0
            time.sleep(0.0005)
        assert not [record for record in caplog.records if record.exc_info]

    tracemalloc.start()
    yield deliver_all
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    collector.close()
    assert peak < 100 << 20


def dead_ring(rng, run, count):
    ring = RingWriter(Spool.find(), identity(rng, run), 4096, 1 << 20)
    for step in range(count):
        for record in records(step):
            assert ring.append(pack(record))
    ring.release()
    return ring.path


def test_damaged_rings(deliver, tmp_path):
    rng, delivered = random.Random(SEED), 0
    for number in range(30 * ROUNDS):
        path = dead_ring(rng, f"run-{number}", rng.choice([3, 12]))
        victim = rng.choice([path, path, path, *path.parent.glob(f"{path.stem}.*.log")][:4])
        within = rng.choice([range(16, 104), range(128, 450), range(4096, 4608)]) if victim == path else None
        victim.write_bytes(damage_bytes(rng, victim.read_bytes(), within))
        deliver()
        delivered += not path.exists()
        for left in path.parent.glob(f"{path.stem}.*"):
            left.unlink()
    assert 5 * ROUNDS < delivered < 30 * ROUNDS


def test_damaged_run_folders(deliver, tmp_path):
    rng, delivered = random.Random(SEED), 0
    dead_ring(rng, "sound", 3)
    deliver()
    manifest, lines = ((tmp_path / "sound" / name).read_bytes() for name in ("run.json", "events.jsonl"))
    for number in range(30 * ROUNDS):
        folder = tmp_path / f"run-{number}"
        folder.mkdir()
        damaged = [manifest, damage_bytes(rng, manifest), *[json.dumps(damage_value(rng, json.loads(manifest)))] * 4]
        (folder / "run.json").write_bytes(os.fsencode(rng.choice(damaged)))
        (folder / "events.jsonl").write_bytes(damage_bytes(rng, lines))
        before = (folder / "run.json").read_bytes()
        path = dead_ring(rng, folder.name, 4)
        deliver()
        if path.exists():  # refused, so nothing may have been touched
            assert (folder / "run.json").read_bytes() == before
            path.unlink()
        else:
            delivered += 1
            written = [event for event, _ in events.scan(folder) if event and event.key == "loss"]
            assert [event.step for event in written[-4:]] == [0, 1, 2, 3], before
    assert 5 * ROUNDS < delivered < 30 * ROUNDS


def test_damaged_parcels():
    rng, opened = random.Random(SEED), 0
    (length,) = parcel.LENGTH.unpack_from(PICTURE)
    header, arrays = msgpack.unpackb(PICTURE[4 : 4 + length]), PICTURE[parcel.aligned(4 + length) :]
    tracemalloc.start()
    try:
        for _ in range(1000 * ROUNDS):
            body = pack(damage_value(rng, header))
            rebuilt = (parcel.LENGTH.pack(len(body)) + body).ljust(parcel.aligned(4 + len(body)), b"\0") + arrays
            data = rng.choice([rebuilt, damage_bytes(rng, PICTURE, range(4 + length))])
            try:
                found = parcel.unpack(memoryview(data))
            except FormatError:
                continue
            opened += 1
            assert all(array.nbytes <= 2 * len(data) for group in found.arrays.values() for array in group)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
    assert 0 < opened < 1000 * ROUNDS
