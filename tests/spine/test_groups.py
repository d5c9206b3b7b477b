"""Grouping decisions, with no socket and a clock that the test turns."""

import math
import random

import pytest

from rankcast_core.records import Identity
from rankcast_daemon.collect.inbox import Inbox
from rankcast_daemon.collect.ledger import Ledger
from rankcast_daemon.collect.notices import Notices


class Job:
    def __init__(self, world_size, joined=None, timeout=600.0):
        self.ledger, self.now, self.events = Ledger(Notices("run")), 0.0, []
        self.world_size, self.timeout, self.silent = world_size, timeout, set()
        for rank in range(world_size) if joined is None else joined:
            self.join(rank)

    def join(self, rank):
        stream = f"{rank:032x}"
        identity = Identity(stream, stream, "run", None, rank, self.world_size, None, 1.0, self.timeout, {}, "")
        self.ledger.join(identity, 0, self.now, is_orphan=False)

    def source(self, rank):
        return self.ledger.sources[f"{rank:032x}"]

    def log(self, rank, step, values, reduce="mean", weight=1, ranks=None):
        self.ledger.add_scalars(self.source(rank), self.now, step, self.now, values, reduce, weight, ranks)
        self.ledger.touch(self.source(rank))

    def picture(self, rank, step, name, ranks=None):
        self.ledger.add_parcel(self.source(rank), (step, self.now, "im", "images", ranks), name, 10, self.now)

    def render(self, order=iter):
        for _, _, group in order(self.ledger.to_render):
            names = [name for part in group.ordered_parts() for name, _ in part[0]]
            group.result = {"event": {"kind": "image", "value": names}, "hints": {}, "failures": []}
            self.wait(0)
        self.ledger.to_render = []

    def wait(self, seconds):
        self.now += seconds
        for source in self.ledger.sources.values():
            if source.rank not in self.silent:
                source.heard_at = source.caught_up_at = source.clock = self.now
        self.ledger.sweep(self.now, self.now)
        self.events += self.ledger.changes.events
        self.ledger.changes.events = []

    def points(self, key, *names):
        names = names or ("step", "value", "ranks")
        return [tuple(event.get(name) for name in names) for event in self.events if event.get("key") == key]

    def warm_up(self):
        for rank in range(self.world_size):
            self.log(rank, 0, {"loss": 0.0})
        self.wait(3)
        self.events = []
        return self


def test_ranks_that_log_different_keys_give_one_point_each():
    job = Job(2)
    job.log(0, 0, {"loss": 1.0, "aux": 5.0})
    job.log(1, 0, {"loss": 3.0})
    job.wait(3)
    assert (job.points("loss"), job.points("aux")) == ([(0, 2.0, 2)], [])
    job.wait(8)
    assert job.points("aux") == [(0, 5.0, 1)]


def test_a_key_of_one_rank_is_held_only_for_its_first_point():
    job = Job(4)
    job.log(3, 0, {"loss": 1.0})
    job.wait(11)
    job.log(3, 1, {"loss": 2.0})
    job.log(3, 2, {"loss": 3.0})
    job.wait(0)
    assert job.points("loss") == [(0, 1.0, 1), (1, 2.0, 1)]


def test_a_rank_that_never_joins_is_expected_for_ten_seconds():
    job = Job(2, joined=[0])
    job.log(0, 0, {"loss": 1.0})
    job.wait(9)
    assert job.points("loss") == []
    job.wait(2)
    assert job.points("loss") == [(0, 1.0, 1)]


def test_rank_zero_two_minutes_late_gives_no_partial_mean():
    job = Job(2).warm_up()
    for step in (1, 2):
        job.log(1, step, {"loss": 3.0})
    job.wait(120)
    assert job.points("loss") == []
    for step in (1, 2):
        job.log(0, step, {"loss": 1.0})
    job.wait(3)
    assert job.points("loss", "step", "value", "ranks", "revision") == [(1, 2.0, 2, None), (2, 2.0, 2, None)]


def test_a_rank_that_has_passed_the_step_or_died_is_not_waited_for():
    job = Job(3).warm_up()
    job.log(0, 1, {"loss": 1.0})
    job.log(0, 2, {"loss": 1.0})
    job.log(1, 2, {"loss": 3.0})
    job.wait(3)
    assert job.points("loss") == []
    job.source(2).state = "dead"
    job.wait(0)
    assert job.points("loss") == [(1, 1.0, 1), (2, 2.0, 2)]


def test_the_timeout_is_held_while_the_absent_rank_has_a_backlog():
    job = Job(2, timeout=5.0).warm_up()
    job.log(0, 1, {"loss": 1.0})
    job.silent = {1}
    for _ in range(100):
        job.source(1).heard_at = job.now
        job.wait(1)
    assert job.points("loss") == []
    job.silent = set()
    job.wait(0)
    assert job.points("loss") == [(1, 1.0, 1)]


def test_a_silent_rank_is_given_up_at_the_timeout():
    job = Job(2, timeout=30.0).warm_up()
    job.silent = {1}
    job.log(0, 1, {"loss": 1.0})
    job.wait(29)
    assert job.points("loss") == []
    job.wait(2)
    assert job.points("loss") == [(1, 1.0, 1)]


def test_uneven_shards_give_the_exact_weighted_mean():
    job = Job(3)
    shards = {0: [(0.5, 8), (0.25, 8), (1.0, 3)], 1: [(0.75, 8)] * 4 + [(0.0, 1)], 2: [(math.nan, 0)]}
    for rank, batches in shards.items():
        for value, size in batches:
            job.log(rank, 7, {"accuracy": value}, weight=size)
            job.wait(0.5)
    job.wait(3)
    assert job.points("accuracy", "step", "value", "weight") == [(7, 33 / 52, 52)]


