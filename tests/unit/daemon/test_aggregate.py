"""Grouping decisions, with no socket and a clock that the test turns."""

import itertools
import math
import random

import pytest

from rankcast_core.protocol.records import FactsRecord, Identity, ParcelRecord, ScalarsRecord
from rankcast_daemon.aggregate import liveness
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.points import RenderResult
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.server.status import describe_ranks
from rankcast_daemon.store.inbox import Inbox
from tests.support.folders import as_lines


class Job:
    def __init__(self, world_size, joined=None, timeout=600.0):
        self.state, self.now, self.events = RunState(Notices("run")), 0.0, []
        self.world_size, self.timeout, self.silent = world_size, timeout, set()
        for rank in range(world_size) if joined is None else joined:
            self.join(rank)

    def join(self, rank):
        stream = f"{rank:032x}"
        identity = Identity(stream, stream, "run", None, rank, self.world_size, None, 1.0, self.timeout, {}, "")
        self.state.join(identity, 0, self.now, is_orphan=False)

    def stream(self, rank):
        return self.state.streams[f"{rank:032x}"]

    def log(self, rank, step, values, reduce="mean", weight=1, ranks=None):
        self.state.add_scalars(
            self.stream(rank), ScalarsRecord.of(step, self.now, values, reduce, weight, ranks), self.now
        )
        self.state.touch(self.stream(rank))

    def picture(self, rank, step, name, ranks=None):
        self.state.add_parcel(
            self.stream(rank), ParcelRecord(step, self.now, "im", "images", ranks, 0, 0, 10), name, self.now
        )

    def render(self, order=iter):
        for _, _, point in order(self.state.to_render):
            names = [name for part in point.ordered_parts() for name, _ in part.content]
            point.rendered = RenderResult({"kind": "image", "value": names}, {}, [])
            self.wait(0)
        self.state.to_render = []

    def wait(self, seconds):
        self.now += seconds
        for stream in self.state.streams.values():
            if stream.rank not in self.silent:
                stream.heard_at = stream.caught_up_at = stream.clock = self.now
        self.state.sweep(self.now, self.now)
        self.events += as_lines(self.state.changes.events)
        self.state.changes.events = []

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
    job.stream(2).state = "dead"
    job.wait(0)
    assert job.points("loss") == [(1, 1.0, 1), (2, 2.0, 2)]


def test_the_timeout_is_held_while_the_absent_rank_has_a_backlog():
    job = Job(2, timeout=5.0).warm_up()
    job.log(0, 1, {"loss": 1.0})
    job.silent = {1}
    for _ in range(100):
        job.stream(1).heard_at = job.now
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


def test_last_keeps_each_ranks_newest_value_and_averages_ranks():
    job = Job(2)
    for rank, value in [(0, math.nan), (1, 100.0), (0, 1.0), (1, 3.0)]:
        job.log(rank, 0, {"x": value}, "last")
    job.wait(3)
    job.log(1, 0, {"x": 7.0}, "last", weight=3)
    job.wait(3)
    assert job.points("x", "value", "ranks", "revision") == [(2.0, 2, None), (5.5, 2, "replace")]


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
    assert job.state.manifest()["counts"]["late"] == 1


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
    assert ["went back" in text for _, text in job.state.notices.take()] == [True]


def test_pictures_are_written_in_step_order_however_their_renders_finish():
    job = Job(2)
    for step in (5, 6):
        for rank in (1, 0):
            job.picture(rank, step, f"{rank}-{step}")
    job.wait(0)
    job.render(reversed)
    assert job.points("im") == [(5, ["0-5", "1-5"], 2), (6, ["0-6", "1-6"], 2)]
    assert (job.state.files.bytes, job.state.files.uses) == (0, {})


def test_a_late_tile_is_gathered_with_those_already_written():
    job = Job(2)
    job.picture(1, 0, "one")
    job.wait(11)
    job.render()
    job.picture(0, 0, "zero")
    job.wait(0)
    job.render()
    assert job.points("im", "value", "revision") == [(["one"], None), (["zero", "one"], "replace")]
    assert sorted(job.state.changes.unused_files) == ["one", "zero"]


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
            inbox.commit(job.state)
            inbox.close(discard=False)
            inbox, job.state = Inbox(tmp_path), RunState(Notices("run"))
            inbox.load(job.state, job.now)
    job.wait(3)
    inbox.close(discard=False)
    assert job.points("x") == [(step, sum(each) / len(each), 3) for step, each in enumerate(values)]


def in_every_order(*steps):
    """Jobs whose ranks have logged these steps of "x", in every interleaving. Rank r's value is 2r + 1."""
    chance, turns = random.Random(0), [rank for rank, own in enumerate(steps) for _ in own]
    for order in [turns, turns[::-1], *(chance.sample(turns, len(turns)) for _ in range(100))]:
        job, left = Job(len(steps)), list(map(list, steps))
        for rank in order:
            job.log(rank, left[rank].pop(0), {"x": 2.0 * rank + 1})
        for rank in range(len(steps)):
            job.stream(rank).state = "closed"
        job.wait(0)
        yield job


