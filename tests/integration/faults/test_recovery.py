"""Whoever is killed, someone else delivers."""

import shutil
import signal

import pytest

import rankcast
from rankcast_core.io.locks import Lock
from rankcast_core.spool.folders import Spool
from tests.support import jobs
from tests.support.injection import fired, inject
from tests.support.tensorboard import Reader
from tests.support.trainer import await_empty_spool, crash, kill, manifest, spool_contents, steps


def curve(run_dir):
    return [(point.step, point.value, point.ranks) for point in rankcast.read(run_dir).scalars("loss")]


def test_a_surviving_rank_restarts_the_daemon(train, run_dir):
    first, second = train(rank=0, world_size=2), train(rank=1, world_size=2)
    first("scalars(0, 10)")
    second("scalars(0, 5, offset=2)")
    pid = jobs.daemon_pid(run_dir)
    with jobs.stopped(pid):
        first.kill()  # the rank that started it
        kill(pid)
    second("scalars(5, 12, offset=2)")
    assert second.close()["pending"] == 0
    assert curve(run_dir) == [(step, step + 1, 2) for step in range(10)] + [(10, 12, 1), (11, 13, 1)]
    await_empty_spool()


def test_when_every_rank_is_dead_the_daemon_writes_out_and_leaves(train, run_dir):
    trainers = [train(rank=rank, world_size=2, sinks=["tensorboard"], buffer_bytes=4096) for rank in range(2)]
    pid = jobs.daemon_pid(run_dir)
    with jobs.stopped(pid):
        for trainer in trainers:
            trainer("scalars(0, 300), pictures(0, 3, side=64)")
            trainer.kill()
    jobs.wait_for(lambda: not jobs.is_running(pid))
    assert curve(run_dir) == [(step, step, 2) for step in range(300)]
    assert [step for step, _ in Reader(run_dir).images("view")] == [0, 1, 2]
    assert [(launch["status"], launch["last_step"]) for launch in manifest(run_dir)["launches"]] == [
        ("incomplete", 299)
    ]
    assert spool_contents() == []


def test_the_next_init_delivers_first_and_says_that_the_launch_was_cut_off(train, run_dir):
    crash(run_dir, [train()], "scalars(0, 150)")
    resumed = train(resume_step=100)
    resumed("scalars(100, 200, offset=1000)")
    resumed.close()
    assert curve(run_dir) == [(step, step + 1000 * (step >= 100), 1) for step in range(200)]
    assert [launch["status"] for launch in manifest(run_dir)["launches"]] == ["incomplete", "closed"]
    (line,) = resumed.lines()
    assert "marked incomplete; its last step was 149" in line
    await_empty_spool()


def test_drain_delivers_rings_and_inbox_and_another_run_points_to_it(train, run_dir, tmp_path):
    trainers = [train(rank=rank, world_size=2, sinks=["tensorboard"]) for rank in range(2)]
    trainers[0]("scalars(0, 20)")
    crash(run_dir, trainers[::-1], "scalars(20, 40), pictures(0, 2)")
    other = train(tmp_path / "other")
    other("scalars(0, 1)")
    other.close()
    assert other.lines(f"{run_dir} left records on this host")

    assert f"{run_dir}: delivered" in jobs.cli("drain").stdout
    assert curve(run_dir) == [(step, step, 1 + (step >= 20)) for step in range(40)]
    assert len(Reader(run_dir).scalars("loss")) == 40
    assert steps(run_dir, "view") == [0, 1]
    await_empty_spool()
    assert "Nothing is left" in jobs.cli("drain").stdout


def test_drain_does_not_say_delivered_for_a_daemon_that_died_under_it(train, run_dir, tmp_path):
    crash(run_dir, [train()], "scalars(0, 20), pictures(0, 1)")
    source = """
        @wrap("place a file")
        def _(original, *args):
            die_once("with the rings gone and the inbox full")
            return original(*args)
    """
    jobs.cli("drain", run_dir, env=inject(tmp_path, source))
    assert fired(tmp_path)
    assert (steps(run_dir), steps(run_dir, "view")) == (list(range(20)), [0])


