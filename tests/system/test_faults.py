"""A few of the jobs of `make faults`. Their times are not judged here."""

import dataclasses

import pytest

from rankcast_core.runfolder.alerts import Alert
from tests.faults import catalogue, score
from tests.faults.trial import run_all

JOBS = {job.name: job for job in catalogue.draw(seed=1)}
FAULTS = ["quarter-loader", "spike-target", "hang-sleep", "nonfinite-nan", "crash-exception", "crash-sigkill"]


@pytest.mark.timeout(400)
def test_each_fault_gets_its_verdict_and_a_healthy_job_none(tmp_path):
    expected = {"healthy-counter": score.QUIET} | dict.fromkeys(FAULTS, score.RIGHT)
    results = list(run_all([JOBS[name] for name in expected], width=4, keep_in=tmp_path))
    assert {result.name: result.score for result in results} == expected, "\n".join(map(str, [tmp_path, *results]))


def alert(**fields):
    usual = Alert(1, "nonfinite", "error", [1], 30, "train/loss", "", False, "", 0.0, 1)
    return dataclasses.replace(usual, **fields)


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ([alert(ranks=[]), alert()], score.RIGHT),
        ([], score.MISSED),
        ([alert(ranks=[])], score.MISSED),
        ([alert(step=31)], score.MISSED),
        ([alert(kind="spike")], score.MISSED),
        ([alert(ranks=[0, 1]), alert()], score.WRONG),
    ],
)
def test_a_fault_is_scored_by_the_alert_that_stands_and_by_every_accusation(versions, expected):
    job = dataclasses.replace(JOBS["nonfinite-nan"], culprits=(1,), step=30)
    assert score.of_fault(job, versions[-1:], versions)[0] == expected


def test_a_healthy_job_may_have_only_the_info_that_it_is_allowed_and_that_resolves():
    info = alert(level="info", resolved=True)
    assert score.of_healthy(JOBS["healthy-overflow"], [info], [info])[0] == score.QUIET
    assert score.of_healthy(JOBS["healthy-counter"], [info], [info])[0] == score.NOISY
    for versions in [alert(), info], [alert(level="info")]:
        assert score.of_healthy(JOBS["healthy-overflow"], versions[-1:], versions)[0] == score.NOISY
