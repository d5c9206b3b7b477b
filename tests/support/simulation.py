"""A synchronous job of any size, played to the daemon's real state through offers, on a clock that the test turns."""

import math
import random

from rankcast_core.protocol import pulse, wire
from rankcast_core.protocol.pulse import COLLECTIVE, WORK, Place
from rankcast_core.protocol.records import FactsRecord, Identity, ScalarsRecord
from rankcast_core.runfolder import alerts
from rankcast_daemon.aggregate import liveness
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.run_state import RunState

LOAD, FORWARD = Place(WORK, "data.py:41 (load)", ""), Place(WORK, "model.py:7 (forward)", "torch.nn.functional.linear")
SAVE = Place(WORK, "train.py:90 (write)", "")
REDUCE = Place(COLLECTIVE, "train.py:52", "all_reduce")
CUT_OFF = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.7]:4000"
TIMED_OUT = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 6000ms for recv operation"


class Simulation:
    """Eight ranks share a host, and the hosts' clocks are up to an hour apart."""

    outer_frame = "train.py:1"

    def __init__(self, world_size, seed=0, stall_timeout=None, joined=None):
        self.state, self.dice, self.now, self.step = RunState(Notices("run")), random.Random(seed), 0.0, 0
        self.ranks = list(range(world_size) if joined is None else joined)
        self.versions, self.silent, self.waits_at = [], set(), REDUCE
        clocks = [1e9 + self.dice.uniform(0, 3600) for _ in range(world_size // 8 + 1)]
        self._clocks = {rank: clocks[rank // 8] for rank in self.ranks}
        self._samples, self._records = ({rank: [] for rank in self.ranks} for _ in "ab")
        self._sample_at, self._offer_at = {rank: self.dice.uniform(0, 0.05) for rank in self.ranks}, 0.0
        for rank in self.ranks:
            name = f"{rank:032x}"
            identity = Identity(name, name, "run", None, rank, world_size, None, 1.0, 600.0, {}, "")
            own = {"host": f"node-{rank // 8}", "pid": 100 + rank, "diagnose": True, "stall_timeout": stall_timeout}
            self.state.join(identity._replace(**own), 0, 0.0, is_orphan=False)

    @property
    def alerts(self):
        return alerts.in_order(self.versions)

    @property
    def verdicts(self):
        return [(alert.kind, alert.level, alert.ranks) for alert in self.alerts]

    @property
    def accused(self):
        """By any version of any alert."""
        return {rank for alert in self.versions for rank in alert.ranks}

    def stream(self, rank):
        return self.state.streams[f"{rank:032x}"]

    def train(self, seconds=math.inf, steps=math.inf, *, work=None, values=None, every=1, pace=0.1, until_alert=False):
        """`work(rank, step)` gives extra (place, seconds) pairs, and `values(rank, step)` what is logged."""
        end, last = self.now + seconds, self.step + steps
        while self.now < end and self.step < last and not (until_alert and self.versions):
            plans = {
                rank: [
                    (LOAD, 0.3 * pace),
                    (FORWARD, self.dice.uniform(0.57, 0.63) * pace),
                    *(work(rank, self.step) if work else ()),
                ]
                for rank in self.ranks
            }
            self._spend(plans, max(sum(length for _, length in plan) for plan in plans.values()) + 0.1 * pace)
            for rank in self.ranks if self.step % every == 0 else ():
                if logged := values(rank, self.step) if values else {"loss": self.dice.uniform(0.9, 1.1)}:
                    self.log(rank, self.step, logged)
            self.step += 1
            if self.now >= self._offer_at:
                self.deliver()
        return self

    def stay(self, seconds, places):
        """`places(rank)` says where each is."""
        for _ in range(int(seconds * 2)):
            self._spend({rank: [(places(rank), 0.5)] for rank in self.ranks}, 0.5)
            self.deliver()
        return self

    def _spend(self, plans, seconds):
        for rank, plan in plans.items():
            at = self.now
            for place, length in (*plan, (self.waits_at, math.inf)):
                at = min(at + length, self.now + seconds)
                while self._sample_at[rank] < at:
                    self._samples[rank].append((self._sample_at[rank] + self._clocks[rank], place))
                    self._sample_at[rank] += self.dice.uniform(0.03, 0.07)
        self.now += seconds

    def log(self, rank, step, values, *rest):
        self._records[rank].append(ScalarsRecord.of(step, self.now + self._clocks[rank], values, *rest))

    def deliver(self):
        self._offer_at = self.now + 0.5
        for rank in self.dice.sample(self.ranks, len(self.ranks)):
            if rank not in self.silent:
                self.offer(rank)
        self.sweep()

    def offer(self, rank, facts=None, **fields):
        stream, samples = self.stream(rank), self._samples[rank][-pulse.MOST_SAMPLES :]
        packed = pulse.pack(samples, f"{self.outer_frame}\n{samples[-1][1].line}") if samples else []
        clock = self.now + self._clocks[rank] - self.dice.uniform(0, 0.01)
        offer = wire.Offer(stream.id, b"", 0, 0, b"", clock, pulse=packed, **fields)
        liveness.offered(self.state, stream, offer, self.now)
        for record in self._records[rank]:
            self.state.add_scalars(stream, record, self.now)
        if facts:
            self.state.add_facts(stream, FactsRecord({}, [], {})._replace(**facts), self.now)
        self._samples[rank], self._records[rank] = [], []
        liveness.hear(self.state, stream, offer, self.now)
        liveness.answered(stream, self.now)

    def sweep(self):
        self.state.sweep(self.now, self.now)
        events, self.state.changes.events, self.state.changes.journal = self.state.changes.events, [], []
        self.versions += [alerts.from_fields(it["alert"], it["time"], 1) for it in events if it["kind"] == "alert"]

    def wait(self, seconds):
        return self.stay(seconds, lambda _: self.waits_at)

    def end(self, rank, error=None, *, state=wire.CLOSED, after=0.01, sweeps=True):
        """It closes, or with `wire.DEAD` its ring is found."""
        self.now += after
        ending = error and {"error": error, "traceback": f"Traceback:\n{error}", "ended": self.now + self._clocks[rank]}
        outcome = "" if not error else "interrupted" if error == "KeyboardInterrupt" else "failed"
        self.offer(rank, error and {"ending": ending}, state=state, outcome=outcome)
        self.silent.add(rank)
        if sweeps:
            self.sweep()

    def witness(self, rank, dead, status):
        self.now += 0.01
        self.silent.add(dead)
        self.offer(rank, {"death": (self.stream(dead).id, status, self.now + self._clocks[rank])})
        self.sweep()

    def finish(self, error=None, *, state=wire.CLOSED):
        for rank in self.ranks:
            if not self.stream(rank).is_gone:
                self.end(rank, error, state=state, after=0.0001, sweeps=rank < 8)
        self.sweep()
        return self
