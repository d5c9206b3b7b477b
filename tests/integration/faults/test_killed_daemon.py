"""SLURM ends the step: every process gets SIGKILL, and the node's folders may go too. Also a child's last ring."""

import os
import shutil
import signal
import sys

import pytest

import rankcast
from rankcast_core.runfolder import events, layout
from rankcast_core.spool.folders import Spool
from rankcast_core.transport.discovery import DaemonRecord
from tests.support import jobs
from tests.support.tensorboard import Reader
from tests.support.trainer import await_empty_spool, crash, manifest, steps

POINTS = [(step, step) for step in range(5)]


def end_the_step(run_dir, trainer):
    """The sinks get no further than they are, and the folder gets two more points."""
    trainer("scalars(0, 3), run.flush()")
    exporters = [sink["pid"] for sink in jobs.status(run_dir)["runs"][0]["sinks"].values() if sink.get("pid")]
    for pid in exporters:
        os.killpg(pid, signal.SIGSTOP)
    trainer("scalars(3, 5)")
    jobs.wait_for(lambda: len(steps(run_dir)) == 5)
    crash(run_dir, [trainer])
    for pid in exporters:
        os.killpg(pid, signal.SIGKILL)  # with its wandb-core
        jobs.wait_for(lambda pid=pid: not jobs.is_running(pid))
    os.utime(DaemonRecord.path(run_dir), (0, 0))  # so that drain need not watch it for long


@pytest.mark.parametrize(
    "gone", [(), ("spool",), ("state",), ("spool", "state")], ids=lambda it: "+".join(it) or "none"
)
def test_drain_finishes_the_launch_and_its_sinks(train, run_dir, spool, wandb_server, monkeypatch, gone):
    monkeypatch.setenv("RANKCAST_STATE", str(spool.parent / "state"))
    end_the_step(run_dir, train(sinks={"tensorboard": {}, "wandb": {"project": "p"}}))
    for name in gone:
        shutil.rmtree(spool.parent / name)
    assert "Nothing is left" not in jobs.cli("drain", run_dir).stdout
    assert [launch["status"] for launch in manifest(run_dir)["launches"]] == ["incomplete"]
    run = wandb_server.run
    assert Reader(run_dir).scalars("loss") == run.series("loss") == POINTS
    assert (run.finished, run.exit_code, run.fields["project"]) == (True, 1, "p")
    assert all(sink == {"backlog": 0, "error": None} for sink in manifest(run_dir)["sinks"].values())
    if len(gone) == 2:
        assert [event.data for event, _ in events.scan(run_dir) if event.kind == "end"] == [{"outcome": "lost"}]
    assert "Nothing is left" in jobs.cli("drain", run_dir).stdout
    await_empty_spool()


def test_drain_names_a_sink_that_it_cannot_finish(train, run_dir, spool, plug_in):
    end_the_step(run_dir, train(sinks={"recorder": {"token": "a secret"}, "tensorboard": {}}))
    shutil.rmtree(spool)
    assert "name its folder" in jobs.cli("drain").stdout
    done = jobs.cli("drain", run_dir, check=False)
    assert done.returncode == 1 and "--to recorder" in done.stderr
    assert Reader(run_dir).scalars("loss") == POINTS
    assert not any(b"a secret" in path.read_bytes() for path in run_dir.rglob("*") if path.is_file())
    jobs.cli("export", run_dir, "--to", "recorder")
    os.utime(DaemonRecord.path(run_dir), (0, 0))
    jobs.cli("drain", run_dir)


def test_drain_leaves_alone_a_job_that_runs_on_another_host(train, run_dir, tmp_path):
    def drain(folder):
        return jobs.cli("drain", folder, env={"RANKCAST_SPOOL": str(tmp_path / "login-node")}, check=False)

    with jobs.daemon(tmp_path / "root") as daemon:
        trainers = {run_dir: train(), tmp_path / "root/job": train("job", address=daemon.address)}
        for folder, trainer in trainers.items():
            trainer("scalars(0, 1), run.flush()")
            done = drain(folder)
            assert (done.returncode, "still running" in done.stdout) == (0, True)
            assert manifest(folder)["launches"][0]["status"] == "running"
        copy = shutil.copytree(tmp_path / "root/job", tmp_path / "copy")  # as after the shared daemon's death
        assert "under a shared daemon" in drain(copy).stderr
        for folder, trainer in trainers.items():
            assert trainer.close()["pending"] == 0 and manifest(folder)["launches"][0]["status"] == "closed"


ORPHAN = """
    import os, sys, time, rankcast
    from rankcast_core.spool.folders import Spool
    from rankcast_core.transport.connection import Connection
    run = rankcast.init("run", sinks=["files"])
    parent = os.getpid()
    if os.fork() == 0:
        while os.getppid() == parent or Spool.find().is_served(run.dir):
            time.sleep(0.02)
        Connection.ask = lambda *_: time.sleep(60)  # its sender loses the race with the exit
        assert run.scalar("late", 1.0, 0)
        os._exit(0)
"""


def test_a_forked_childs_last_ring_is_named_until_it_is_delivered(tmp_path, run_dir, capfd):
    jobs.run_script(tmp_path, ORPHAN)
    assert len(Spool.find().rings()) == 1
    named = f"{run_dir} left records on this host"
    for args in ([run_dir], []):
        done = jobs.cli("status", *args, check=False)
        assert (done.returncode, done.stderr.count(named)) == (1, 1)
    with jobs.daemon(tmp_path / "root", stderr=sys.stdout) as daemon:
        for address in (None, daemon.address):
            rankcast.init(tmp_path / "other", sinks=["files"], address=address).close()
            assert capfd.readouterr().err.count(named) == 1
    jobs.cli("drain")
    assert steps(run_dir, "late") == [0] and named not in jobs.cli("status", run_dir, check=False).stderr
    assert [launch["outcome"] for launch in layout.read_manifest(run_dir)["launches"]] == ["finished"]
