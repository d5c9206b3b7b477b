"""A newcomer's likely mistakes: each message says what to do. Those of one call's own options are with that call."""

import sys

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import rankcast
from tests.support import jobs
from tests.support.pictures import logged

X = torch.rand(4, 3, 16, 16, generator=torch.Generator().manual_seed(0))
ORDER = r"the order of arguments is \(key, value, step\)"
VALUES = {
    "scalar": torch.tensor(0.5),
    "histogram": X,
    "text": "hello",
    "images": X,
    "video": X,
    "segmentation": X,
    "audio": X.flatten(),
    "figure": Figure(),
}
CALLS = {
    "overview with the step first": (lambda run: run.overview(1, "k"), "order of arguments"),
    "graph with the input first": (lambda run: run.graph(X, torch.nn.ReLU()), "pass a torch.nn.Module"),
    "preview with the loader first": (lambda run: run.preview([(X, X)], "k"), "pass one DataLoader"),
    "preview of a dataset": (lambda run: run.preview("k", [(X[0], 1)]), "pass the DataLoader, not its dataset"),
    "B for the batch": (lambda run: run.images("k", X, 1, layout="BCHW"), r"as in 'NCHW' \(N is the batch"),
    "a layout that is too short": (lambda run: run.images("k", X, 1, layout="CHW"), "one letter for each axis"),
    "a misspelt mode": (lambda run: run.images("k", X, 1, mode="heatmpa"), "pass one of .*'heatmap'"),
    "one number for a range": (lambda run: run.images("k", X, 1, value_range=255), r"pass \(low, high\)"),
    "a file's name for a picture": (lambda run: run.images("k", "cat.png", 1), "pass a tensor or an array"),
    "a rank that the job lacks": (lambda run: run.images("k", X, 1, ranks=1), "ranks 0 to 0; choose among those"),
}


@pytest.fixture
def run(tmp_path):
    with rankcast.init(tmp_path, sinks=["files"], strict=True) as run:
        yield run


def test_swapped_arguments_and_wrong_values_are_refused_with_their_cure(run):
    for name, value in VALUES.items():
        value_first = [] if name == "text" else [(value, "k", 1)]  # two strings cannot be told apart
        for arguments in [("k", 1, value), (1, "k", value), *value_first]:
            with pytest.raises(rankcast.InvalidRecord, match=ORDER):
                getattr(run, name)(*arguments)
    for call, words in CALLS.values():
        with pytest.raises(rankcast.InvalidRecord, match=words):
            call(run)
    assert run.stats().accepted == 0


def test_hints_reach_the_terminal_and_a_closed_run_says_so(run, capfd):
    assert run.images("output", X * 2 - 1, 0)
    run.close()
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("rankcast: 'output'") and "pass value_range=(-1, 1)" in line
    with pytest.warns(UserWarning, match=r"log before close\(\), or call init\(\) again"):
        assert not run.scalar("loss", 1.0, 1)
    with pytest.raises(TypeError, match=r"such as run\.dir"):
        rankcast.read(run)


@pytest.mark.parametrize(
    ("call", "value", "options", "words"),
    [
        ("images", X * 255, {}, "pass value_range=(0, 255)"),
        ("images", X * 5 - 2, {}, "pass value_range=(low, high) or 'image'"),
        ("images", X, {"layout": "NHWC"}, "16 channels of 16×3 pixels; pass a layout"),
        ("images", X.permute(0, 2, 3, 1), {"layout": "NCHW"}, "16 channels of 3×16 pixels; pass a layout"),
        ("video", torch.zeros(2, 3, 8, 16, 16), {}, "'NCTHW'"),
        ("histogram", [p.grad for p in torch.nn.Linear(1, 1).parameters()], {}, "after backward()"),
    ],
)
def test_what_is_logged_as_asked_but_is_unlikely_to_be_meant_gets_a_hint(call, value, options, words):
    (hint,) = logged(call, value, **options).hints.values()
    assert words in hint


@pytest.mark.parametrize(
    ("shape", "options"), [((2, 16, 3, 3), {}), ((2, 16, 8, 8), {}), ((2, 16, 1, 8), {"mode": "channels"})]
)
def test_kernels_and_feature_maps_get_no_hint(shape, options):
    assert not logged("images", np.zeros(shape), **{"layout": "NCHW"} | options).hints


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sinks": ["wandb"]}, r"pip install 'rankcast\[wandb\]'"),
        ({"address": "http://127.0.0.1:9"}, "write ipc:///path/to/socket or tcp://host:port"),
        ({"run_dir": "tcp://127.0.0.1:9"}, "goes in address="),
        ({"run_dir": {"lr": 0.1}}, "give the run's folder"),
    ],
)
def test_init_raises_with_the_cure(options, words, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(ValueError, match=words):
        rankcast.init(**{"run_dir": tmp_path} | options)


def test_an_address_with_no_daemon_is_named_and_the_records_are_kept(tmp_path, spool):
    address = f"ipc://{spool.parent}/nobody"
    run = rankcast.init("run", address=address)
    assert run.scalar("loss", 1.0, 0)
    with pytest.warns(UserWarning, match=f"no daemon answers at {address}; check the address.*rankcast drain"):
        assert run.close(3).pending == 1
    with jobs.daemon(tmp_path, address):
        jobs.wait_for(lambda: not list(spool.glob("*.ring")))
    assert len(rankcast.read(tmp_path / "run").scalars("loss")) == 1