@pytest.mark.parametrize(
    ("reduce", "values", "expected"),
    [
        ("sum", [1, 2, 4], 7),
        ("min", [3, 1, 2], 1),
        ("max", [1, 3, 2], 3),
        ("min", [1, math.nan, 0], "NaN"),
        ("max", [math.nan, 1, 2], "NaN"),
        ("mean", [1, math.inf, 2], "Infinity"),
    ],
)
def test_reductions_keep_what_is_not_finite(reduce, values, expected):
    job = Job(3)
    for rank, value in enumerate(values):
        job.log(rank, 0, {"x": value}, reduce, weight=2)
    job.wait(3)
    assert job.points("x", "value") == [(expected,)]


def test_the_sum_is_in_rank_order_whatever_the_order_of_arrival():
    job = Job(3)
    for rank, value in [(2, 1.0), (1, -1e17), (0, 1e17)]:
        job.log(rank, 0, {"x": value}, "sum")
    job.wait(3)
    assert job.points("x", "value") == [(1.0,)]


def test_a_late_part_corrects_the_newest_point_and_is_counted_for_an_older_one():
    job = Job(2, timeout=5.0).warm_up()
    for step in (1, 2):
        job.log(0, step, {"loss": 1.0})
    job.wait(6)
    for step in (1, 2):
        job.log(1, step, {"loss": 3.0})
    job.wait(3)
    assert job.points("loss", "step", "value", "ranks", "revision") == [
        (1, 1.0, 1, None),
        (2, 1.0, 1, None),
        (1, 3.0, 1, "late"),
        (2, 2.0, 2, "replace"),
    ]
    assert job.ledger.manifest()["counts"]["late"] == 1


def test_a_rank_that_adds_to_a_written_point_is_counted_once():
    job = Job(1)
    for value in (1.0, 2.0, 6.0):
        job.log(0, 0, {"x": value})
        job.wait(3)
    assert job.points("x", "value", "ranks", "revision") == [(1, 1, None), (1.5, 1, "replace"), (3, 1, "replace")]


def test_steps_that_go_backwards_are_new_points_with_one_warning():
    job = Job(2)
    for rank in (0, 1):
        for step in (0, 1, 0, 1, 0):
            job.log(rank, step, {"x": float(rank)})
    job.wait(3)
    assert job.points("x") == [(step, 0.5, 2) for step in (0, 1, 0, 1, 0)]
    assert ["went back" in text for _, text in job.ledger.notices.take()] == [True]


def test_pictures_are_written_in_step_order_however_their_renders_finish():
    job = Job(2)
    for step in (5, 6):
        for rank in (1, 0):
            job.picture(rank, step, f"{rank}-{step}")
    job.wait(0)
    job.render(reversed)
    assert job.points("im") == [(5, ["0-5", "1-5"], 2), (6, ["0-6", "1-6"], 2)]
    assert (job.ledger.held_bytes, job.ledger.file_uses) == (0, {})


def test_a_late_tile_is_gathered_with_those_already_written():
    job = Job(2)
    job.picture(1, 0, "one")
    job.wait(11)
    job.render()
    job.picture(0, 0, "zero")
    job.wait(0)
    job.render()
    assert job.points("im", "value", "revision") == [(["one"], None), (["zero", "one"], "replace")]
    assert sorted(job.ledger.changes.unused_files) == ["one", "zero"]


@pytest.mark.parametrize("seed", range(8))
def test_any_interleaving_with_restarts_gives_the_same_points(seed, tmp_path):
    chance, job, inbox = random.Random(seed), Job(3), Inbox(tmp_path)
    calls = {
        rank: [(step, float(chance.randrange(100))) for step in range(20) for _ in range(chance.randint(1, 3))]
        for rank in range(3)
    }
    values = [[value for rank in calls for at, value in calls[rank] if at == step] for step in range(20)]
    while calls:
        rank = chance.choice(list(calls))
        step, value = calls[rank].pop(0)
        job.log(rank, step, {"x": value})
        calls = {rank: left for rank, left in calls.items() if left}
        job.wait(0)
        if chance.random() < 0.2:
            inbox.commit(job.ledger)
            inbox.close(discard=False)
            inbox, job.ledger = Inbox(tmp_path), Ledger(Notices("run"))
            inbox.load(job.ledger, job.now)
    job.wait(3)
    inbox.close(discard=False)
    assert job.points("x") == [(step, sum(each) / len(each), 3) for step, each in enumerate(values)]


def test_one_rank_that_goes_back_once_does_not_spoil_later_means():
    job = Job(2)
    for step in range(10, 15):
        job.log(0, step, {"x": 1.0})
        job.log(1, step, {"x": 3.0})
        if step == 11:
            job.log(0, 1, {"x": 9.0})
        job.wait(0)
    for rank in (0, 1):
        job.source(rank).state = "closed"
    job.wait(0)
    assert job.points("x") == [*((step, 2.0, 2) for step in range(10, 15)), (1, 9.0, 1)]


def test_forcing_a_point_forces_those_before_it():
    job = Job(3).warm_up()
    job.log(1, 1, {"loss": 1.0})
    job.log(0, 2, {"loss": 2.0})
    job.source(0).forced = job.source(0).received
    job.wait(0)
    assert job.points("loss") == [(1, 1.0, 1), (2, 2.0, 1)]


def test_a_rerun_does_not_join_a_closed_launch_that_lacks_its_rank():
    job = Job(2, joined=[0])
    job.source(0).state = "closed"
    job.ledger.launches[1].update_status()
    rerun = Identity("f" * 32, "f" * 32, "run", None, 1, 2, None, 60.0, 600.0, {}, "")
    assert job.ledger.join(rerun, 0, 60.0, is_orphan=False).launch == 2
