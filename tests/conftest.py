"""Every test gets its own spool folder and no launcher's variables, and W&B is kept on loopback."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest_plugins = [f"tests.fixtures.{name}" for name in ("browser", "gpu", "shared_daemon", "sinks", "trainers")]
pytest_plugins.append("tests.support.released")

INHERITED = ("RANKCAST_", "WANDB_", "SLURM_", "OMPI_", "PMI_", "TORCHELASTIC_")


@pytest.fixture(autouse=True)
def spool(monkeypatch):
    for name in list(os.environ):
        if name.startswith(INHERITED) or name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):
            monkeypatch.delenv(name)
    home = Path(tempfile.mkdtemp(prefix="rc-"))
    monkeypatch.setenv("RANKCAST_SPOOL", str(home / "spool"))
    monkeypatch.setenv("RANKCAST_HOST", "127.0.0.1")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(home / "wandb"))
    monkeypatch.setenv("NETRC", str(home / "netrc"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield home / "spool"
    shutil.rmtree(home, ignore_errors=True)
