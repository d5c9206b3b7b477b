import contextlib
import os
import signal
import subprocess

import pytest

from tests.faults.trainer import Trainer
from tests.support import jobs


@pytest.fixture
def run_dir(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train(tmp_path, run_dir, spool, small_disk):
    """Starts a `Trainer`, on `run_dir` unless told otherwise. Trainers and daemons end with the test."""
    started, folders = [], set()

    def start(folder=run_dir, **options):
        folders.add(tmp_path / folder)
        started.append(Trainer(tmp_path / f"stderr-{len(started)}.txt", folder, **options))
        return started[-1]

    yield start
    for trainer in started:
        trainer.kill()
        trainer.process.stdout.close()
        with contextlib.suppress(BrokenPipeError):
            trainer.process.stdin.close()
    for folder in folders:
        if report := jobs.status(folder):
            with contextlib.suppress(ProcessLookupError):
                os.kill(report["pid"], signal.SIGKILL)


@pytest.fixture
def small_disk(tmp_path):
    """Mounts a real file system of so many megabytes."""
    mounted = []

    def mount(megabytes):
        folder = tmp_path / f"disk-{len(mounted)}"
        folder.mkdir()
        command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
        if os.geteuid() != 0 or subprocess.run(command, capture_output=True).returncode:
            pytest.skip("mounting a small file system needs root")
        mounted.append(folder)
        return folder

    yield mount
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)
