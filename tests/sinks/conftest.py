import os
from pathlib import Path

import pytest

from rankcast_daemon.export.supervisor import Exporter
from tests.sinks.folders import Driver, Folder
from tests.support.wandb_server import Server


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "run")


@pytest.fixture
def drive(folder):
    """Makes exporters of `folder`, and ends them after the test."""
    made = []

    def make(name, options=None, **limits):
        limits = {"longest_backoff": 0.05, "wake_interval": 0} | limits
        made.append(Exporter(folder.path, name, options or {}, **limits))
        return Driver(folder, made[-1])

    yield make
    for exporter in made:
        exporter.kill()


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Installs `plug_in.Recorder` as the sink "recorder", by a real entry point."""
    site = tmp_path / "site"
    info = site / "recorder-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: recorder\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[rankcast.sinks]\nrecorder = plug_in:Recorder\nbroken = absent:Sink\n")
    (site / "plug_in.py").write_text(Path(__file__).with_name("plug_in.py").read_text())
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


@pytest.fixture
def wandb_server(monkeypatch):
    """A loopback W&B that every process of the test is pointed at."""
    with Server() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server
