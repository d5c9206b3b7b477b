"""Which launch a rank belongs to, from its launcher's variables to the daemon's choice."""

import itertools

import pytest

from rankcast._api import rank_detection
from rankcast_core import limits
from rankcast_core.protocol.records import Identity
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.run_state import RunState

_names = (f"{number:032x}" for number in itertools.count())


def launches(*ranks):
    """Each rank is its number, its variables, and perhaps other fields of its identity."""
    state, found = RunState(Notices("run")), []
    for rank, variables, *fields in ranks:
        name = next(_names)
        identity = Identity(name, name, "run", None, rank, 2, None, 1.0, 600.0, {}, "", host="a")._replace(
            **dict(*fields)
        )
        identity = identity._replace(job=rank_detection.job(variables, identity.world_size))
        stream = state.join(identity, 0, 0.0, is_orphan=False)
        stream.clock = 1.5
        found.append(stream.launch)
    return found


def rendezvous(address="127.0.0.1", port="29500", **more):
    return {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": address, "MASTER_PORT": port} | more


def srun(job="7", step="0", **more):
    return {"SLURM_JOB_ID": job, "SLURM_STEP_ID": step, "SLURM_STEP_NUM_TASKS": "2"} | more


@pytest.mark.parametrize(
    ("one", "other", "host"),
    [
        (rendezvous(), rendezvous(port="29501"), "a"),
        (rendezvous(), rendezvous(), "b"),
        (rendezvous("node1"), rendezvous("node2"), "b"),
        (rendezvous("10.0.0.1"), rendezvous("10.0.0.2"), "b"),
        (rendezvous(TORCHELASTIC_RUN_ID="x"), rendezvous(TORCHELASTIC_RUN_ID="y"), "a"),
        (rendezvous(TORCHELASTIC_RESTART_COUNT="0"), rendezvous(TORCHELASTIC_RESTART_COUNT="1"), "a"),
        (srun(), srun(job="8"), "a"),
        (srun(), srun(step="1"), "b"),
        (srun(), srun(SLURM_RESTART_COUNT="1", job="9"), "b"),
        (srun(SLURM_ARRAY_TASK_ID="0"), srun(job="8", SLURM_ARRAY_TASK_ID="1"), "a"),
        ({"PMIX_NAMESPACE": "x"}, {"PMIX_NAMESPACE": "y"}, "a"),
        ({"PMI_KVSNAME": "x"}, {"PMI_KVSNAME": "y"}, "a"),
    ],
)
def test_two_jobs_that_start_together_are_two_launches(one, other, host):
    there = {"host": host}
    assert launches((0, one), (1, other, there), (0, other, there), (1, one)) == [1, 2, 2, 1]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {}),
        ({}, rendezvous()),
        (rendezvous("localhost"), rendezvous("node1")),
        (rendezvous("node1.cluster"), rendezvous("NODE1")),
        (rendezvous("node1"), rendezvous("10.0.0.1")),
        (rendezvous("node1", TORCHELASTIC_RESTART_COUNT="2"), rendezvous("node1", TORCHELASTIC_RESTART_COUNT="0")),
        (rendezvous("node1") | srun(step="0"), rendezvous("node1") | srun(step="1")),
        ({"SLURM_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "0"}, {"SLURM_JOB_ID": "8", "SLURM_ARRAY_TASK_ID": "1"}),
        (rendezvous(WORLD_SIZE="1"), rendezvous(port="1", WORLD_SIZE="1")),
    ],
)
def test_hosts_of_one_job_may_differ_in_what_does_not_name_it(one, other):
    assert launches((0, one), (1, other, {"host": "b"})) == [1, 1]


@pytest.mark.parametrize("variables", [{}, rendezvous()])
def test_an_evaluator_of_one_process_between_two_ranks_does_not_split_them(variables):
    assert launches((0, variables), (0, variables, {"world_size": 1}), (1, variables)) == [1, 2, 1]


def test_a_subprocess_that_inherits_its_ranks_variables_does_not_split_the_job():
    assert launches((0, rendezvous()), (0, rendezvous()), (1, rendezvous())) == [1, 2, 1]


def test_without_a_launcher_a_rank_joins_the_newest_launch():
    assert launches((0, {}), (0, {}), (1, {})) == [1, 2, 2]


@pytest.mark.parametrize(("steps", "expected"), [((5, None), 1), ((None, 5), 1), ((5, 6), 2), ((limits.STEP, None), 2)])
def test_one_ranks_resume_step_serves_for_all(steps, expected):
    assert launches(*[(rank, {}, {"resume_step": step}) for rank, step in enumerate(steps)]) == [1, expected]
