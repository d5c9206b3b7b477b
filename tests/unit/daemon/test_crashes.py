"""Which of the many ranks that die is the first."""

import signal

import pytest

from rankcast_core.protocol.wire import DEAD
from tests.support.simulation import CUT_OFF, LOAD, REDUCE, TIMED_OUT, Simulation

OWN = "ValueError: bad batch"


@pytest.fixture
def job():
    return Simulation(4).train(3)


@pytest.mark.parametrize(("world_size", "culprit"), [(1, 0), (2, 0), (16, 9), (1024, 612)])
def test_an_exception_of_a_ranks_own_comes_first_whatever_the_hosts_clocks_say(world_size, culprit):
    job = Simulation(world_size).train(1)
    job.end(culprit, OWN)
    (alert,) = job.wait(1).finish(CUT_OFF).alerts
    assert (alert.kind, alert.step, job.accused) == ("crash", job.step - 1, {culprit})
    assert OWN in alert.message and len(alert.message) < 200 and f"pid {100 + culprit}" in alert.detail


def test_an_exception_that_arrives_after_its_victims_is_still_first(job):
    job.end(0, CUT_OFF), job.end(2, OWN)
    assert job.finish(state=DEAD).verdicts == [("crash", "error", [2])] and job.accused == {2}


def test_two_culprits_are_both_named_and_all_ranks_are_not(job):
    job.end(1, OWN), job.end(3, "OSError: the object store hung up")
    assert job.wait(1).finish(CUT_OFF).verdicts == [("crash", "error", [1, 3])]
    everyone = Simulation(4).train(1).finish(OWN)
    assert everyone.verdicts == [("crash", "error", [])] and not everyone.accused


@pytest.mark.parametrize("status", [-signal.SIGKILL, -signal.SIGSEGV, 3, None])
def test_a_neighbour_tells_the_killed_rank_from_those_that_the_launcher_ended(job, status):
    job.witness(0, 2, status)
    assert job.verdicts == [("crash", "error", [2])]
    job.witness(0, 1, -signal.SIGTERM)
    assert job.finish(state=DEAD).accused == {2}


def test_a_lone_silent_rank_is_dead_only_if_the_others_lost_it(job):
    job.silent.add(2)
    assert not job.train(30).alerts
    job.silent = set()
    job.train(2).silent.add(1)
    for rank in (0, 2, 3):
        job.end(rank, CUT_OFF)
    assert job.wait(2).verdicts == [("crash", "error", [1])]


def test_a_rank_that_leaves_early_is_named(job):
    job.end(3)
    assert job.finish(CUT_OFF).verdicts == [("crash", "error", [3])]


def test_a_job_that_is_ended_from_outside_accuses_nobody(job):
    job.witness(0, 1, -signal.SIGTERM)
    job.end(0, "Preempted: from a handler")
    assert job.finish(state=DEAD).verdicts == [("crash", "error", [])] and not job.accused


def test_ranks_that_are_all_killed_one_by_one_are_not_left_accused(job):
    for rank in range(3):
        job.witness(3, rank, -signal.SIGKILL)
    assert job.finish(state=DEAD).verdicts == [("crash", "error", [])]


@pytest.mark.parametrize("error", ["RuntimeError: Connection closed by peer", "EOFError"])
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_broken_pipe_after_another_ranks_end_is_a_consequence(job, error, is_killed):
    job.witness(0, 2, -signal.SIGKILL) if is_killed else job.end(2, OWN)
    job.end(0, error, after=0.3)
    assert job.wait(1).finish(state=DEAD).accused == {2}


def test_clearing_up_after_a_hang_accuses_nobody_else():
    job = Simulation(3, stall_timeout=2).train(3).stay(3.5, lambda rank: LOAD if rank == 2 else REDUCE)
    job.witness(1, 0, -signal.SIGKILL)
    assert job.wait(3).finish(state=DEAD).verdicts == [("stall", "error", [2])] and job.accused == {2}


def test_ctrl_c_and_a_clean_end_raise_nothing(job):
    job.end(1, "KeyboardInterrupt")
    assert not job.finish(CUT_OFF).alerts and not Simulation(2).train(1).finish().alerts


@pytest.mark.parametrize("holds_the_gil", [False, True])
@pytest.mark.parametrize("ending", ["timeout", "watchdog", "launcher", "ctrl-c"])
def test_a_hang_that_ends_the_job_is_a_stall_of_the_rank_that_hung(job, ending, holds_the_gil):
    job.silent = {1} if holds_the_gil else set()
    job.stay(8, lambda rank: LOAD if rank == 1 else REDUCE)
    if ending == "timeout":
        job.end(0, TIMED_OUT), job.end(2, CUT_OFF)
        job.wait(1)
    elif ending == "watchdog":
        job.witness(0, 3, -signal.SIGABRT)
    elif ending == "ctrl-c":
        job.end(0, "KeyboardInterrupt")
    assert job.finish(state=DEAD).verdicts == [("stall", "error", [1])] and job.accused == {1}


def test_a_secret_in_an_error_stays_out_of_the_line_that_leaves_the_host(job):
    job.end(1, "OSError: cannot read https://me:hunter2@store/x\x1b[2J")
    (alert,) = job.wait(1).alerts
    assert "hunter2" not in alert.message and "\x1b" not in alert.message + alert.detail
