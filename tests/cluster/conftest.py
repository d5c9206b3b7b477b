import pytest

from tests.cluster.tools import Daemon


@pytest.fixture(scope="session")
def _one_daemon(tmp_path_factory):
    config = 'allowed_sinks = ["tensorboard", "console"]\nworkers = 1\n[allowed_options]\nconsole = ["every"]\n'
    folder = tmp_path_factory.mktemp("daemon")
    with Daemon(folder, config).running({"RANKCAST_STATE": str(folder / "state")}) as daemon:
        yield daemon


@pytest.fixture
def daemon(_one_daemon, monkeypatch):
    """One daemon on TCP for all tests that leave it running. `rankcast.init` goes to it."""
    monkeypatch.setenv("RANKCAST_ADDRESS", _one_daemon.address)
    monkeypatch.setenv("RANKCAST_KEYS", str(_one_daemon.keys))
    monkeypatch.setenv("RANKCAST_SINKS", "files")
    return _one_daemon
