"""The job's W&B settings rule, with either kind of daemon. Every test has a key, and a server that would take it."""

import os
import shutil
import subprocess
import sys

import pytest

from rankcast_daemon.export.cursor import lock_sink
from tests.support import jobs, wandb_log
from tests.support.trainer import await_empty_spool, crash, kill
from tests.support.wandb_server import KEY, Server

OFFLINE, DISABLED = {"WANDB_MODE": "offline"}, {"WANDB_MODE": "disabled"}
POINTS = [(0, 0), (1, 1)]


@pytest.fixture
def job(train):
    def start(*folder, sinks=("wandb",), **options):
        trainer = train(*folder, sinks=sinks, **options)
        trainer("scalars(0, 2)")
        return trainer

    return start


@pytest.fixture
def shared(tmp_path, wandb_server):
    def start(config="", env=None):
        (tmp_path / "daemon.toml").write_text(config)
        return jobs.daemon(tmp_path / "root", None, "--config", tmp_path / "daemon.toml", env=env)

    return start


def uploaded(server):
    return {run.fields["displayName"]: run for run in server.runs.values()}


def test_wandb_offline_in_the_trainers_folder_holds_until_an_explicit_export(
    job, run_dir, tmp_path, wandb_server, monkeypatch
):
    (tmp_path / "project/wandb").mkdir(parents=True)
    (tmp_path / "project/wandb/settings").write_text("[default]\nproject = p\nentity = e\n")
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path / "project")
        subprocess.run([sys.executable, "-m", "wandb", "offline"], check=True, capture_output=True)
        trainer = job()
    assert not trainer("'wandb' in sys.modules")
    trainer.close()
    log = wandb_log.log(run_dir)
    assert (log.run.project, log.run.entity, log.series("loss"), log.exit_code) == ("p", "e", POINTS, 0)
    jobs.cli("clean", run_dir, "--sink", "wandb", "--yes")
    assert "mode=online" in jobs.cli("export", run_dir, "--to", "wandb", env={"WANDB_MODE": "online"}).stdout
    upload = "export", run_dir, "--to", "wandb", "--option", "mode=online"
    with monkeypatch.context() as patch:
        patch.delenv("WANDB_API_KEY")
        refused = jobs.cli(*upload, check=False)
    assert refused.returncode == 1 and "no API key" in refused.stderr and "up to date" not in refused.stdout
    assert not wandb_server.runs
    jobs.cli(*upload)
    assert (wandb_server.run.series("loss"), wandb_server.run.fields["project"]) == (POINTS, "p")


def test_live_launches_in_one_folder_each_keep_their_own(job, run_dir, wandb_server):
    first = job(env=OFFLINE | {"WANDB_PROJECT": "first", "WANDB_TAGS": "first"})
    first("run.flush()")
    others = []
    with Server() as elsewhere:
        for options in (
            {"env": {"WANDB_NAME": "second"}},
            {"env": DISABLED},
            {"env": OFFLINE, "sinks": ["files"]},
            {"env": elsewhere.environment},
            {"env": OFFLINE, "sinks": {"wandb": {"mode": "online"}}},
            {"sinks": {"wandb": {"mode": "online", "name": "last"}}, "env": {"WANDB_NAME": "weaker"}},
        ):
            others.append(job(**options))
            others[-1]("run.flush()")
        first("scalars(2, 3)")
        for trainer in (*others, first):
            trainer.close()
    runs = uploaded(wandb_server)
    assert sorted(runs) == ["last (launch 7)", "second (launch 2)"] and not elsewhere.runs
    for run in runs.values():
        assert run.series("loss") == POINTS and run.fields["project"] != "first" and not run.fields.get("tags")
    logs = {log.run.display_name[-2]: log for log in wandb_log.logs(run_dir)}
    assert sorted(logs) == ["4", "5", "6", "u"]
    assert (logs["u"].run.project, logs["u"].series("loss")) == ("first", [*POINTS, (2, 2)])
    assert others[4].lines("nothing is uploaded")


def test_a_daemon_that_a_disabled_job_started_uploads_the_next_launch(job, wandb_server):
    first = job(env=DISABLED | {"WANDB_PROJECT": "not/valid"})
    first("run.flush()")
    job().close(), first.close()
    assert (list(uploaded(wandb_server)), wandb_server.run.series("loss")) == (["run (launch 2)"], POINTS)
    assert first.lines("left out: project")


def test_a_rank_that_joins_later_can_forbid_the_upload(job, run_dir, wandb_server):
    first = job(rank=0, world_size=2)
    jobs.wait_for((run_dir / ".rankcast/wandb.lock").exists)
    second = job(rank=1, world_size=2, env=OFFLINE)
    second.close(), first.close()
    assert not wandb_server.runs and wandb_log.log(run_dir).series("loss") == POINTS


