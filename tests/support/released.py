"""The released commit, taken from git history, to run against today's code."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

COMMIT = "5549e8b"
PACKAGES = ("client", "src", "daemon")


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Variables under which Python imports that commit's packages."""
    folder = tmp_path_factory.mktemp("released")
    done = subprocess.run(["git", "archive", COMMIT, *PACKAGES], cwd=Path(__file__).parents[2], capture_output=True)
    if done.returncode:
        pytest.skip(f"this copy's git history lacks commit {COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return {"PYTHONPATH": os.pathsep.join(str(folder / name) for name in PACKAGES)}
