"""What a resume hides, on folders written by hand. `test_model.py` has the random cases."""

import itertools

import pytest

import rankcast
from rankcast_core import limits
from rankcast_core.runfolder import order
from tests.support.folders import append, event, launch, resumed, scalar, training


def steps(run_dir):
    history = rankcast.read(run_dir)
    return {key: [point.step for point in history.scalars(key)] for key in history.keys()}  # noqa: SIM118


def upto(step):
    return {"loss": list(range(step)), "epoch": list(range(step // 10)), "tokens": [4096 * at for at in range(step)]}


@pytest.mark.parametrize("last", [100, 101, 105, 160])
def test_every_unit_is_cut_at_the_checkpoint_however_far_the_new_launch_has_come(tmp_path, last):
    append(tmp_path, [launch(1), *training(1, range(150)), resumed(2, 100), *training(2, range(100, last))])
    assert steps(tmp_path) == upto(last)


def test_resume_step_may_count_epochs_or_tokens(tmp_path):
    for name, step, last in [("a", 10, 101), ("b", 10, 115), ("c", 409_600, 103)]:
        append(tmp_path / name, [*training(1, range(150)), resumed(2, step), *training(2, range(100, last))])
        assert steps(tmp_path / name) == upto(last)


def test_a_resume_after_the_first_short_epoch_keeps_that_epochs_steps(tmp_path):
    append(tmp_path, [*training(1, range(12)), resumed(2, 1), *training(2, range(10, 26))])
    assert steps(tmp_path) == upto(26)


def test_a_run_that_counts_only_tokens_keeps_them(tmp_path):
    lines = [*training(1, range(150)), resumed(2, 100), *training(2, range(100, 103))]
    append(tmp_path, [line for line in lines if line["key"] in ("", "tokens")])
    assert steps(tmp_path) == {"tokens": upto(103)["tokens"]}


def test_the_first_releases_resume_cuts_every_key_at_its_step(tmp_path):
    append(tmp_path, [*training(1, range(150)), launch(2, 100), *training(2, range(100, 160))])
    assert {key: len(found) for key, found in steps(tmp_path).items()} == {"loss": 160, "epoch": 21, "tokens": 61}


def test_a_launch_of_the_first_release_is_resumed_in_every_unit(tmp_path):
    old = [line | {"order": []} for line in training(1, range(150))]
    append(tmp_path, [*old, resumed(2, 100), *training(2, range(100, 160))])
    assert steps(tmp_path) == upto(160)


def test_a_resume_that_never_logged_gives_way_to_the_next(tmp_path):
    append(tmp_path, [*training(1, range(150)), resumed(2, 20), resumed(3, 140), *training(3, range(140, 142))])
    assert steps(tmp_path) == upto(142)


def test_keys_that_were_logged_one_after_the_other_are_cut_by_step(tmp_path):
    numbers = itertools.count(1)
    old = [scalar(key, step, 0, order=[0, next(numbers)]) for key in ("early", "loss", "late") for step in range(10)]
    append(tmp_path, [*old, resumed(2, 5), scalar("loss", 7, 0, launch=2)])
    assert steps(tmp_path) == {"early": [0, 1, 2, 3, 4], "late": [0, 1, 2, 3, 4], "loss": [0, 1, 2, 3, 4, 7]}


def test_the_moment_is_found_on_another_rank_if_the_first_died_before_it(tmp_path):
    old = [line | {"order": [int(line["time"] > 1050), line["order"][1]]} for line in training(1, range(150))]
    append(tmp_path, [*old, resumed(2, 100), *training(2, range(100, 101))[:1]])
    assert steps(tmp_path) == upto(100) | {"loss": list(range(101))}


def test_no_key_keeps_a_point_past_its_first_new_step(tmp_path):
    again = [scalar("epoch", 3, 0, launch=2), *training(2, range(100, 101))]
    append(tmp_path, [*training(1, range(150)), resumed(2, 100), *again])
    assert steps(tmp_path) == upto(101) | {"epoch": [0, 1, 2, 3]}


def test_a_launch_that_only_adds_cuts_nothing(tmp_path):
    append(tmp_path, [*training(1, range(20)), resumed(2, limits.STEP), scalar("loss", 0, 0, launch=2)])
    assert steps(tmp_path)["loss"] == [*range(20), 0]


@pytest.mark.parametrize(
    ("new_key", "new_steps", "goes_on", "outcome", "kept"),
    [
        ("val/acc", [50], 100, "finished", 200),
        ("val/acc", [50], 100, "lost", 200),
        ("val/acc", [50], 100, None, 200),
        ("val/acc", [50], 0, "finished", 200),
        ("val/acc", [50], 0, None, 50),
        ("loss", [50, 51], 2, "lost", 50),
        ("loss", [50, 51], 2, "finished", 50),
        ("loss", range(50, 210), 2, None, 50),
    ],
    ids=[
        "a trainer",
        "that later dies",
        "that is live",
        "that only waited",
        "hung",
        "dying",
        "preempted",
        "hung after a little more",
    ],
)
def test_an_older_launch_is_spared_while_it_goes_on(tmp_path, new_key, new_steps, goes_on, outcome, kept):
    old = [line | {"beside": 2 * (line["time"] >= 1200 - goes_on)} for line in training(1, range(200))]
    new = [scalar(new_key, step, -1, launch=2) for step in new_steps]
    append(tmp_path, [*old, resumed(2, 50), *new, *([event("end", outcome=outcome)] if outcome else [])])
    assert sum(point.value >= 0 for point in rankcast.read(tmp_path).scalars("loss")) == kept


def test_an_order_is_short_for_ranks_in_step_and_exact_for_those_that_it_has():
    assert order.pack([(0, 9), *((rank, 7) for rank in range(1, 1024))], 1024) == [0, 9, 1, 7]
    packed = order.pack([(1, 5), (2, 5), (4, 6)], 6)
    assert [order.number(packed, rank) for rank in range(6)] == [0, 5, 5, 0, 6, 0]
    packed = order.pack([(rank, rank + 1) for rank in range(100)], 100)
    assert [order.number(packed, rank) for rank in range(100)] == [*range(1, 9), *[0] * 92]
