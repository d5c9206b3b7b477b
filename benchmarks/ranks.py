"""One daemon on one core, and up to 1,024 simulated ranks with a CURVE socket each, at 20 scalars a step.

Each rank offers every step in a message of its own, and ignores the daemon's request to batch more.
"""

import os
import resource
import tempfile
import time
from pathlib import Path

import msgpack
import zmq

import rankcast
from benchmarks import machine
from benchmarks.scaling import peak_bytes
from benchmarks.work import KEYS
from rankcast_core import keys, records, wire
from tests.support import jobs

STEPS = 50


class Rank:
    def __init__(self, context, address, client, rank, world_size):
        self.rank, self.stream, self.offset, self.log = rank, f"{world_size:016x}{rank:016x}", 0, b""
        fields = (f"run-{world_size}", address, rank, world_size, None, time.time(), 600.0, {"tensorboard": {}}, "")
        self._identity = records.Identity(self.stream, self.stream, *fields).pack()
        self.socket = context.socket(zmq.DEALER)
        self.socket.curve_serverkey, self.socket.curve_publickey, self.socket.curve_secretkey = map(str.encode, client)
        self.socket.connect(address)

    def scalars(self, step):
        values = {key: float(self.rank + step + index) for index, key in enumerate(KEYS)}
        self.log += msgpack.packb((records.SCALARS, step, time.time(), values, "mean", 1.0, None))

    def offer(self, state):
        end = self.offset + len(self.log)
        offer = wire.Offer(self.stream, self._identity, self.offset, end, self.log, time.time(), state)
        self.socket.send(wire.encode(offer))

    def receive(self):
        receipt = wire.decode(self.socket.recv())
        self.log, self.offset = self.log[receipt.offset - self.offset :], receipt.offset
        return receipt


def exchange(ranks, state, is_over):
    while ranks:
        for rank in ranks:
            rank.offer(state)
        ranks = [rank for rank in ranks if not is_over(rank, rank.receive())]


def drive(folder, world_size):
    with zmq.Context() as context:
        context.max_sockets, context.linger, context.rcvtimeo = 2 * world_size, 0, 60_000
        machine.pin(machine.OTHER)
        with jobs.daemon(folder, "tcp://127.0.0.1:*", "--keys", folder / "keys", "--log-level", "error") as daemon:
            machine.pin(machine.TRAINING)
            client = keys.load_client(folder / "keys")
            ranks = [Rank(context, daemon.address, client, rank, world_size) for rank in range(world_size)]
            exchange(ranks, wire.OPEN, lambda _, receipt: receipt.launch)
            time.sleep(1)  # for the exporters to start
            began, before = time.perf_counter(), sum(map(machine.cpu_seconds, machine.descendants()))
            for step in range(STEPS):
                for rank in ranks:
                    rank.scalars(step)
                exchange(ranks, wire.OPEN, lambda rank, _: not rank.log)
            seconds = time.perf_counter() - began
            cpu = sum(map(machine.cpu_seconds, machine.descendants())) - before
            memory = sum(map(peak_bytes, machine.descendants()))
            exchange(ranks, wire.CLOSED, lambda _, receipt: receipt.done)
            context.destroy()
    history = rankcast.read(folder / f"run-{world_size}")
    for index, key in enumerate(KEYS):
        expected = [(step, (world_size - 1) / 2 + step + index, world_size) for step in range(STEPS)]
        assert [(point.step, point.value, point.ranks) for point in history.scalars(key)] == expected, key
    return STEPS / seconds, cpu / STEPS, memory


def main():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    print("| Ranks | Steps a second | CPU a step, ms | CPU a rank and step, µs | Peak MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="rankcast-bench-") as name:
        os.environ["RANKCAST_SPOOL"] = f"{name}/spool"
        jobs.cli("keygen", Path(name, "keys"))
        for world_size in (100, 320, 1024):
            rate, cpu, memory = drive(Path(name), world_size)
            print(
                f"| {world_size} | {rate:.1f} | {cpu * 1e3:.1f} | {cpu / world_size * 1e6:.0f} | {memory / 1e6:.0f} |"
            )
    print("Every mean was exact, and came from all of its ranks.")


if __name__ == "__main__":
    main()
