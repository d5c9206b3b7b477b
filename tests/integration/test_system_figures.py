"""System figures and the environment, from real ranks to the run folder and W&B."""

import subprocess
import sys

import pytest

import rankcast
from tests.support import jobs, nvidia, wandb_log
from tests.support.cluster import Daemon
from tests.support.injection import inject
from tests.support.tensorboard import Reader
from tests.support.trainer import manifest

SHORT_JOB = """
    import sys
    import rankcast

    assert not {"psutil", "pynvml"} & sys.modules.keys()
    run = rankcast.init("run", sinks=["tensorboard"])
    run.scalar("loss", 1.0, 0)
"""
TOLD_UNTIL = "run._recorder.stream._monitor._told_until"


@pytest.fixture
def quick(tmp_path):
    return inject(tmp_path, "shrink(first_figures=0.02, figures=0.1)")


def samples(run_dir, name="process/memory_bytes"):
    """How many there are, by rank."""
    curves = rankcast.read(run_dir).system(name) if (run_dir / "run.json").exists() else []
    return {curve.rank: len(curve.values) for curve in curves}


def test_the_shortest_job_has_figures_and_an_environment_without_secrets(tmp_path):
    def git(*args):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.invalid", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *args], cwd=tmp_path, text=True).strip()

    for name in ("changed", "touched"):
        (tmp_path / name).write_text("1")
    git("init", "-q"), git("add", "."), git("commit", "-qm", "first")
    (tmp_path / "changed").write_text("22"), (tmp_path / "touched").touch()
    index = (tmp_path / ".git/index").stat()
    done = jobs.run_script(tmp_path, SHORT_JOB, "--api-key", "hunter2", "--lr", "0.1", env={"A_VARIABLE": "hunter3"})

    history = rankcast.read(tmp_path / "run")
    found = history.environment
    assert found["command"] == f"{sys.executable} {tmp_path}/script.py --api-key '***' --lr 0.1"
    assert (found["git_commit"], found["git_dirty"]) == (git("rev-parse", "HEAD"), True)
    assert (tmp_path / ".git/index").stat().st_mtime_ns == index.st_mtime_ns
    assert found["versions"]["rankcast"] == rankcast.__version__ and found["versions"]["torch"]
    (own,), (host,) = history.system("process/memory_bytes"), history.system("memory/total_bytes")
    assert (own.rank, host.rank, [own.host]) == (0, None, found["hosts"])
    assert 1 << 20 < own.values[-1] < host.values[-1]
    assert (history.keys(), history.counts["accepted"], done.stderr) == (["loss"], 1, "")
    assert Reader(tmp_path / "run").scalars("loss") == [(0, 1)]
    holders = [path.name for path in (tmp_path / "run").rglob("*") if path.is_file() and b"--lr" in path.read_bytes()]
    assert sorted(holders) == ["events.jsonl", "rows-000000.js"]  # the second is the run's own page
    assert not any(b"hunter" in path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())


@pytest.mark.parametrize(("variable", "option", "is_on"), [("0", None, False), ("1", False, False), ("0", True, True)])
def test_the_option_wins_over_the_variable(daemon, tmp_path, monkeypatch, variable, option, is_on):
    monkeypatch.setenv("RANKCAST_SYSTEM", variable)
    with rankcast.init(tmp_path.name, system=option) as run:
        run.scalar("loss", 1.0, 0)
    history = rankcast.read(daemon.root / tmp_path.name)
    assert bool(history.system()) == bool(history.environment) == is_on


def test_over_tcp_another_rank_reports_for_the_host_after_a_kill_that_a_forked_child_survives(train, tmp_path, quick):
    with Daemon(tmp_path).running(quick) as daemon:
        run_dir, env = daemon.root / "job", quick | {"RANKCAST_KEYS": str(daemon.keys)}
        first = train("job", env=env, address=daemon.address, rank=1, world_size=2)
        jobs.wait_for(lambda: samples(run_dir, "memory/used_bytes"))
        child = first("(p := __import__('multiprocessing').Process(target=time.sleep, args=(90,))).start() or p.pid")
        try:
            second = train("job", env=env, address=daemon.address, rank=0, world_size=2)
            jobs.wait_for(lambda: samples(run_dir).keys() == {0, 1} and samples(run_dir, "workers/memory_bytes"))
            assert samples(run_dir, "workers/count").keys() == {1}
            assert second("run._recorder.stream._monitor._sampler._host is None")
            first.kill()
            before = samples(run_dir, "memory/used_bytes")[None]
            jobs.wait_for(lambda: samples(run_dir, "memory/used_bytes")[None] > before + 5)
            assert second.close() == {"accepted": 0, "dropped": 0, "rejected": 0, "pending": 0}
        finally:
            second(f"os.kill({child}, signal.SIGKILL)")
    assert len(rankcast.read(run_dir).environment["hosts"]) == 1


