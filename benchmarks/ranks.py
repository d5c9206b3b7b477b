"""One daemon on one core, and up to 1,024 simulated ranks with a CURVE socket each.

A daemon with many ranks asks each to pause between offers, and real ranks then send several steps at once. These do
the same, as if training made 20 steps a second. In lockstep they ignore that, and send every step in a message of its
own.
"""

import itertools
import os
import resource
import tempfile
import time
from pathlib import Path

import msgpack
import numpy as np
import zmq

import rankcast
from benchmarks import machine, report
from benchmarks.scaling import peak_bytes
from rankcast_core.protocol import key_lists, records, wire
from rankcast_core.spool.folders import run_tag
from rankcast_core.transport import keys
from tests.support import jobs

STEPS, TRAINING_RATE = 60, 20
CASES = ((102, 20, False), (1024, 20, False), (1024, 20, True), (64, 200, False), (64, 2000, False))
RAMP = np.arange(4096, dtype=float)


class Rank:
    def __init__(self, context, address, client, run, rank, world_size):
        self.rank, self.stream, self.offset, self.log = rank, f"{run_tag(run)}{rank:016x}", 0, b""
        fields = (run, address, rank, world_size, None, time.time(), 600.0, {"tensorboard": {}}, "")
        self._identity = records.Identity(self.stream, self.stream, *fields).pack()
        self.socket = context.socket(zmq.DEALER)
        self.socket.curve_serverkey, self.socket.curve_publickey, self.socket.curve_secretkey = map(str.encode, client)
        self.socket.connect(address)

    def scalars(self, step, keys):
        values = RAMP[self.rank + step :][: len(keys.keys)]
        self.log += msgpack.packb((records.ROW, step, time.time(), keys.packed, values.tobytes(), "mean", 1.0, None))

    def offer(self, state):
        end = self.offset + len(self.log)
        offer = wire.Offer(self.stream, self._identity, self.offset, end, self.log, time.time(), state)
        self.socket.send(wire.encode(offer))

    def receive(self):
        receipt = self.receipt = wire.decode(self.socket.recv())
        self.log, self.offset = self.log[receipt.offset - self.offset :], receipt.offset
        return receipt


def exchange(ranks, state, is_over):
    while ranks:
        for rank in ranks:
            rank.offer(state)
        ranks = [rank for rank in ranks if not is_over(rank, rank.receive())]


def drive(folder, world_size, width, in_lockstep):
    run = f"run-{world_size}-{width}-{in_lockstep}"
    names = key_lists.of(tuple(f"train/metric_{index}" for index in range(width)))
    with zmq.Context() as context:
        context.max_sockets, context.linger, context.rcvtimeo = 2 * world_size, 0, 60_000
        machine.pin(machine.OTHER)
        with jobs.daemon(folder, "tcp://127.0.0.1:*", "--keys", folder / "keys", "--log-level", "error") as daemon:
            machine.pin(machine.TRAINING)
            client = keys.load_client(folder / "keys")
            ranks = [Rank(context, daemon.address, client, run, rank, world_size) for rank in range(world_size)]
            exchange(ranks, wire.OPEN, lambda _, receipt: receipt.launch)
            time.sleep(1)  # for the exporters to start
            began, before = time.perf_counter(), sum(map(machine.cpu_seconds, machine.descendants()))
            logged = 0
            while logged < STEPS:
                steps = range(logged, STEPS)[
                    : 1 if in_lockstep else max(round(ranks[0].receipt.pause * TRAINING_RATE), 1)
                ]
                for rank, step in itertools.product(ranks, steps):
                    rank.scalars(step, names)
                exchange(ranks, wire.OPEN, lambda rank, _: not rank.log)
                logged += len(steps)
            seconds = time.perf_counter() - began
            cpu = sum(map(machine.cpu_seconds, machine.descendants())) - before
            memory = sum(map(peak_bytes, machine.descendants()))
            exchange(ranks, wire.CLOSED, lambda _, receipt: receipt.done)
            context.destroy()
    history = rankcast.read(folder / run)
    for index, key in enumerate(names.keys):
        expected = [(step, (world_size - 1) / 2 + step + index, world_size) for step in range(STEPS)]
        assert [(point.step, point.value, point.ranks) for point in history.scalars(key)] == expected, key
        assert np.array_equal(
            history.by_rank(key).values, np.add.outer(np.arange(STEPS), np.arange(world_size)) + index
        )
    return STEPS / seconds, cpu / STEPS, memory


def measure():
    """By ranks and keys: steps a second, CPU seconds a step, and peak bytes."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as name:
        os.environ["RANKCAST_SPOOL"] = f"{name}/spool"
        jobs.cli("keygen", Path(name, "keys"))
        return {
            f"{ranks} ranks of {width}{' in lockstep' * lockstep}": drive(Path(name), ranks, width, lockstep)
            for ranks, width, lockstep in CASES
        }


def rows():
    results = measure()
    for case, target in (("1024 ranks of 20", 20), ("1024 ranks of 20 in lockstep", 20), ("64 ranks of 2000", 10)):
        rate, cpu, memory = results[case]
        yield (f"{case} ({cpu * 1e3:.0f} ms of CPU a step, {memory / 1e6:.0f} MB): steps a second", rate, "≥", target)
    for what, small, large in (
        ("ranks", "102 ranks of 20", "1024 ranks of 20"),
        ("keys", "64 ranks of 200", "64 ranks of 2000"),
    ):
        for name, column in (("CPU", 1), ("memory", 2)):
            yield f"ten times the {what}: the daemon's {name}", results[large][column] / results[small][column], "≤", 10


if __name__ == "__main__":
    report.main(rows)
