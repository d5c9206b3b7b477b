"""Alerts from real processes to a real daemon, and the commands that show them. `tests/faults` has torchrun jobs."""

import json
import os
import shutil
import signal

import pytest

import rankcast
from tests.support import jobs, trainer


def alerts(run_dir):
    return jobs.wait_for(lambda: rankcast.read(run_dir).alerts)


@pytest.fixture
def ranks(train, tmp_path):
    def start(count=3, run_dir=tmp_path / "run", **options):
        started = [train(run_dir, rank=rank, world_size=count, **options) for rank in range(count)]
        for rank in started:
            rank("scalars(0, 10)")
        for rank in started:
            rank("run.flush()")
        return started

    return start


def test_a_nan_is_told_to_rank_zero_with_its_batch_and_diagnosed_in_a_copy(ranks, tmp_path):
    started = ranks()
    for number, rank in enumerate(started):
        rank("run.keep('batch', np.ones(3), 10)")
        rank(f"run.scalar('loss', float('nan') if {number} == 2 else 1.0, 10)")
        rank("run.scalar('loss', float('nan'), 11)")
    line = "is the first with loss = NaN, at step 10; its batch is in kept/batch/step-10-rank-2.npz"
    jobs.wait_for(lambda: started[0].lines("error (nonfinite): rank 2 ("))
    live = json.loads(jobs.cli("diagnose", tmp_path / "run", "--json").stdout)
    assert (live["outcome"], live["verdict"]["ranks"]) == ("running", [2])
    assert [(rank["outcome"], rank["last_step"]) for rank in live["ranks"]] == [("running", 11)] * 3
    assert line in jobs.cli("status", tmp_path / "run").stdout
    for rank in reversed(started):
        rank.close()
    assert len(started[0].lines("nonfinite")) == 1 and not started[1].lines() and not started[2].lines()

    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy")
    before = {path: path.stat().st_mtime_ns for path in copy.rglob("*")}
    text = jobs.cli("diagnose", copy).stdout
    assert text.splitlines()[0].endswith(line) and "rank 0: 1\n" in text and text.count("last step 11, finished") == 3
    assert before == {path: path.stat().st_mtime_ns for path in copy.rglob("*")}
    assert rankcast.read(copy).keys() == ["loss"]


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_killed_rank_is_named_although_the_others_are_ended_at_once(ranks, tmp_path, is_remote):
    elsewhere = {"RANKCAST_SPOOL": os.environ["RANKCAST_SPOOL"] + "-daemon"}
    with jobs.daemon(tmp_path, "tcp://127.0.0.1:0", "--insecure", env=elsewhere) as daemon:
        started = ranks(run_dir="run", address=daemon.address) if is_remote else ranks()
        for rank in started:
            jobs.wait_for(
                lambda rank=rank: (
                    rank("[os.path.realpath(f'/proc/self/fd/{n}') for n in range(64)]").__repr__().count("pidfd") == 2
                )
            )
        started[1].process.send_signal(signal.SIGKILL)
        (alert,) = alerts(tmp_path / "run")
        for rank in started:
            rank.process.terminate()
        jobs.wait_for(lambda: "went down" in alerts(tmp_path / "run")[0].message)
    assert (alert.kind, alert.ranks, alert.step) == ("crash", [1], 9) and "SIGKILL" in alert.message
    assert [alert.ranks for alert in alerts(tmp_path / "run")] == [[1]]


@pytest.mark.skipif(tuple(map(int, os.uname().release.split(".")[:2])) < (6, 15), reason="it needs Linux 6.15")
def test_a_killed_rank_that_no_neighbour_saw_is_known_by_its_signal(ranks, tmp_path):
    started = ranks()
    with jobs.stopped(started[0].process.pid), jobs.stopped(started[2].process.pid):
        for rank, number in zip(started, (signal.SIGTERM, signal.SIGKILL, signal.SIGTERM), strict=True):
            rank.process.send_signal(number)
        started[1].process.wait()
    trainer.await_empty_spool()
    assert [(alert.kind, alert.ranks) for alert in alerts(tmp_path / "run")] == [("crash", [1])]


