"""The deciding core against a plain model: random jobs, evaluators, resumes and units, in any order of arrival."""

import random
from collections import defaultdict, deque
from typing import NamedTuple

import pytest

import rankcast
from rankcast_core.protocol import wire
from rankcast_core.protocol.records import Identity, ScalarsRecord
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.store.inbox import Inbox
from rankcast_daemon.store.run_writer import RunWriter

UNITS = {
    "steps": lambda step: step,
    "every third": lambda step: step if step % 3 == 0 else None,
    "tokens": lambda step: 4096 * step,
    "samples": lambda step: 8 * (step + 1) if step % 2 else None,
    "epochs": lambda step: step // 5 if step % 5 == 4 else None,
}


class Job(NamedTuple):
    number: int
    world_size: int
    steps: range
    resume_step: int | None
    keys: list
    """In the order of the calls: the name, the unit and the ranks."""

    def calls(self, rank):
        """The training step, key, key's step and value of each call. Every clock stands still."""
        return [
            (step, key, at, float(1000 * self.number + 10 * step + rank + len(key) / 32))
            for step in self.steps
            for key, unit, ranks in self.keys
            if rank in ranks and (at := UNITS[unit](step)) is not None
        ]


def make_story(chance):
    """Trainers that each resume from a checkpoint of the last, and other jobs beside the last one."""
    world_size = chance.randint(1, 4)
    some = lambda: chance.choice([range(world_size), [0], [world_size - 1]])  # noqa: E731
    keys = [("loss", "steps", range(world_size))]
    keys += [(f"{unit} {index}", unit, some()) for index, unit in enumerate(chance.choices(list(UNITS), k=4))]
    chance.shuffle(keys)
    trainers = [Job(1, world_size, range(chance.randint(30, 50)), None, keys)]
    for number in range(2, chance.randint(2, 5)):
        first = chance.randint(12, trainers[-1].steps.stop)
        trainers.append(Job(number, world_size, range(first, first + chance.choice([1, 3, 25])), first, keys))
    others = []
    for number in range(len(trainers) + 1, len(trainers) + chance.randint(1, 3)):
        size = chance.choice([1, world_size])
        others.append(Job(number, size, range(7, 12), None, [(chance.choice(["loss", "val"]), "steps", range(size))]))
    return trainers, others


def model(jobs):
    """A resume forgets whatever was logged from its training step on. A point is the mean over its ranks."""
    kept = []
    for job in jobs:
        if job.resume_step is not None:
            kept = [point for point in kept if point[0] < job.resume_step]
        parts = defaultdict(dict)
        for rank in range(job.world_size):
            for step, key, at, value in job.calls(rank):
                parts[step, key, at][rank] = value
        kept += [(*place, sum(own.values()) / len(own), len(own), own) for place, own in sorted(parts.items())]
    curves = defaultdict(list)
    for _, key, *point in kept:
        curves[key].append(tuple(point))
    return curves


class Daemon:
    def __init__(self, inbox_dir):
        self.inbox_dir, self.writer = inbox_dir, RunWriter(inbox_dir / "run", inbox_dir)
        self.inbox, self.state = Inbox(inbox_dir), RunState(Notices("run"))

    def join(self, job, rank, resume_step):
        name = f"{job.number:016x}{rank:016x}"
        identity = Identity(name, name, "run", None, rank, job.world_size, resume_step, 1.0, 600.0, {}, "")
        identity = identity._replace(host=f"host-{rank // 2}", pid=1, job={"port": str(job.number)})
        self.state.join(identity, 0, 0.0, is_orphan=False).clock = 1.5
        return name

    def take(self, name, call, state):
        stream = self.state.streams[name]
        stream.skew = -60  # a backlog: it was logged before any later launch began
        if call is None:
            stream.state = state
            self.state.launches[stream.launch].update_status(stream)
        else:
            self.state.add_scalars(stream, ScalarsRecord.of(call[0], 1.5, call[1]), 0.0)
        self.state.touch(stream)

    def sweep(self, *, restart=False):
        self.state.sweep(0.0, 1.0)
        self.inbox.commit(self.state)
        while self.inbox.outbox_bytes:
            events, until = self.inbox.unwritten()
            written = self.writer.append(events, self.inbox.length or 0, [], self.inbox.values_end)
            self.inbox.confirm(events, until, written.length, written.values_end)
        if restart:
            self.inbox.close(discard=False)
            self.inbox, self.state = Inbox(self.inbox_dir), RunState(Notices("run"))
            self.inbox.load(self.state, 0.0)


def rows(calls, chance):
    """Neighbouring calls at one step are usually one call, so that keys are together for a while and then part."""
    found = []
    for _, key, at, value in calls:
        if found and found[-1][0] == at and key not in found[-1][1] and chance.random() < 0.97:
            found[-1][1][key] = value
        else:
            found.append((at, {key: value}))
    return found


def deliver(trainers, others, chance, inbox_dir):
    """Launches begin in order. All else is in any order, so a dead job's records may come after its successor's."""
    daemon, backlogs = Daemon(inbox_dir), {}
    unbegun, unjoined = deque(trainers + others), []
    speeds = defaultdict(lambda: chance.choice([1, 1, 30]))

    def join(job, rank):
        knows = rank == 0 or chance.random() < 0.5
        name = daemon.join(job, rank, job.resume_step if knows else None)
        backlogs[name] = deque([*rows(job.calls(rank), chance), None])

    while unbegun or unjoined or backlogs:
        if unbegun and chance.random() < 0.05:
            job = unbegun.popleft()
            first, *rest = chance.sample(range(job.world_size), job.world_size)
            join(job, first)
            unjoined += [(job, rank) for rank in rest]
        elif unjoined and (chance.random() < 0.2 or not backlogs):
            join(*unjoined.pop(chance.randrange(len(unjoined))))
        elif backlogs:
            (name,) = chance.choices(list(backlogs), [speeds[name] for name in backlogs])
            daemon.take(name, backlogs[name].popleft(), chance.choice([wire.CLOSED, wire.DEAD]))
            backlogs = {name: backlog for name, backlog in backlogs.items() if backlog}
        if chance.random() < 0.1:
            daemon.sweep(restart=chance.random() < 0.1)
    daemon.sweep()
    daemon.inbox.close(discard=False)
    assert daemon.state.is_empty and len(daemon.state.launches) == len(trainers + others)
    history = rankcast.read(inbox_dir / "run")
    return {key: list(map(describe, history.scalars(key), history.by_rank(key).values)) for key in history.keys()}  # noqa: SIM118


def describe(point, row):
    own = {rank: value for rank, value in enumerate(row.tolist()) if value is not None}
    assert (
        (own[point.min_rank], own[point.max_rank]) == (point.min, point.max) == (min(own.values()), max(own.values()))
    )
    return point.step, point.value, point.ranks, own


@pytest.mark.parametrize("seed", range(60))
def test_any_order_of_arrival_gives_the_models_points(seed, tmp_path):
    trainers, others = make_story(random.Random(seed))
    for order in range(2):
        (tmp_path / str(order)).mkdir()
        found = deliver(trainers, others, random.Random(f"{seed} {order}"), tmp_path / str(order))
        assert found == model(trainers + others)
