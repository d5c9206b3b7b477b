"""DTensors under the real `fully_shard`, against the same model on one process."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import rankcast
from tests.support import jobs

PRELUDE = """
import copy, json, warnings
import torch, torch.distributed as dist, rankcast
from torch.distributed import _functional_collectives as functional
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
mesh = init_device_mesh("cpu", SHAPE, mesh_dim_names=("replica", "shard")[-len(SHAPE):])
run = rankcast.init("run", sinks=["files"])
torch.manual_seed(0)
# The shards are uneven, and those of the last layer are empty on the second rank.
model = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1)).double()
whole, data = copy.deepcopy(model), torch.randn(world, 3, 4).double()
fully_shard(model, mesh=mesh)


def figures(net, x):
    loss = net(x).square().mean()
    loss.backward()
    weight, grads = net[0].weight, [p.grad for p in net.parameters()]
    numbers = {
        "loss": loss, "norm": weight.norm(), "l1": weight.norm(1), "peak": weight.norm(torch.inf),
        "least": weight.min(), "total": weight.sum(), "columns": weight.sum(0), "bias": net[0].bias,
        "last_bias": net[2].bias, "last_norm": net[2].weight.norm(), "layers": torch._foreach_norm(grads),
        "clipped": torch.nn.utils.clip_grad_norm_(net.parameters(), 1e9),
    }
    tensors = {
        "weight": weight, "last": net[2].weight, "parameters": net.parameters(), "grads": [None, *grads],
        "mixed": [torch.ones(2), weight], "named": {"first": weight, "plain": torch.arange(3.0)},
    }
    return numbers, tensors


def log(run, numbers, tensors):
    assert run.scalars(numbers, 0)
    for key, values in tensors.items():
        assert run.histogram(f"h/{key}", values, 0, bins=4)


def collectives():
    groups = [dist.group.WORLD, *mesh.get_all_groups()]
    return [group._get_sequence_number_for_group() for group in groups]


def spread(local, *placements):
    return DTensor.from_local(torch.tensor(local), mesh, placements, run_check=False)


sharded = figures(model, data[rank])
"""
EPILOGUE = """
assert (collectives(), watch.get_total_counts()) == (before, 0)
sharded[1]["weight"].full_tensor()
assert collectives() != before
assert run.close().pending == 0
if rank == 0:
    with rankcast.init("whole", rank=0, world_size=1, sinks=["files"]) as alone:
        log(alone, *figures(whole, data))
    print(json.dumps([str(warning.message) for warning in caught]))
dist.barrier()
dist.destroy_process_group()
"""
TWO_RANKS = """
row = distribute_tensor(torch.tensor([0.0, 10, 20, 30]), mesh, [Shard(0)])
part, average = spread(1.0 + rank, Partial()), spread(1.0 + rank, Partial("avg"))
cube = model[0].weight.norm(3)
gathered = functional.all_reduce(torch.full((3, 4, 4), 0.5), "sum", dist.group.WORLD)
before = collectives()
with CommDebugMode() as watch, warnings.catch_warnings(record=True) as caught:
    log(run, *sharded)
    run.scalars({"row": row, "part": part, "average": average, "plain": rank}, 0)
    run.scalars({"part": part, "average": average, "same": spread(5.0, Replicate())}, 0, reduce="sum", prefix="sum")
    run.scalar("own", row, 0, ranks=0)
    run.scalar("weighted", average, 0, weight=1 + 2 * rank)
    for local in 1.0, 3.0:
        run.scalar("micro", spread(local + rank, Partial()), 0)
        run.scalar("newest", spread(local + rank, Partial()), 0, reduce="last")
    run.histogram("shard", model[0].weight, 0, ranks=0)
    run.histogram("same", spread([1.0, 2.0], Replicate()), 0, ranks="all")
    run.images("gathered", gathered, 0)

    assert not run.scalar("bad/ranks", part, 0, ranks=0)
    assert not run.scalar("bad/weight", part, 0, weight=1 + rank)
    assert not run.scalar("bad/reduce", part, 0, reduce="max")
    assert not run.scalar("bad/weighted by a part", 1.0, 0, weight=part)
    assert not run.histogram("bad/histogram", spread([1.0], Partial()), 0)
    assert not run.histogram("bad/iterator", iter([torch.ones(1), row]), 0)
    assert run.scalars({"bad/cube": cube, "beside": 1}, 0)
