"""`Run.watch`, against norms that the test works out itself."""

import copy
import gc
import io
import json
import math

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import rankcast
from tests.support import jobs


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 5), nn.Linear(5, 1))


def norms(model, scale=1.0):
    weights = {f"weights/{name}": it.norm().item() for name, it in model.named_parameters()}
    return weights | {f"gradients/{name}": it.grad.norm().item() / scale for name, it in model.named_parameters()}


def reports(run_dir):
    history, found = rankcast.read(run_dir), {}
    for key in set(history.keys()) - {"loss", "epoch", "best_loss"}:
        for point in history.scalars(key):
            found.setdefault(point.step, {})[key] = point.value
    return found


def train(run, model, forward, scaler):
    optimizer, seen = torch.optim.SGD(model.parameters(), 0.1), {}
    for step in range(7):
        optimizer.zero_grad()
        loss = forward(torch.ones(3, 4, requires_grad=True) * step).square().mean()
        if run:
            run.scalar("loss", loss, step)
            run.scalar("epoch", 0, step // 5)
        scaler.scale(loss).backward()
        seen[step] = norms(model, scaler.get_scale())
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        scaler.step(optimizer)
        scaler.update()
    return seen


@pytest.mark.parametrize("how", ["plain", "scaled", "checkpointed", "compiled"])
def test_it_reports_every_so_many_passes_and_changes_nothing(run_dir, how):
    model, twin, original = network(), network(), torch.amp.GradScaler.scale
    forward = torch.compile(model, backend="aot_eager", fullgraph=True) if how == "compiled" else model
    with rankcast.init(run_dir, sinks=["files"], strict=True) as run:
        assert run.watch(forward, every=3, histograms=True)
        if how == "checkpointed":
            forward = lambda x: checkpoint(model[2:], checkpoint(model[:2], x, use_reentrant=True), use_reentrant=True)  # noqa: E731
        seen = train(run, model, forward, torch.amp.GradScaler("cpu", enabled=how == "scaled"))
        torch.save(copy.deepcopy(model), io.BytesIO())
    assert reports(run_dir) == {step: pytest.approx(seen[step], rel=1e-5) for step in (2, 5)}
    assert seen[6] == pytest.approx(train(None, twin, twin, torch.amp.GradScaler("cpu", enabled=False))[6], rel=1e-5)
    (_, last) = rankcast.read(run_dir).histograms("gradients/3.bias/histogram")
    assert sum(last.counts) == 1 and abs(sum(last.edges) / len(last.edges)) == pytest.approx(
        seen[5]["gradients/3.bias"], rel=0.01
    )
    assert torch.amp.GradScaler.scale is original and not model[0].weight._post_accumulate_grad_hooks


@pytest.mark.parametrize("logs_first", [True, False])
def test_the_first_value_that_is_not_finite_brings_one_report(run_dir, logs_first):
    model = network()
    with rankcast.init(run_dir, sinks=["files"], strict=True) as run:
        run.watch(model)
        for step in range(6):
            loss = model(torch.ones(4) * (math.nan if step >= 3 else 1)).sum()
            if logs_first:
                run.scalars({"loss": loss, "best_loss": math.inf}, step)
            model.zero_grad()
            loss.backward()
            if not logs_first:
                run.scalars({"loss": loss, "best_loss": math.inf}, step)
            if step == 3:
                expected = norms(model)
    assert reports(run_dir) == {3: pytest.approx(expected, nan_ok=True)} and math.isnan(expected["gradients/0.weight"])
    assert [alert.key for alert in rankcast.read(run_dir).alerts if alert.key != "best_loss"] == ["loss"]


def test_the_curves_follow_the_training_steps_and_not_the_epochs(run_dir):
    model = network()
    with rankcast.init(run_dir, sinks=["files"], strict=True) as run:
        run.watch(model, every=2)
        for step in range(40):
            if step % 10 == 0:
                run.scalar("loss", 1.0, step)
            model(torch.ones(4)).backward()
            if step % 10 == 5:
                run.scalar("epoch", math.nan if step == 25 else 0, step // 10)
        for step in range(11, 17):  # from a checkpoint
            run.scalars({"epoch": 0}, 1)
            run.scalar("loss", 1.0, step)
            model(torch.ones(4)).backward()
    assert rankcast.read(run_dir).curve("weights/0.bias").steps.tolist() == [0, 10, 20, 30, 12, 14, 16]


@pytest.mark.slow
def test_compiled_autograd_is_refused_and_training_goes_on(run_dir):
    model, twin = network(), network()
    with rankcast.init(run_dir, sinks=["files"]) as run, torch._dynamo.config.patch(compiled_autograd=True):
        run.watch(model, every=1)
        with pytest.warns(UserWarning, match="'watch' was not logged: compiled autograd"):
            torch.compile(lambda: model(torch.ones(4)).backward(), backend="eager")()
    twin(torch.ones(4)).backward()
    assert norms(model) == pytest.approx(norms(twin))


@pytest.mark.parametrize(("is_async", "waits"), [("0", 4 + 2), ("1", 0)])
def test_a_report_waits_for_a_gpu_once_at_most(run_dir, simulated, monkeypatch, is_async, waits):
    monkeypatch.setenv("RANKCAST_CUDA_ASYNC", is_async)
    model = nn.ParameterList([torch.full((4,), 3.0).cuda(), torch.ones(9).half().cuda()])
    with rankcast.init(run_dir, sinks=["files"], strict=True) as run:
        run.scalar("loss", torch.ones(()).cuda(), 0)
        run.watch(model, every=2, histograms=True)
        before = simulated.waits
        for step in range(1, 5):
            run.scalar("loss", torch.ones(()).cuda(), step)
            model.zero_grad()
            model[0].backward(torch.ones(4).cuda())
        assert simulated.waits - before == waits
        simulated.finish()
    assert reports(run_dir) == {step: {"weights/0": 6, "weights/1": 3, "gradients/0": 2} for step in (2, 4)}


def test_mistakes_are_told_and_a_watched_model_can_be_freed(run_dir):
    with rankcast.init(run_dir, sinks=["files"]) as run:
        with pytest.warns(UserWarning, match=r"'watch'.*pass a torch\.nn\.Module"):
            assert not run.watch("model")
        model = network()
        run.watch(model, every=1)
        with pytest.warns(UserWarning, match="no step to report at"):
            for _ in range(2):
                model(torch.ones(4)).backward()
        del model
        gc.collect()
        assert run.scalar("loss", 1.0, 0)
    assert reports(run_dir) == {}


DISTRIBUTED = """
import copy, json, torch, torch.distributed as dist, rankcast
from torch import nn
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
rank, expected = dist.get_rank(), {}
for how in ("ddp", "sharded"):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))  # uneven shards, and some that are empty
    whole, data = copy.deepcopy(model), torch.randn(6, 2, 3, 4)
    if how == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    else:
        fully_shard(model[0])
        fully_shard(model)
    with rankcast.init(how, sinks=["files"], strict=True) as run:
        run.watch(model, every=2, histograms=True)
        for step in range(6):
            model.zero_grad()
            whole.zero_grad()
            loss = model(data[step, rank] * (torch.nan if (step, rank) == (4, 1) else 1)).square().mean()
            run.scalar("loss", loss, step)
            loss.backward()
            whole(data[step]).square().mean().backward()
            expected[step] = {f"weights/{name}": it.norm().item() for name, it in whole.named_parameters()}
            expected[step] |= {f"gradients/{name}": it.grad.norm().item() for name, it in whole.named_parameters()}
        dist.barrier()

with rankcast.init("first", sinks=["files"], strict=True) as run:  # only rank 0 logs the loss
    run.watch(model, every=1)
    model.zero_grad()
    run.scalar("loss", 1.0, 5, ranks=0)
    model(data[5, rank]).square().mean().backward()
    dist.barrier()

with rankcast.init("guarded", sinks=["files"], strict=True) as run:  # the other rank never learns of a step
    run.watch(model, every=1)
    if rank == 0:
        run.scalars({"loss": 1.0, "norm": model[0].weight.norm()}, 5)
    model(data[5, rank]).square().mean().backward()
    dist.barrier()

alone = rankcast.init("alone", sinks=["files"], rank=0, world_size=1) if rank == 0 else None
if alone:
    alone.watch(model, every=1)
    alone.scalar("loss", 1.0, 0)
model(data[5, rank]).sum().backward()
if alone:
    alone.close()

model = nn.parallel.DistributedDataParallel(whole)
with rankcast.init("hidden", sinks=["files"], strict=True) as run:  # rank 1 spoils a gradient, and rank 0 tells of it
    run.watch(model, every=1)
    run.scalar("loss", 1.0, 0)
    (model(data[0, rank]).sum() * (torch.nan if rank == 1 else 1)).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    run.scalar("grad_norm", nn.utils.clip_grad_norm_(model.parameters(), 1), 0, ranks=0)
    dist.barrier()
if rank == 0:
    print(json.dumps(expected))
dist.destroy_process_group()
"""


def test_replicas_count_once_and_shards_add_up(tmp_path):
    expected = json.loads((job := jobs.torchrun(tmp_path, DISTRIBUTED, 2)).stdout)
    assert reports(tmp_path / "first") == {5: pytest.approx(expected["5"], rel=1e-5)}
    assert list(rankcast.read(tmp_path / "guarded").keys()) == ["loss"] and "spread over 2 ranks" in job.stderr
    assert reports(tmp_path / "alone") == {} and "sharded over 2 ranks, and the run has 1" in job.stderr
    assert {tuple(alert.ranks) for alert in rankcast.read(tmp_path / "hidden").alerts} == {()}
    for how in ("ddp", "sharded"):
        found, history = reports(tmp_path / how), rankcast.read(tmp_path / how)
        assert sorted(found) == [1, 3, 4, 5]
        assert [found[step] for step in (1, 3, 5)] == [pytest.approx(expected[step], rel=1e-5) for step in "135"]
        assert math.isnan(found[4]["gradients/0.weight"])
        finite = {key: it for key, it in found[4].items() if not math.isnan(it)}  # no lone shard's norm is among them
        assert finite == pytest.approx({key: expected["4"][key] for key in finite}) and "weights/2.bias" in finite
        assert [sum(it.counts) for it in history.histograms("weights/0.weight/histogram")] == [20] * 3
        assert [(alert.ranks, alert.key) for alert in history.alerts] == [([1], "loss")]


def test_watching_and_stopping_leaves_nothing_on_later_calls(run_dir):
    models = [nn.Linear(1, 1), nn.Linear(1, 1)]
    with rankcast.init(run_dir, sinks=["files"], strict=True) as run:
        plain = run._recorder.stream.append
        for _ in range(600):  # as many wrappers would be past Python's limit on recursion
            assert all(run.watch(model) for model in models)
            run._stop_watching(run)  # what `wandb.unwatch` calls
        assert run.scalar("loss", 1.0, 0)
        assert run._recorder.stream.append == plain and not run._recorder.on_staged
    assert [it.value for it in rankcast.read(run_dir).scalars("loss")] == [1.0]
