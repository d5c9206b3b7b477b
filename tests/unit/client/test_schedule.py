import pickle

import numpy as np
import pytest

from rankcast import Schedule


def due(schedule, steps, per_epoch=10):
    return [step for step in steps if schedule.due(step, step // per_epoch)]


@pytest.mark.parametrize("interval", [100, "100ba", np.int64(100)])
def test_an_interval_in_steps(interval):
    assert due(Schedule(interval), range(250)) == [0, 100, 200]


def test_the_ramp_stops_at_the_interval():
    assert due(Schedule(10, ramp=True), range(35)) == [0, 1, 2, 4, 8, 10, 20, 30]


@pytest.mark.parametrize("interval", [10, "1ep"])
def test_micro_batches_of_one_step_are_due_once(interval):
    assert due(Schedule(interval), [step for step in range(21) for _ in range(4)]) == [0, 10, 20]


def test_epochs_are_due_at_their_first_step_seen():
    assert due(Schedule("2ep"), range(3, 60)) == [3, 20, 40]
    assert due(Schedule("5ep", ramp=True), range(70)) == [0, 10, 20, 40, 50]


def test_fractional_epochs():
    schedule = Schedule("1ep")
    assert [step for step in range(10) if schedule.due(step, step / 4)] == [0, 4, 8]


def test_an_epoch_that_begins_on_an_answered_step_is_due_at_the_next():
    schedule = Schedule("1ep")
    assert [schedule.due(0, 0), schedule.due(0, 1), schedule.due(1, 1)] == [True, False, True]


@pytest.mark.parametrize("interval", [10, "1ep"])
def test_steps_may_go_back_after_a_resume(interval):
    assert due(Schedule(interval), [*range(25), *range(10, 25)]) == [0, 10, 20, 10, 20]


def test_a_pickled_schedule_remembers_its_answer():
    schedule = Schedule(5)
    assert schedule.due(5)
    assert due(pickle.loads(pickle.dumps(schedule)), [5, 6, 10]) == [10]


@pytest.mark.parametrize("interval", [0, -1, 2.5, True, None, "", "0ep", "10sp", "1.5ep", "ep", "-3ba", "10s"])
def test_a_bad_interval_is_refused_at_construction(interval):
    with pytest.raises(ValueError, match="'100ba' or '1ep'"):
        Schedule(interval)


def test_an_interval_in_epochs_needs_the_epoch():
    with pytest.raises(ValueError, match=r"due\(step, epoch\)"):
        Schedule("1ep").due(0)
