"""`init`'s arguments, rank detection, and the life of a `Run`."""

import argparse
import dataclasses
import gc
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import rankcast
from rankcast._api.rank_detection import from_environment
from tests.support import jobs


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, (0, 1)),
        ({"RANK": "3", "WORLD_SIZE": "8"}, (3, 8)),
        ({"RANK": "-1", "WORLD_SIZE": "1"}, (0, 1)),
        ({"RANK": "5", "WORLD_SIZE": "8", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, (5, 8)),
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "2"}, (1, 2)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, (0, 1)),
        ({"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4", "SLURM_PROCID": "0"}, (2, 4)),
        ({"PMI_RANK": "1", "PMI_SIZE": "2"}, (1, 2)),
    ],
)
def test_ranks_come_from_the_launcher(environment, expected):
    assert from_environment(environment) == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sinks": ["tensorbord"]}, "did you mean 'tensorboard'"),
        ({"address": "localhost:5555"}, "tcp://host:port"),
        ({"rank": 2, "world_size": 2}, "0 <= rank < world_size"),
        ({"rank": 1}, "pass both"),
        ({"buffer_bytes": 10}, "4096 or more"),
        ({"overflow_bytes": -1}, "0 or more"),
        ({"resume_step": 1.5}, "whole number"),
        ({"straggler_timeout": float("nan")}, "seconds"),
        ({"config": [1, 2]}, "pass a mapping"),
    ],
)
def test_a_wrong_argument_raises_with_its_cure_and_starts_nothing(options, words, tmp_path, spool):
    with pytest.raises(ValueError, match=words):
        rankcast.init(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
    assert not list(spool.glob("*"))


def test_a_folder_that_cannot_be_written_raises(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="choose another run_dir"):
        rankcast.init(tmp_path / "file" / "run")


def test_a_disabled_run_does_nothing(tmp_path, spool, monkeypatch):
    monkeypatch.setenv("RANKCAST_DISABLED", "1")
    with pickle.loads(pickle.dumps(rankcast.init(tmp_path / "run"))) as run:
        results = [run.scalar("x", 1.0, 0), run.scalars({"x": 1}, 0), run.images("x", "bad", 0), run.text("x", "", 0)]
        run.update_config({"a": 1})
    assert not any(results)
    assert dataclasses.astuple(run.flush()) == (0, 0, 0, 0)
    assert not list(tmp_path.iterdir())
    assert not spool.exists()


def test_importing_and_logging_load_nothing_heavy(tmp_path):
    script = """
        import sys, rankcast
        with rankcast.init("run") as run:
            run.images("x", [[0.5]], 0)
        print(sorted({"torch", "PIL", "tensorboard", "wandb", "rankcast_daemon"} & sys.modules.keys()))
    """
    done = jobs.run_script(tmp_path, script)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_the_daemon_leaves_no_process_and_no_file(tmp_path, spool):
    run = rankcast.init(tmp_path)
    run.images("x", np.zeros((4, 4)), 0)
    run.flush()
    report = jobs.status(tmp_path)
    sinks = report["runs"][0]["sinks"].values()
    pids = [report["pid"], *report["workers"], *(sink["pid"] for sink in sinks if "pid" in sink)]
    assert len(pids) == 4
    assert run.close().pending == 0
    jobs.wait_for(lambda: not any(map(jobs.is_running, pids)))
    assert not list(spool.iterdir())
    assert [launch["status"] for launch in json.loads((tmp_path / "run.json").read_text())["launches"]] == ["closed"]


def test_config_takes_the_forms_that_people_keep(tmp_path):
    @dataclasses.dataclass
    class Optimiser:
        lr: float = 0.1
        betas: tuple = (0.9, np.float32(0.5))

    config = argparse.Namespace(optimiser=Optimiser(), data=Path("/data"), clip=float("inf"), seed=2**70, epochs=1)
    with rankcast.init(tmp_path, config=config, sinks=["files"]) as run:
        run.update_config({"epochs": np.int64(2), 5: {"a"}})
        cycle = {}
        cycle["self"] = cycle
        with pytest.warns(UserWarning, match="nested past the limit"):
            run.update_config(cycle)
    assert rankcast.read(tmp_path).config == {
        "optimiser": {"lr": 0.1, "betas": [0.9, 0.5]},
        "data": "/data",
        "clip": "Infinity",
        "seed": 2**70,
        "epochs": 2,
        "5": ["a"],
    }


def test_a_second_init_closes_the_first_and_warns_of_steps_that_start_over(tmp_path, capfd):
    first = rankcast.init(tmp_path, sinks=["files"])
    first.scalar("x", 1.0, 5)
    with rankcast.init(tmp_path, sinks=["files"]) as second:
        with pytest.warns(UserWarning, match="the run is closed"):
            assert not first.scalar("x", 9.0, 6)
        second.scalar("x", 2.0, 0)
    assert [(point.step, point.value) for point in rankcast.read(tmp_path).scalars("x")] == [(5, 1), (0, 2)]
    assert capfd.readouterr().err.count("resume_step=0") == 1


def test_a_run_that_is_collected_closes_in_the_background(tmp_path, spool):
    rankcast.init(tmp_path, sinks=["files"]).scalar("x", 1.0, 0)
    gc.collect()
    jobs.wait_for(lambda: not list(spool.iterdir()))
    assert len(rankcast.read(tmp_path).scalars("x")) == 1


def test_one_daemon_serves_many_runs_under_its_root(tmp_path):
    with jobs.daemon(tmp_path / "root") as daemon:
        runs = [rankcast.init(name, address=daemon.address) for name in ("a", "/b/c")]
        for value, run in enumerate(runs):
            run.scalar("x", value, 0)
            run.images("im", np.zeros((4, 4)), 0)
        assert [run.close().pending for run in runs] == [0, 0]
        jobs.wait_for(lambda: not jobs.status(address=daemon.address)["runs"])
    histories = [rankcast.read(tmp_path / "root" / name) for name in ("a", "b/c")]
    assert [(history.scalars("x")[0].value, len(history.media("im"))) for history in histories] == [(0, 1), (1, 1)]


def test_records_for_a_wrong_address_can_be_drained_to_the_right_one(tmp_path, spool):
    script = """
        import rankcast, sys
        run = rankcast.init("mistyped", address=sys.argv[1], sinks=["files"])
        run.scalar("x", 1.0, 0)
        run.close(timeout=0.1)
    """
    assert "rankcast drain mistyped" in jobs.run_script(tmp_path, script, f"ipc://{spool}/nobody").stderr
    with jobs.daemon(tmp_path / "root") as daemon:
        jobs.cli("drain", "mistyped", "--address", daemon.address)
    assert len(rankcast.read(tmp_path / "root/mistyped").scalars("x")) == 1
