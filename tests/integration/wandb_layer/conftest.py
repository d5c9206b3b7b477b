import os
import subprocess
import sys

import pytest

import rankcast.wandb
from tests.support.jobs import write_script


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    """The package in this process, which works in an empty folder and writes only the run folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RANKCAST_SINKS", "files")
    monkeypatch.setenv("RANKCAST_SYSTEM", "0")
    yield rankcast.wandb
    rankcast.wandb.teardown()


@pytest.fixture
def unedited(tmp_path):
    """Runs a script under `python -m rankcast.wandb`, or with `before` under something else."""

    def run(source, *args, env=None, before=("-m", "rankcast.wandb"), check=True):
        command = [sys.executable, *before, str(write_script(tmp_path, source)), *map(str, args)]
        quiet = {"RANKCAST_SYSTEM": "0", "WANDB_CACHE_DIR": str(tmp_path), "WANDB_DATA_DIR": str(tmp_path)}
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | quiet | (env or {}), capture_output=True, text=True
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    return run
