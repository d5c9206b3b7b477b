"""Which of a thousand ranks' kept batches a launch stores."""

import random

import pytest

from rankcast_core import limits
from rankcast_core.protocol.records import KeptRecord, Trouble
from rankcast_daemon.aggregate import kept
from tests.unit.daemon.test_aggregate import Job


def send(job, rank, trouble, since):
    stream = job.stream(rank)
    for step in (since - 1, since):
        record = KeptRecord(step, 0.0, "batch", step, trouble, since, 0, 0, 100)
        name = f"{rank}-{step}" if kept.admit(job.state.latest, stream, record) else None
        job.state.add_kept(stream, record, name, job.now)


@pytest.mark.parametrize("place", [0, 500, 1023])
def test_the_first_rank_is_stored_wherever_it_comes(place):
    job, ranks = Job(1024), [rank for rank in range(1024) if rank != 612]
    launch = job.state.latest
    for rank in [*ranks, 612]:  # every rank's gradients are NaN at once
        send(job, rank, Trouble.GRADIENT, 137)
    for rank in [*ranks[:place], 612, *ranks[place:]]:
        send(job, rank, Trouble.LOSS, 137 if rank == 612 else 138)
    assert launch.kept[612] == [[step, f"kept/batch/step-{step}-rank-612.npz"] for step in (136, 137)]
    assert len(launch.kept) == limits.KEPT_RANKS + 1 and launch.last_step is None
    assert launch.summary()["kept_skipped"] == 4 * 1024 - 4 * limits.KEPT_RANKS - 2
    assert sum("kept_skipped" in text for _, text in job.state.notices.take()) == 1


def test_a_full_launch_takes_only_an_earlier_cause():
    job = Job(1024)
    for rank in random.Random(0).sample(range(1, 1024), 1023):
        send(job, rank, Trouble.LOSS, 100 + rank)
    send(job, 0, Trouble.LOSS, 50)
    assert 0 in job.state.latest.kept and len(job.state.latest.kept) < limits.KEPT_LAUNCH_CAUSES + 10
