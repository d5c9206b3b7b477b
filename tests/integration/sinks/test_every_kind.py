"""Every kind in every sink. A kind that is added without a call here, or that a sink passes over, fails."""

import numpy as np
import pytest
import torch

import rankcast
from rankcast_core.schema import kinds, sink_specs
from rankcast_daemon.export.feeder import export
from tests.support import gallery, wandb_log
from tests.support.folders import append, event
from tests.support.tensorboard import Reader

PIXELS = np.zeros((1, 3, 8, 8), np.uint8)
CALLS = {
    "histogram": lambda run, key: run.histogram(key, [1.0, 2.0], 0),
    "text": lambda run, key: run.text(key, "words", 0),
    "images": lambda run, key: run.images(key, PIXELS, 0),
    "video": lambda run, key: run.video(key, np.concatenate([PIXELS, PIXELS + 9]), 0),
    "segmentation": lambda run, key: run.segmentation(key, PIXELS, 0, target=np.eye(8, dtype=np.int64)[None]),
    "overview": lambda run, key: run.overview(key, 0),
    "audio": lambda run, key: run.audio(key, np.zeros(80, np.float32), 0),
    "table": lambda run, key: run.table(key, {"word": ["a"], "picture": PIXELS}, 0),
    "confusion": lambda run, key: run.confusion(key, [0, 1], [1, 1], 0),
    "graph": lambda run, key: run.graph(torch.nn.Linear(1, 1)),
}


@pytest.fixture
def logged(run_dir, monkeypatch):
    """The keys of a run that has one point of each kind, and of two newer kinds that no sink has heard of."""
    assert CALLS.keys() == kinds.KINDS.keys(), "add a call for the new kind"
    with rankcast.init(run_dir, sinks=["files"], strict=True) as run:
        assert run.scalar("scalar", 1.0, 0) and all(call(run, key) for key, call in CALLS.items())
    monkeypatch.setitem(kinds.FALLBACKS, "poem", "text")
    monkeypatch.setitem(kinds.FALLBACKS, "chart", "image")
    append(run_dir, [event("poem", "poem", text="roses"), gallery.picture(run_dir, "chart", 0) | {"kind": "chart"}])
    return {"scalar", *CALLS, "poem", "chart"}


def in_tensorboard(run_dir, _):
    board = Reader(run_dir)
    tags = [tag for plugin in ("scalars", "images", "histograms", "text", "audio") for tag in board.tags(plugin)]
    return {tag.removesuffix("/text_summary") for tag in tags} | ({"graph"} if board.graph().node else set())


def in_wandb(run_dir, _):
    return {key for key in rankcast.read(run_dir).keys() if wandb_log.log(run_dir).series(key)}  # noqa: SIM118


def on_the_console(_, printed):
    return {word.partition("=")[0] for word in printed.split()} | ({"graph"} if "Linear" in printed else set())


SHOWN = {
    "files": lambda run_dir, _: set(rankcast.read(run_dir).keys()),
    "tensorboard": in_tensorboard,
    "wandb": in_wandb,
    "console": on_the_console,
    "gallery": lambda run_dir, _: {key for _, key, *_ in gallery.stored_rows(run_dir)},
}


@pytest.mark.parametrize("sink", [name for name in sink_specs.BUILT_IN if name != sink_specs.WEBHOOK])  # only alerts
def test_the_sink_shows_every_kind(run_dir, logged, sink, capsys, monkeypatch):
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_DIR", "WANDB_SILENT"):
        monkeypatch.setenv(name, "")  # the sink sets these, and they must not outlive the test
    assert export(run_dir, sink, {"mode": "offline"} if sink == "wandb" else {}) == 0
    assert SHOWN[sink](run_dir, capsys.readouterr().out) >= logged