def test_one_rank_that_goes_back_once_does_not_spoil_later_means():
    for job in in_every_order([10, 11, 1, 12, 13], [10, 11, 12, 13]):
        assert job.points("x") == [(10, 2.0, 2), (11, 2.0, 2), (1, 1.0, 1), (12, 2.0, 2), (13, 2.0, 2)]


def test_ranks_that_go_back_together_keep_the_order_logged_whoever_is_ahead():
    steps = [0, 1, 2, 0, 1, 2, 3, 4]
    for job in in_every_order(steps, steps):
        assert job.points("x") == [(step, 2.0, 2) for step in steps]


def test_epochs_of_uneven_length_still_meet():
    for job in in_every_order([0, 1, 2, 0, 1, 2], [0, 1, 0, 1]):
        assert job.points("x") == [(0, 2.0, 2), (1, 2.0, 2), (2, 1.0, 1)] * 2


@pytest.mark.parametrize("ranks", [(0, 0, 0), (0, 0, 1), (0, 1, 2)])
def test_mixed_reductions_follow_one_rule_in_any_order_and_warn(ranks):
    for calls in itertools.permutations(zip(ranks, (1.0, 3.0, 8.0), ("mean", "mean", "max"), strict=True)):
        job = Job(max(ranks) + 1)
        for rank, value, reduce in calls:
            job.log(rank, 0, {"x": value}, reduce)
        job.wait(3)
        assert job.points("x", "value", "reduce") == [(8.0, "max")]
        ((_, notice),) = job.state.notices.take()
        assert "'x' was logged with 'max' and 'mean'" in notice


def test_a_partial_dtensor_that_lacks_a_part_is_counted_and_not_shown():
    job = Job(4)  # only the last two ranks hold it, as one stage of a pipeline would
    job.state.add_facts(job.stream(2), FactsRecord({}, [], {"norm": 2}))
    for rank in (2, 3):
        job.log(rank, 0, {"norm": rank, "sum": rank})
    job.log(2, 1, {"norm": 1.0})
    job.log(2, 1, {"sum": 1.0})
    job.log(2, 1, {"plain": 1.0})
    job.wait(700)
    assert [job.points(key, "step", "value") for key in ("norm", "sum", "plain")] == [[(0, 2.5)], [(0, 2.5)], [(1, 1)]]
    assert job.state.latest.counts["failed"] == 2
    assert ["spread over 2 ranks, and only 1" in notice for _, notice in job.state.notices.take()] == [True, True]


def test_a_config_value_that_only_compares_equal_is_a_change():
    job = Job(1)
    for value in (1, True, 1.0, [0], [False], [False]):
        job.state.add_config(job.stream(0), {"a": value})
        job.wait(0)
    assert repr([event["config"]["a"] for event in job.events[1:]]) == "[1, True, 1.0, [0], [False]]"


def test_lag_is_measured_under_one_key():
    job = Job(2)
    for step in (4999, 5000):
        for rank in (0, 1):
            job.log(rank, step, {"loss": 1.0})
            job.log(rank, 4096 * step, {"tokens": 1.0})
    job.log(0, 3, {"val/acc": 1.0})
    assert [(row["last_step"], row["lag_steps"]) for row in describe_ranks(job.state, 0)] == [(5000, 0), (5000, 0)]
    job.log(1, 5001, {"loss": 1.0})
    assert [row["lag_steps"] for row in describe_ranks(job.state, 0)] == [1, 0]


@pytest.mark.parametrize(("world_size", "key", "is_awaited"), [(1, "val/acc", True), (2, "loss", False)])
def test_a_silent_rank_is_given_up_only_for_a_launch_that_replaces_its_own(world_size, key, is_awaited):
    job = Job(2).warm_up()
    job.silent = {0, 1}
    newer = Identity("f" * 32, "f" * 32, "run", None, 0, world_size, None, 1.0, 600.0, {}, "")
    job.state.add_scalars(
        job.state.join(newer, 0, job.now, is_orphan=False), ScalarsRecord.of(0, 0, {key: 1.0}), job.now
    )
    liveness.review(job.state, (), job.now + 7, is_draining=False)
    assert job.state.launches[1].is_live == is_awaited


def test_a_time_in_the_future_holds_no_point():
    job = Job(1)
    job.state.add_scalars(job.stream(0), ScalarsRecord.of(0, 1e9, {"x": 1.0}), 0.0)
    job.wait(3)
    assert job.points("x") == [(0, 1.0, 1)]


def test_forcing_a_point_forces_those_before_it():
    job = Job(3).warm_up()
    job.log(1, 1, {"loss": 1.0})
    job.log(0, 2, {"loss": 2.0})
    job.stream(0).forced = job.stream(0).received
    job.wait(0)
    assert job.points("loss") == [(1, 1.0, 1), (2, 2.0, 1)]


def test_a_rerun_does_not_join_a_closed_launch_that_lacks_its_rank():
    job = Job(2, joined=[0])
    job.stream(0).state = "closed"
    job.state.launches[1].update_status()
    rerun = Identity("f" * 32, "f" * 32, "run", None, 1, 2, None, 60.0, 600.0, {}, "")
    assert job.state.join(rerun, 0, 60.0, is_orphan=False).launch == 2