"""
FOUR_RANKS = """
from torch.distributed.tensor.placement_types import _StridedShard

strided = distribute_tensor(torch.arange(8.0), mesh, [_StridedShard(0, split_factor=2), Shard(0)])
nested = distribute_tensor(torch.arange(5.0), mesh, [Shard(0), Shard(0)])
inner = DTensor.from_local(torch.tensor(float(rank)), mesh["shard"], [Partial()])
norm = nested.norm()
before = collectives()
with CommDebugMode() as watch, warnings.catch_warnings(record=True) as caught:
    log(run, *sharded)
    run.scalars({"strided": strided, "nested": nested, "inner": inner, "nested_norm": norm}, 0)
    run.scalar("once", spread(1.0 + rank % 2, Replicate(), Partial()), 0, reduce="sum")
    run.histogram("pair", model[0].weight, 0, ranks=[2, 3])
"""


def job(folder, shape, source):
    done = jobs.torchrun(folder, f"SHAPE = {shape}{PRELUDE}{source}{EPILOGUE}", int(np.prod(shape)))
    assert "rankcast:" not in done.stderr
    ours, whole = rankcast.read(folder / "run"), rankcast.read(folder / "whole")
    for key in whole.keys():  # noqa: SIM118
        if key.startswith("h/"):
            (found,), (expected,) = ours.histograms(key), whole.histograms(key)
            assert (found.counts, found.edges) == (expected.counts, pytest.approx(expected.edges)), key
        else:
            (found,), (expected,) = ours.scalars(key), whole.scalars(key)
            assert found.value == pytest.approx(expected.value, rel=1e-12), key
    assert {"bias_4", "layers_3", "clipped", "h/named/first"} < set(whole.keys())
    values = {key: [point.value for point in ours.scalars(key)] for key in ours.keys()}  # noqa: SIM118
    return SimpleNamespace(history=ours, values=values, warnings=json.loads(done.stdout))


def test_two_ranks_give_what_one_process_would_with_no_collective(tmp_path):
    done = job(tmp_path, (2,), TWO_RANKS)
    expected = {"row_0": 0, "row_1": 10, "row_2": 20, "row_3": 30, "part": 3, "average": 1.5, "plain": 0.5}
    expected |= {"sum/part": 3, "sum/average": 1.5, "sum/same": 5, "own_0": 0, "own_1": 10, "weighted": 1.75}
    expected |= {"micro": 5, "newest": 7, "beside": 1}
    assert {key: done.values[key] for key in expected} == {key: [value] for key, value in expected.items()}
    assert not [key for key in done.values if key.startswith(("bad/", "own_2"))]
    assert [sum(done.history.histograms(key)[0].counts) for key in ("shard", "same")] == [12, 2]
    assert np.asarray(Image.open(done.history.media("gathered")[0].path)).min() == 255
    cures = ["leave ranks out", "leave weight out", "leave reduce out", "full_tensor", "full_tensor", "a list"]
    for warning, cure in zip(done.warnings, [*cures, "full_tensor"], strict=True):
        assert "'bad/" in warning and cure in warning


def test_on_a_mesh_of_two_axes_replicas_count_once(tmp_path):
    done = job(tmp_path, (2, 2), FOUR_RANKS)
    for key, length in ("strided", 8), ("nested", 5):
        assert [done.values[f"{key}_{index}"] for index in range(length)] == [[index] for index in range(length)]
    assert done.values["nested_norm"] == [pytest.approx(torch.arange(5.0).norm().item())]
    assert (done.values["inner"], done.values["once"], done.warnings) == ([3], [3], [])
    assert sum(done.history.histograms("pair")[0].counts) == 20
