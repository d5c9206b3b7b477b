"""Stragglers and stalls, from simulated stack samples."""

import pytest

from rankcast_core.protocol.pulse import COLLECTIVE, DEVICE, PIPELINE, WORK, Place
from rankcast_daemon.server.status import describe_ranks
from tests.support.simulation import FORWARD, LOAD, REDUCE, SAVE, Simulation


def slow(culprits, seconds, when=lambda step: True, place=LOAD):
    return lambda rank, step: [(place, seconds)] if rank in culprits and when(step) else []


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("share", "limit"), [(0.25, 30), (0.1, 120)])
@pytest.mark.parametrize(
    ("world_size", "culprits", "every", "pace"),
    [(2, [0], 1, 0.1), (3, [1, 2], 1, 0.05), (4, [2], 20, 0.1), (4, [0, 3], 1, 1)],
)
def test_a_straggler_is_named_in_time(world_size, culprits, every, pace, share, limit, seed):
    job = Simulation(world_size, seed).train(20 * seed, every=every, pace=pace)
    job.train(limit, work=slow(culprits, pace * share / (1 - share)), every=every, pace=pace)
    assert job.verdicts == [("straggler", "warning", culprits)] and job.accused == set(culprits)
    assert "data.py:41" in job.alerts[0].message


def test_one_slow_rank_of_a_thousand_is_named():
    job = Simulation(1024).train(30, work=slow([612], 0.17), pace=0.5, until_alert=True)
    assert job.verdicts == [("straggler", "warning", [612])] and len(job.alerts[0].detail.splitlines()) < 20


def test_a_straggler_is_resolved_when_it_catches_up_and_not_raised_again():
    job = Simulation(3).train(40, work=slow([1], 0.04))
    assert not job.alerts[0].resolved
    assert [alert.resolved for alert in job.train(150).alerts] == [True]


def test_a_straggler_is_found_where_the_wait_is_on_an_unknown_line():
    job = Simulation(4)
    job.waits_at = Place(WORK, "train.py:60", "")
    assert job.train(60, work=slow([3], 0.1)).verdicts == [("straggler", "warning", [3])]


def test_a_straggler_shows_beside_rank_zeros_checkpoints():
    def work(rank, step):
        return slow([2], 0.04)(rank, step) + slow([0], 2, lambda step: step % 40 == 0, SAVE)(rank, step)

    job = Simulation(4).train(90, work=work)
    assert job.accused == {2}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("every", [1, 10, 100])
@pytest.mark.parametrize(("seconds", "period"), [(0.3, 10), (0.6, 10), (2, 50), (15, 300)])
def test_rank_zeros_checkpoints_raise_nothing(seconds, period, every, seed):
    work = slow([0], seconds, lambda step: step % period == period - 1, SAVE)
    assert not Simulation(2 + 2 * seed, seed).train(200, work=work, every=every).alerts