def test_samples_do_not_pile_up_while_the_daemon_is_away(train, run_dir, quick):
    trainer = train(env=quick)
    jobs.wait_for(lambda: samples(run_dir))
    with jobs.stopped(jobs.daemon_pid(run_dir)):
        assert len(set(trainer(f"[time.sleep(0.1) or {TOLD_UNTIL} for _ in range(10)]"))) <= 3
    before = samples(run_dir)[0]
    jobs.wait_for(lambda: samples(run_dir)[0] > before + 3)
    trainer.close()


def test_samples_do_not_keep_an_idle_runs_exporters_running(train, tmp_path, quick):
    with Daemon(tmp_path, "idle_seconds = 1").running(quick) as daemon:
        trainer = train("job", env=quick | {"RANKCAST_KEYS": str(daemon.keys)}, address=daemon.address)
        trainer("scalars(0, 1), run.flush()")

        def exporter():
            return daemon.status()["runs"][0]["sinks"]["gallery"].get("pid")

        jobs.wait_for(lambda: not exporter())
        before, told = samples(daemon.root / "job"), set()
        jobs.wait_for(lambda: told.add(trainer(TOLD_UNTIL)) or len(told) > 5)
        assert not exporter() and samples(daemon.root / "job") == before
        trainer("scalars(1, 2)")
        jobs.wait_for(lambda: samples(daemon.root / "job") != before)
        trainer.close()


def test_a_released_daemon_is_sent_no_figures(train, tmp_path, quick, released):
    with jobs.daemon(tmp_path / "root", env=released) as daemon:
        trainer = train("job", env=quick, address=daemon.address)
        trainer("scalars(0, 1), run.flush(), time.sleep(0.3)")
        trainer.close()
    counts = manifest(tmp_path / "root/job")["counts"]
    assert (counts["accepted"], counts["failed"], trainer.lines()) == (1, 0, [])


def test_training_goes_on_without_psutil(tmp_path):
    (tmp_path / "psutil.py").write_text("raise ImportError('it is broken')")
    done = jobs.run_script(tmp_path, SHORT_JOB)
    assert done.stderr.count("\n") == 1 and "system figures are not recorded" in done.stderr
    assert rankcast.read(tmp_path / "run").outcome == "finished"


def test_a_child_forked_right_after_init_can_import_what_the_thread_was_importing(tmp_path):
    (tmp_path / "pynvml.py").write_text("import time; open('importing', 'w').close(); time.sleep(0.3)")
    jobs.run_script(
        tmp_path,
        """
        import os, signal, time
        import rankcast

        run = rankcast.init("run", sinks=["files"])
        while not os.path.exists("importing"):
            time.sleep(0.001)
        if not os.fork():
            signal.alarm(20)
            import pynvml
            os._exit(0)
        assert os.wait()[1] == 0
        """,
    )
    assert samples(tmp_path / "run").keys() == {0}


@pytest.mark.parametrize("mode", ["offline", "online"])
def test_figures_reach_wandb_beside_its_history_and_the_command_line_does_not(run_dir, wandb_server, monkeypatch, mode):
    nvidia.install(monkeypatch)
    monkeypatch.setattr(sys, "argv", ["train.py", "--data", "private-corpus"])
    with rankcast.init(run_dir, sinks={"wandb": {"mode": mode}}) as run:
        run.scalar("loss", 1.0, 0)
        jobs.wait_for(lambda: samples(run_dir))
        run.scalars({"accuracy": 0.5}, 0), run.scalar("loss", 2.0, 1)

    history = rankcast.read(run_dir)
    (host,), (memory,) = history.environment["hosts"], history.system("process/memory_bytes")
    if mode == "online":
        got, rows = wandb_server.run, wandb_server.run.system
        sent = repr(got)
    else:
        got = wandb_log.log(run_dir)
        sent, stats = repr(got.records), [record.stats for record in got.records if record.HasField("stats")]
        rows = [
            {"_timestamp": it.timestamp.ToMicroseconds() / 1e6}
            | {f"system.{x.key}": float(x.value_json) for x in it.item}
            for it in stats
        ]
    own = [row for row in rows if "system.proc.memory.rssMB/l:rank-0" in row]
    assert [row["_timestamp"] for row in own] == pytest.approx(list(memory.times), abs=1e-3)
    assert [row["system.proc.memory.rssMB/l:rank-0"] for row in own] == pytest.approx(list(memory.values / 2**20))
    of_host = next(row for row in rows if f"system.memory_percent/l:{host}" in row)
    assert [of_host[f"system.gpu.1.{name}/l:{host}"] for name in ("gpu", "temp", "memoryAllocated")] == [97, 88, 88.75]
    assert got.series("loss") == [(0, 1), (1, 2)] and len(got.rows) == 2
    assert "private-corpus" in history.environment["command"] and "private-corpus" not in sent
