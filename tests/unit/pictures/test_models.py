"""`graph` and `preview`, which run the user's code and must leave no trace."""

import copy
import random
import sys

import numpy as np
import pytest
import torch
from tensorboard.compat.proto.graph_pb2 import GraphDef
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from rankcast_core.errors import InvalidRecord
from tests.support.pictures import Recorder, pixels


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.Dropout().eval())
        self.table = nn.Embedding(2, 3, max_norm=0.01).requires_grad_(False)
        self.register_buffer("seen", torch.zeros(()))
        self.calls = 0

    def forward(self, x, gain=1):
        self.seen += torch.rand(()) + np.random.rand() + random.random()
        self.calls += 1
        self.table(torch.tensor([0]))
        x.relu_()
        return {"out": self.body(x) + x if x.sum() >= 0 else gain}


def graphed(model, example=None):
    run = Recorder()
    assert run.graph(model, example)
    rendered = run.render()
    return rendered, {node.name: node for node in GraphDef.FromString(rendered.file.content).node}


def draws():
    return torch.rand(()).item(), np.random.rand(), random.random()


def seed():
    torch.manual_seed(0), np.random.seed(0), random.seed(0)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x, 2), lambda x: [x], lambda x: {"x": x, "gain": 2}])
def test_the_graph_has_the_operations_their_edges_and_shapes(wrap):
    rendered, nodes = graphed(Net(), wrap(torch.randn(2, 3, 4, 5)))
    convolution = nodes["Net/Sequential[body]/Conv2d[0]/conv2d"]
    assert list(convolution.input) == ["Net/relu"] and list(nodes["Net/relu"].input) == ["inputs/input"]
    assert [size.size for size in convolution.attr["_output_shapes"].list.shape[0].dim] == [2, 3, 4, 5]
    assert list(nodes["Net/add"].input) == ["Net/Sequential[body]/Dropout[2]/dropout", "Net/relu"]
    assert list(nodes["outputs/output"].input) == ["Net/add"]
    assert ["0:", "Conv2d", "2×3×4×5", "12"] in [line.split() for line in rendered.data["text"].splitlines()]
    assert "24 parameters, 18 of them trainable" in rendered.data["text"] and not rendered.hints


@pytest.mark.parametrize("channels", [3, 7], ids=["runs", "raises"])
def test_tracing_changes_nothing(channels):
    model, x = Net(), torch.randn(2, channels, 4, 5)
    before, original = copy.deepcopy(model), x.clone()
    seed()
    expected = draws()
    seed()
    graphed(model, x)
    assert draws() == expected and torch.equal(x, original) and model.calls == 0
    assert all(torch.equal(value, before.state_dict()[name]) for name, value in model.state_dict().items())
    assert [module.training for module in model.modules()] == [module.training for module in before.modules()]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_tracing_under_autocast_does_not_cost_the_step_its_gradients():
    model, x = nn.Linear(2, 2), torch.ones(1, 2)
    with torch.autocast("cpu", torch.bfloat16):
        graphed(model, x)
        model(x).sum().backward()
    assert model.weight.grad is not None


def test_a_distributed_wrapper_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/g", rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
        assert "Linear/linear" in graphed(wrapped, torch.ones(2))[1]
        assert "would hang" in graphed(nn.Sequential(wrapped), torch.ones(2))[0].hints["trace"]
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    ("layer", "example", "cause"),
    [
        (nn.Linear(2, 2), torch.ones(5), "RuntimeError"),
        (nn.LazyLinear(2), torch.ones(5), "lazy"),
        (nn.ReLU(), None, ""),
    ],
)
def test_a_model_that_is_not_traced_still_gives_its_modules(layer, example, cause):
    name = type(layer).__name__
    rendered, nodes = graphed(nn.Sequential(layer), example)
    assert list(nodes) == [f"Sequential/{name}[0]/{name}"] and name in rendered.data["text"]
    assert cause in rendered.hints["trace"] if cause else not rendered.hints


def test_a_transformer_layer_is_one_connected_graph():
    rendered, nodes = graphed(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.ones(1, 3, 8))
    assert not rendered.hints and len(nodes) > 10
    assert all(node.input and set(node.input) <= set(nodes) for node in nodes.values() if node.op != "input")


