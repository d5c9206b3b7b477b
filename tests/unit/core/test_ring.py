"""The ring gives back exactly what it accepted, in order, through wrap-around and overflow."""

import os
import random
import signal
import threading

import msgpack
import pytest

from rankcast_core.protocol.records import Identity
from rankcast_core.spool.folders import Spool
from rankcast_core.spool.ring_reader import ACKED, HEAD
from rankcast_core.spool.ring_writer import RingWriter


class Bytes:
    def __init__(self, content):
        self.content, self.size = content, len(content)

    def copy_into(self, target):
        target[:] = self.content

    def pieces(self):
        return [self.content]


def writer(size=4096, overflow=1 << 30):
    spool = Spool.find()
    identity = Identity("a" * 32, "a" * 32, "/run", None, 0, 1, None, 0.0, 1.0, {}, str(spool.disk))
    return RingWriter(spool, identity, size, overflow)


def take(ring, most=1 << 30):
    """Read and acknowledge whole records, with each parcel's bytes in place of its address."""
    start, unpacker, taken = ring.counters[ACKED], msgpack.Unpacker(), []
    unpacker.feed(ring.read_log(start, most))
    end = start
    for record in unpacker:
        taken.append(ring.read_parcel(*record) if isinstance(record, list) else record)
        end = start + unpacker.tell()
    ring.acknowledge(end)
    return taken


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("overflow", [0, 20_000, 1 << 30])
def test_what_is_accepted_comes_back_in_order(seed, overflow, spool):
    chance, ring, accepted, taken = random.Random(seed), writer(overflow=overflow), [], []
    for _ in range(600):
        content = chance.randbytes(chance.choice([1, 10, 100, 700, 5000]) + chance.randrange(20))
        if ring.append(msgpack.packb(content)) if chance.random() < 0.6 else ring.append_parcel((), Bytes(content)):
            accepted.append(content)
        if chance.random() < 0.1:
            taken += take(ring, chance.choice([300, 3000, 1 << 30]))
        assert sum(path.stat().st_size for path in spool.iterdir() if path != ring.path) <= overflow
    assert taken + take(ring) == accepted
    assert (len(accepted) == 600) == (overflow == 1 << 30)
    assert ring.accepted == len(accepted) > 0
    assert list(spool.iterdir()) == [ring.path]


def test_scalars_keep_flowing_when_parcels_have_filled_the_overflow():
    ring = writer(overflow=1 << 20)
    while ring.append_parcel((), Bytes(bytes(8192))):
        pass
    assert all(ring.append(msgpack.packb(b"scalar" * 5)) for _ in range(1000))


def test_a_copy_that_fails_leaves_nothing_and_frees_its_room():
    class Interrupted(Bytes):
        def copy_into(self, target):
            raise KeyboardInterrupt

    ring = writer(overflow=0)
    for _ in range(5):
        with pytest.raises(KeyboardInterrupt):
            ring.append_parcel((), Interrupted(bytes(3000)))
    assert ring.counters[HEAD] == 0
    assert ring.append_parcel((), Bytes(bytes(3000)))


def test_threads_and_a_signal_handler_write_while_another_thread_reads():
    ring, accepted, taken, done = writer(), [], [], threading.Event()

    def write(name, count):
        for index in range(count):
            content = f"{name}-{index}-{os.urandom(8).hex()}".encode()
            if ring.append_parcel((), Bytes(content)) if index % 3 == 0 else ring.append(msgpack.packb(content)):
                accepted.append(content)

    def read():
        while not done.wait(0.001):
            taken.extend(take(ring))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, lambda *_: write("handler", 2))
    threads = [threading.Thread(target=write, args=("thread", 3000)), threading.Thread(target=read)]
    for thread in threads:
        thread.start()
    write("main", 3000)
    threads[0].join()
    done.set()
    threads[1].join()
    signal.signal(signal.SIGUSR1, before)
    assert sorted(taken + take(ring)) == sorted(accepted)
    assert sum(not content.startswith(b"handler") for content in accepted) == 6000
    assert any(content.startswith(b"handler") for content in accepted)


def test_the_sender_is_hurried_by_a_quarter_of_the_arena_and_not_by_many_small_parcels():
    ring = writer(1 << 20)
    for _ in range(50):
        assert ring.append_parcel((), Bytes(bytes(1024)))
    assert not ring.is_filling
    assert ring.append_parcel((), Bytes(bytes(200_000)))
    assert ring.is_filling
    ring.remove()