def test_drain_leaves_a_busy_job_alone(train, run_dir):
    trainer = train()
    trainer.send("[(scalars(step, step + 1), time.sleep(0.01)) for step in range(10**6)]")
    pid = jobs.daemon_pid(run_dir)
    jobs.cli("drain", run_dir)
    assert jobs.daemon_pid(run_dir) == pid
    assert manifest(run_dir)["launches"][0]["status"] == "running"


@pytest.mark.parametrize("by", ["drain", "the daemon"])
def test_launches_that_never_met_their_shared_daemon_arrive_in_order(train, tmp_path, spool, by):
    address = f"ipc://{spool.parent / 'daemon.socket'}"
    for launch in range(3):
        options = {"address": address, "world_size": 2, "resume_step": launch * 10 or None}
        for trainer in [train("job", rank=rank, **options) for rank in range(2)]:
            trainer(f"scalars({launch * 10}, {launch * 10 + 15}, offset={launch * 100})")
            trainer.kill()
    elsewhere = {"RANKCAST_SPOOL": str(tmp_path / "elsewhere")} if by == "drain" else {}
    if by == "drain":
        refused = jobs.cli("drain", "--timeout", "1", check=False)
        assert (refused.returncode, "Nothing was lost" in refused.stderr) == (1, True)
    with jobs.daemon(tmp_path / "root", address, env=elsewhere):
        if by == "drain":
            jobs.cli("drain", "job")
        await_empty_spool()
    assert curve(tmp_path / "root/job") == [(step, step + 100 * min(step // 10, 2), 2) for step in range(35)]


def test_a_rank_that_died_before_its_siblings_got_through_is_of_their_launch(train, tmp_path, spool):
    address = f"ipc://{spool.parent / 'daemon.socket'}"
    dead, alive = (train("job", address=address, rank=rank, world_size=2) for rank in range(2))
    dead("scalars(0, 5)")
    alive("scalars(0, 5, offset=2)")
    with jobs.stopped(alive.process.pid):
        dead.kill()
        with jobs.daemon(tmp_path / "root", address):
            jobs.wait_for(lambda: len(Spool.find().rings()) == 1)
            alive.process.send_signal(signal.SIGCONT)
            alive.close()
    assert curve(tmp_path / "root/job") == [(step, step + 1, 2) for step in range(5)]


def test_resume_on_another_host_and_the_old_host_drains_afterwards(train, run_dir, tmp_path):
    old = train(sinks=["tensorboard"], config={"lr": 1})
    old("scalars(0, 80), run.flush()")
    crash(run_dir, [old], "scalars(80, 150)")

    # The same path on another host, where the folder has arrived as a copy.
    jobs.wait_for(lambda: all(map(Lock.is_free, run_dir.glob(".rankcast/*.lock"))))  # the old exporters have left
    shutil.copytree(run_dir, tmp_path / "copy")
    shutil.rmtree(run_dir)
    (tmp_path / "copy").rename(run_dir)
    elsewhere = {"RANKCAST_SPOOL": str(tmp_path / "elsewhere")}
    new = train(sinks=["tensorboard"], config={"lr": 2}, resume_step=100, env=elsewhere)
    new("scalars(100, 200, offset=1000)")
    assert new.close()["pending"] == 0
    assert new.lines("marked incomplete; its last step was 79")
    assert steps(run_dir) == [*range(80), *range(100, 200)]

    jobs.cli("drain")
    assert curve(run_dir) == [(step, step + 1000 * (step >= 100), 1) for step in range(200)]
    assert [launch["status"] for launch in manifest(run_dir)["launches"]] == ["incomplete", "closed"]
    assert manifest(run_dir)["config"] == rankcast.read(run_dir).config == {"lr": 2}
    assert [step for step, _ in Reader(run_dir).scalars("loss")] == [*range(80), *range(100, 200)]
    await_empty_spool()