def test_a_job_that_died_with_its_daemon_is_diagnosed_from_what_there_is(ranks, tmp_path):
    for rank in (started := ranks(2)):
        rank.process.send_signal(signal.SIGSTOP)  # so that neither sees the other go
    trainer.crash(tmp_path / "run", started)
    text = jobs.cli("diagnose", tmp_path / "run").stdout
    assert text.startswith("No alert says why it ended.") and text.count("last step 9, lost") == 2
    jobs.cli("drain", tmp_path / "run")
    assert [(alert.kind, alert.ranks) for alert in alerts(tmp_path / "run")] == [("crash", [])]


def test_stacks_groups_like_ranks_and_shows_no_variable(ranks, tmp_path):
    started = ranks(4)
    started[2].send("(lambda secret: time.sleep(100))('hunter2')")
    with jobs.stopped(started[3].process.pid):

        def look():
            text = jobs.cli("stacks", tmp_path / "run").stdout
            return "is silent" in text and "<lambda>" in text and text

        text = jobs.wait_for(look)
        report = json.loads(jobs.cli("status", tmp_path / "run", "--json").stdout)
    headings = [line.split(" (")[0] for line in text.splitlines() if not line.startswith(" ")]
    assert headings == ["ranks 0 and 1", "rank 2", "rank 3"] and "hunter2" not in text
    first = report["runs"][0]["ranks"][0]
    assert first["logged_seconds"] > first["silent_seconds"] + 0.5


def test_stacks_of_a_run_that_has_ended_points_to_diagnose(ranks, tmp_path):
    ranks(1)[0].close()
    done = jobs.cli("stacks", tmp_path / "run", check=False)
    assert done.returncode == 1 and "rankcast diagnose" in done.stderr
    assert jobs.cli("diagnose", tmp_path / "run").stdout.startswith("No fault was found.")


def test_a_stall_is_raised_once_and_resolved_across_a_kill_of_the_daemon(ranks, tmp_path):
    started = ranks(stall_timeout=8)
    with jobs.stopped(started[1].process.pid):
        jobs.wait_for(lambda: alerts(tmp_path / "run")[0].ranks == [1])
        trainer.kill(jobs.daemon_pid(tmp_path / "run"))
    for rank in started:
        rank("scalars(10, 20)")
    jobs.wait_for(lambda: alerts(tmp_path / "run")[0].resolved)
    first = alerts(tmp_path / "run")[0]
    assert (first.kind, first.ranks, first.step) == ("stall", [1], 9) and "silent" in first.detail


def test_a_users_alert_needs_no_diagnosis_and_a_bad_one_is_refused(ranks, tmp_path):
    started = ranks(2, env={"RANKCAST_DIAGNOSE": "0"})
    assert started[1]("run.alert('disk <b>full</b>\\n\\x1b[2J', level='error')")
    assert not started[1]("run.alert('x', level='fatal')") and not started[1]("run.alert('x' * 1001)")
    for rank, value in zip(started, ("1.0", "float('nan')"), strict=True):
        rank(f"run.scalar('loss', {value}, 10)")
    assert "rankcast-probe" not in started[1]("[it.name for it in sys.modules['threading'].enumerate()]")
    assert "send no stacks" in jobs.cli("stacks", tmp_path / "run", check=False).stderr
    assert started[1].close()["rejected"] == 2 and started[1].lines("level is 'fatal'")
    started[0].close()
    (alert,) = alerts(tmp_path / "run")
    assert (alert.kind, alert.level, alert.ranks, alert.step) == ("user", "error", [1], 9)
    assert alert.message == "disk <b>full</b> \\x1b[2J" and started[0].lines(alert.message)


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "60"])
def test_a_stall_timeout_must_be_seconds(tmp_path, seconds):
    with pytest.raises(ValueError, match="stall_timeout is"):
        rankcast.init(tmp_path, stall_timeout=seconds)
