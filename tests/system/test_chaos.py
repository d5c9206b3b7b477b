import random

import pytest

from tests.chaos.audit import audit
from tests.chaos.job import Job
from tests.support.injection import fired, inject
from tests.support.jobs import wait_for


@pytest.mark.parametrize("remote", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["self-started", "remote"])
def test_random_kills_lose_and_double_nothing(tmp_path, remote):
    with Job(tmp_path, remote=remote) as job:
        job.start_evaluator()
        job.rampage(chance := random.Random(1), kills=12)
        job.stop_evaluator()
        job.rampage(chance, kills=20)
        job.finish()
    assert audit(job)["records"] > 0


def test_the_audit_fails_when_the_daemon_acknowledges_what_it_has_not_committed(tmp_path):
    source = """
        @wrap("a run's turn")
        def _(original, run, *args):
            if run.state.launches and (run.state.launches[1].last_step or 0) > 20 and once("early ack"):
                run._answer(args[0])
                __import__("time").sleep(1)
                die()
            original(run, *args)
    """
    with Job(tmp_path, env=inject(tmp_path, source)) as job:
        job.launch()
        wait_for(lambda: fired(tmp_path))
        job.finish()
    with pytest.raises(AssertionError, match=r"events\.jsonl, \w+: point \d+ is"):
        audit(job)