def test_the_server_and_key_in_the_folders_settings_reach_a_self_started_daemon(job, run_dir, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_BASE_URL")
    monkeypatch.chdir(tmp_path)
    # Should the folder's file be missed, the user's still names loopback.
    os.makedirs(os.environ["WANDB_CONFIG_DIR"])
    with open(f"{os.environ['WANDB_CONFIG_DIR']}/settings", "w") as file:
        file.write("[default]\nbase_url = http://127.0.0.1:9\n")
    (tmp_path / ".wandb").mkdir()
    with Server() as server:
        (tmp_path / ".wandb/settings").write_text(f"[default]\nbase_url = {server.url}\napi_key = {KEY}\n")
        job().close()
    assert server.run.series("loss") == POINTS
    assert not any(KEY.encode() in path.read_bytes() for path in run_dir.rglob("*") if path.is_file())


@pytest.mark.parametrize(("of_job", "of_drain"), [(OFFLINE, {}), ({}, OFFLINE)], ids=["the job's", "the drain's"])
def test_offline_holds_in_a_later_drain(train, run_dir, wandb_server, of_job, of_drain):
    run_dir.mkdir()
    with lock_sink(run_dir, "wandb", wait=False):  # so that the job's own exporter gets nowhere
        trainer = train(sinks=["wandb"], env=of_job)
        jobs.daemon_pid(run_dir)
        exporter = jobs.wait_for(lambda: jobs.status(run_dir)["runs"][0]["sinks"].get("wandb", {}).get("pid"))
        crash(run_dir, [trainer], "scalars(0, 2)")
        kill(exporter)
    jobs.cli("drain", env=of_drain)
    log = wandb_log.log(run_dir)
    assert (wandb_server.runs, log.series("loss"), log.exit_code) == ({}, POINTS, 1)
    await_empty_spool()


def test_a_shared_daemon_honours_the_job_within_its_rules(job, shared, tmp_path, wandb_server):
    config = '[fixed_options.wandb]\nmode = "online"\n[allowed_options]\nwandb = ["project", "name", "tags", "group"]'
    with shared(config) as daemon, Server() as elsewhere:
        variables = {"PROJECT": "p", "NAME": "n", "TAGS": "a,b", "RUN_GROUP": "g", "ENTITY": "e", "RUN_ID": "mine"}
        env = {f"WANDB_{name}": value for name, value in variables.items()}
        env |= {"WANDB_BASE_URL": elsewhere.url, "WANDB_API_KEY": "f" * 40}
        ranks = [job("named", address=daemon.address, env=env, rank=rank, world_size=2) for rank in range(2)]
        others = [job(it["WANDB_MODE"], address=daemon.address, env=it) for it in (OFFLINE, DISABLED)]
        assert [trainer.close()["pending"] for trainer in (*others, *reversed(ranks))] == [0] * 4
    fields = wandb_server.run.fields
    assert [fields[name] for name in ("project", "displayName", "tags", "groupName")] == ["p", "n", ["a", "b"], "g"]
    assert fields.get("entity") != "e" and "mine" not in wandb_server.runs and not (elsewhere.runs or elsewhere.faults)
    (notice,) = ranks[0].lines("left out") + ranks[1].lines("left out")
    assert "entity" in notice
    assert wandb_log.log(tmp_path / "root/offline").series("loss") == POINTS
    copy = shutil.copytree(tmp_path / "root/disabled", tmp_path / "copy")
    jobs.cli("export", copy, "--to", "wandb")
    assert not (copy / "wandb").exists() and len(wandb_server.runs) == 1


def test_a_sink_that_the_operator_gives_every_run_obeys_the_job_too(job, shared, tmp_path, wandb_server):
    with shared('[sinks.wandb]\nmode = "online"') as daemon:
        job("job", address=daemon.address, sinks=["files"], env=OFFLINE).close()
    assert not wandb_server.runs and wandb_log.log(tmp_path / "root/job").series("loss") == POINTS


@pytest.mark.parametrize("config", ["", '[allowed_options]\nwandb = ["name"]'], ids=["any option", "no mode"])
def test_a_released_daemon_takes_the_job_and_uploads_nothing(job, shared, tmp_path, wandb_server, released, config):
    with shared(config, env=released) as daemon:
        for mode in (OFFLINE, DISABLED):
            trainer = job("job", address=daemon.address, env=mode | {"WANDB_PROJECT": "p"})
            assert trainer.close()["pending"] == 0
            assert len(trainer.lines("too old")) == bool(config) and not trainer.lines("refused")
    assert not wandb_server.runs and len(wandb_log.logs(tmp_path / "root/job")) == (0 if config else 2)
