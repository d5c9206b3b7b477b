"""Runs each section of docs/frameworks.md: the lines after the change, and for a framework those before it too."""

import re
import shlex
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import rankcast
from tests.support.jobs import cli
from tests.support.tensorboard import Reader

pytestmark = pytest.mark.filterwarnings("ignore", "error:rankcast")

PAGE = (Path(__file__).parents[3] / "docs" / "frameworks.md").read_text()
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])


def tensors():
    images = torch.rand(4, 3, 8, 8)
    loader = DataLoader(TensorDataset(images, torch.arange(4)), batch_size=2)
    moving = {"flow": torch.rand(4, 2, 8, 8), "clip": images, "points": torch.rand(4, 5, 3)}
    return moving | {"images": images, "loader": loader, "model": torch.nn.Conv2d(3, 1, 1), "loss": 0.5, "step": 100}


def lightning():
    pytest.importorskip("lightning")
    from tests.system.adapters import lit

    return {"module": lit.Model(), "loader": lit.loader(2)}


def composer():
    pytest.importorskip("composer")
    from tests.system.adapters import mosaic

    loader = mosaic.loader()
    loader.dataset.tensors[1].clamp_(min=0)  # Composer's own callback would relabel ignored pixels, and break the loss
    return {"model": mosaic.Segmenter(), "loader": loader}


def transformers():
    pytest.importorskip("transformers")
    from tests.system.adapters import hugging

    return {"model": hugging.model(), "args": hugging.arguments("out"), "dataset": hugging.DATA}


def accelerate():
    pytest.importorskip("accelerate")
    return tensors()


# By heading: the names that the snippet uses, whether its old form can run here, and keys that it must log.
CASES = {
    "Lightning": (lightning, True, {"loss"}),
    "The `ImageLogger` of DiffBIR, ControlNet and latent diffusion": (lightning, False, {"train/flat"}),
    "Composer and its `ImageVisualizer`": (composer, True, {"loss/train/total", "Images/Train"}),
    "Transformers": (transformers, True, {"train/loss"}),
    "Accelerate": (accelerate, True, {"loss", "samples"}),
    "`SummaryWriter`": (tensors, True, {"loss", "input"}),
    "DOT's `Logger`": (tensors, False, {"train/loss", "flow", "tracks"}),
    "DLBio's `log_tensorboard`": (tensors, False, {"train_batch0", "train_batch1", "graph"}),
    "edflow's `LoggingHook` and `ImageOverviewHook`": (tensors, False, {"loss", "weights", "output", "overview"}),
}


def source(heading, without):
    ((language, block),) = re.findall(r"```(\w+)\n(.*?)```", SECTIONS[heading], re.DOTALL)
    if language == "python":
        return block
    return "\n".join(line[1:] for line in block.splitlines() if not line.startswith(without))


@pytest.mark.parametrize("heading", SECTIONS)
def test_snippets(heading, tmp_path, monkeypatch):
    names, runs_before, keys = CASES[heading]
    for sign in ("+", "-") if runs_before else ("-",):
        (tmp_path / sign).mkdir()
        monkeypatch.chdir(tmp_path / sign)
        exec(source(heading, without=sign), {"rankcast": rankcast} | names())
    (manifest,) = Path().glob("runs/*/run.json")
    history = rankcast.read(manifest.parent)
    assert keys <= set(history.keys())
    assert history.counts["rejected"] == history.counts["failed"] == 0


def test_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.json").write_text('{"loss": [2, 1]}')
    importing, cleaning = map(shlex.split, re.findall(r"`rankcast ([^`]+)`", PAGE))
    cli(*importing)
    assert Reader("runs/cells").scalars("loss") == [(0, 2), (1, 1)]
    cli(*cleaning, "--yes")
    assert not list(Path().rglob("*tfevents*"))