@pytest.mark.parametrize(
    "work",
    [
        None,
        slow([1], 0.03 * 0.1),
        slow([0, 1, 2], 0.04),
        lambda rank, step: [(LOAD, 0.05)] if (step * 7 + step // 5) % 4 == rank else [],
        slow([1], 20, lambda step: step == 0),
    ],
    ids=["even", "slower by 3%", "one rank has less to do", "each is slow in turn", "a first step that compiles"],
)
def test_other_healthy_jobs_raise_nothing(work):
    assert not Simulation(4).train(200, work=work).alerts


def test_a_pipelines_stages_are_not_compared():
    job = Simulation(3)
    job.waits_at = Place(PIPELINE, "train.py:52", "recv")
    assert not job.train(60, work=slow([1], 0.05)).alerts


def test_a_rank_with_other_work_of_the_same_length_is_no_straggler():
    job = Simulation(4)
    assert not job.train(
        60, work=lambda rank, _: [(SAVE if rank else Place(WORK, "a.py:1", ""), 0.05)], pace=0.005
    ).alerts


def hung(culprits, place=LOAD):
    return lambda rank: place if rank in culprits else REDUCE


@pytest.mark.parametrize(("world_size", "culprits"), [(2, [0]), (3, [0, 2]), (4, [1])])
def test_a_stall_names_the_ranks_that_are_not_waiting_and_resolves(world_size, culprits):
    job = Simulation(world_size).train(5)
    assert not job.stay(35, hung(culprits)).alerts
    assert job.stay(10, hung(culprits)).verdicts == [("stall", "error", culprits)]
    assert job.alerts[0].step == job.step - 1 and not job.stay(100, hung(culprits)).alerts[0].resolved
    assert [alert.resolved for alert in job.train(2).alerts] == [True]


def test_a_stall_of_a_thousand_ranks_is_a_few_lines():
    (alert,) = Simulation(1024, stall_timeout=3).train(1).stay(5, hung([612])).alerts
    assert alert.message.endswith(
        "1,023 ranks wait in `all_reduce` at train.py:52; rank 612 (node-76) is at data.py:41 (load)"
    )
    assert alert.ranks == [612] and len(alert.detail.splitlines()) < 10


@pytest.mark.parametrize(
    ("places", "named"),
    [
        (hung([2], Place(COLLECTIVE, "train.py:70", "barrier")), [2]),
        (hung([0], Place(DEVICE, "train.py:71", "item")), []),
        (hung([]), []),
        (lambda rank: LOAD if rank == 1 else SAVE, [1]),
        (lambda rank: {0: REDUCE, 1: LOAD}.get(rank, SAVE), [1]),
    ],
    ids=["another collective", "rank zero prints", "all wait", "an unknown wait", "a known and an unknown wait"],
)
def test_ranks_are_compared_by_where_they_are(places, named):
    assert Simulation(6, stall_timeout=3).train(2).stay(8, places).verdicts == [("stall", "error", named)]


def test_a_rank_that_falls_silent_is_named_but_not_one_that_was_unreachable_before():
    job = Simulation(4, stall_timeout=3).train(2)
    job.silent.add(3)
    job.train(15).silent.add(1)
    assert job.wait(8).verdicts == [("stall", "error", [1])] and job.accused == {1}


def test_ranks_that_never_called_init_are_not_accused():
    job = Simulation(4, stall_timeout=3, joined=[0]).train(12).wait(8)
    assert job.verdicts == [("stall", "error", [])] and "3 of the ranks never called init" in job.alerts[0].message


@pytest.mark.parametrize("evaluators", [[0], range(3)])
@pytest.mark.parametrize("places", [[LOAD, FORWARD], [SAVE], [Place(WORK, "train.py:9 (evaluate)", "")]])
def test_long_evaluations_give_at_most_one_note(evaluators, places):
    if places == [SAVE] and len(evaluators) == 1:
        places = [Place(WORK, "train.py:9 (save_checkpoint)", "")]
    job = Simulation(3)
    for seconds in (70, 100):
        job.train(5).stay(seconds, lambda rank: job.dice.choice(places) if rank in evaluators else REDUCE)
    assert [(it.level, it.resolved) for it in job.train(2).alerts] == [("info", True)] and not job.accused


def test_the_name_of_the_training_function_excuses_no_hang():
    job = Simulation(2, stall_timeout=3)
    job.outer_frame = "train.py:5 (train_and_evaluate)"
    assert job.train(3).stay(6, hung([1])).verdicts == [("stall", "error", [1])]


def test_a_rank_that_hangs_after_the_others_have_finished_is_named():
    job = Simulation(3, stall_timeout=3).train(3).train(1, values=lambda rank, _: rank != 2 and {"loss": 1.0})
    job.deliver(), job.end(0), job.end(1)
    assert job.stay(6, hung([2])).verdicts == [("stall", "error", [2])]


def test_a_checkpoint_that_never_ends_becomes_an_error():
    job = Simulation(2).train(5).stay(300, hung([0], Place(WORK, "train.py:9 (save_checkpoint)", "")))
    assert job.verdicts == [("stall", "error", [0])]


def test_a_slow_start_a_slow_pace_and_a_last_rank_that_saves_raise_nothing():
    job = Simulation(2).stay(300, hung([0])).train(steps=1500, every=700, pace=0.1)
    job.end(1)
    assert not job.stay(400, lambda _: SAVE).finish().alerts


def test_status_calls_no_rank_lagging_whose_offer_is_only_a_moment_later():
    job = Simulation(2).train(steps=20, pace=0.01)
    job.deliver()
    job.train(steps=4, pace=0.01)
    job.offer(0)
    for later, is_lagging in (0.1, False), (1, True):
        rows = describe_ranks(job.state, job.now + later)
        assert [(row["lag_steps"], row["lagging"]) for row in rows] == [(0, False), (4, is_lagging)]