def previewed(loader, **options):
    run = Recorder()
    assert run.preview("train", loader, **options)
    records, found = run.records, {}
    for record in records:
        run.records = [record]
        found[record[1]] = run.render()
    return found


def test_preview_shows_each_image_in_its_own_range_with_its_label():
    images = torch.arange(20.0).reshape(20, 1, 1, 1) * torch.linspace(-5, 5, 60).expand(1, 1, 9, 60)
    original = images.clone()
    loader = DataLoader(TensorDataset(images, torch.arange(20) % 3), 10)
    found = previewed(loader, batches=5, class_names=["a", "b"])
    assert list(found) == ["train_batch0", "train_batch1"]
    assert found["train_batch0"].data["captions"][:4] == ["a", "b", "2", "a"]
    sheet = pixels(found["train_batch0"])
    assert sheet.shape[1] == 8 * 62 + 2
    assert sheet[2, [2, 61, 64, 123, 126, 185], 0].tolist() == [128, 128, 0, 255, 0, 255]
    assert torch.equal(images, original)
    assert "captions" not in previewed(loader, show_labels=False)["train_batch0"].data


X = torch.zeros(2, 3, 5, 5)


@pytest.mark.parametrize(
    ("batch", "options", "captions"),
    [
        (X, {}, None),
        ([X], {}, None),
        ((X, torch.zeros(2, 5, 5)), {}, None),
        ((list(X), [{"boxes": 1}] * 2), {}, None),
        ((X, ("cat", "dog")), {}, ["cat", "dog"]),
        ((X, torch.tensor([0.25, 3])), {}, ["0.25", "3"]),
        ((X, torch.tensor([[0.0, 1, 0], [1, 0, 1]])), {"class_names": {1: "b", 2: "c"}}, ["b", "0, c"]),
        ({"x": X, "y": [4, 5]}, {"input_key": "x", "target_key": lambda batch: batch["y"]}, ["4", "5"]),
    ],
)
def test_kinds_of_batch(batch, options, captions):
    assert previewed([batch], **options)["train_batch0"].data.get("captions") == captions


class Augmented(TensorDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)[0] + sum(draws()), index


@pytest.mark.parametrize("own_generator", [False, True])
def test_training_sees_the_batches_that_it_would_have_seen(own_generator):
    def epoch(preview):
        seed()
        generator = torch.Generator().manual_seed(1) if own_generator else None
        loader = DataLoader(Augmented(torch.zeros(12, 5, 5)), 2, shuffle=True, generator=generator)
        if preview:
            previewed(loader, batches=2)
        return [(x.sum().item(), index.tolist()) for x, index in loader]

    assert epoch(preview=True) == epoch(preview=False)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_epoch_with_persistent_workers_goes_on_where_it_was():
    loader = DataLoader(TensorDataset(torch.zeros(4, 1, 5, 5), torch.arange(4)), num_workers=1, persistent_workers=True)
    seen = []
    for _, index in loader:
        seen.append(int(index))
        if len(seen) == 2:
            previewed(loader)
    assert seen == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("loader", "options", "message"),
    [
        ([], {}, "no batch"),
        (7, {}, "DataLoader"),
        ([X], {"batches": 0}, "batches=0"),
        ([{"image": X}], {}, r"\['image'\]; set input_key"),
        ([{"image": X}], {"input_key": "image", "target_key": "label"}, "target_key='label'"),
    ],
)
def test_mistakes(loader, options, message):
    with pytest.raises(InvalidRecord, match=message):
        Recorder().preview("k", loader, **options)


def test_graph_needs_a_module():
    with pytest.raises(InvalidRecord, match=r"nn\.Module"):
        Recorder().graph("graph", Net())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_compiled_and_scripted_models():
    assert "Linear/linear" in graphed(torch.compile(nn.Linear(2, 2), backend="eager"), torch.ones(2))[1]
    rendered, nodes = graphed(torch.jit.script(nn.Sequential(nn.Linear(2, 2))), torch.ones(2))
    assert "TorchScript" in rendered.hints["trace"] and list(nodes) == ["Sequential/Linear[0]/Linear"]
