"""Training runs are shared between tests, so each module gets the isolation that a test has."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.conftest import INHERITED


@pytest.fixture(scope="module", autouse=True)
def module_environment():
    home = Path(tempfile.mkdtemp(prefix="rc-"))
    before = dict(os.environ)  # the frameworks set variables of their own
    for name in before:
        if name.startswith(INHERITED) or name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):
            del os.environ[name]
    os.environ.update(
        RANKCAST_SPOOL=str(home / "spool"),
        RANKCAST_HOST="127.0.0.1",
        WANDB_ERROR_REPORTING="false",
        WANDB_BASE_URL="http://127.0.0.1:9",
        WANDB_CONFIG_DIR=str(home / "wandb"),
        NETRC=str(home / "netrc"),
        HF_HUB_OFFLINE="1",
        MASTER_ADDR="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
        OMP_NUM_THREADS="1",
        PYTHONPATH=os.pathsep.join(filter(None, [str(Path(__file__).parents[3]), before.get("PYTHONPATH")])),
    )
    yield
    os.environ.clear()
    os.environ.update(before)
    shutil.rmtree(home, ignore_errors=True)
