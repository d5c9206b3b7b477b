"""What `make test-gpu` runs on a real GPU. It uses only torch's calls, so most of it runs on the simulated one too."""

import contextlib
import math

import numpy as np
import pytest
import torch
from PIL import Image

import rankcast
from tests.support import jobs
from tests.support.pictures import comparable

REAL = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]
real_only = pytest.mark.parametrize("gpu", [pytest.param("real", marks=REAL)], indirect=True)
BUSY = 200_000_000
"""Cycles: about a tenth of a second, in which the calls that follow return."""


@pytest.fixture(params=["simulated", pytest.param("real", marks=REAL)])
def gpu(request):
    if request.param == "simulated":
        request.getfixturevalue("simulated")


@pytest.fixture(params=["0", "1"], ids=["waiting", "not waiting"])
def logging(request, gpu, run_dir, monkeypatch):
    """A context that gives a run. Unless its calls are meant to wait, any wait in the context is an error."""
    monkeypatch.setenv("RANKCAST_CUDA_ASYNC", request.param)

    @contextlib.contextmanager
    def context(folder=run_dir, *, forbids_waits=True):
        with rankcast.init(folder, sinks=["files"], strict=True) as run:
            assert run.scalar("first", torch.ones(()).cuda(), 0)
            assert request.param == "0" or not run._recorder.stream.staging._is_off
            torch.cuda.set_sync_debug_mode("error" if request.param == "1" and forbids_waits else "default")
            try:
                yield run
            finally:
                torch.cuda.set_sync_debug_mode("default")
                torch.cuda.synchronize()

    return context


def values(run_dir, key):
    return rankcast.read(run_dir).curve(key).values.tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_tensors_are_logged_as_they_were_at_the_call(logging, run_dir, dtype):
    batch = torch.zeros(2, 3, 8, 16, dtype=dtype).cuda()
    with logging() as run:
        torch.cuda._sleep(BUSY)
        for step in range(5):
            assert run.scalar("x", batch[0, 0, 0, 0], step) and run.images("im", batch[..., ::2], step)
            batch += 0.25
    assert values(run_dir, "x") == [0, 0.25, 0.5, 0.75, 1]
    brightest = [np.asarray(Image.open(item.path)).max() for item in rankcast.read(run_dir).media("im")]
    assert brightest == [0, 64, 128, 191, 255]


def every_call(put):
    """Calls in which every argument that may be a tensor is one, by key."""
    torch.manual_seed(0)
    x, logits, ids = put(torch.rand(8, 3, 16, 16)), put(torch.randn(8, 4, 16, 16)), put(torch.randint(4, (8, 16, 16)))
    labels, step, low, high = (put(torch.tensor(it)) for it in (range(8), 3, 0.25, 0.75))
    boxes = [
        {"boxes": put(torch.tensor([[1.0, 2, 9, 12]])), "labels": labels[i, None], "scores": low[None]}
        for i in range(8)
    ]
    mixed = [put(torch.tensor(it)) for it in (2**40 + 1, True, 0.1)] + [put(torch.tensor(1 / 3).bfloat16())]
    row, wave = put(torch.arange(1000.0)), put(torch.rand(2, 80))
    parts = [put(torch.randn(5, 7).to(torch.half if i % 2 else torch.float)) for i in range(50)]
    binned = tuple(map(put, torch.histogram(torch.randn(100), 5)))
    return {
        "twenty": lambda run: run.scalars({f"twenty/{i}": row[i] for i in range(20)}, 3),
        "mixed": lambda run: run.scalars({f"mixed/{i}": it for i, it in enumerate([*mixed, 5])}, 3),
        "row": lambda run: run.scalar("row", row, 3),
        "weighted": lambda run: run.scalars({"w": {"a": low, "b": 2.0}}, step, weight=high, reduce="each"),
        "parts": lambda run: run.histogram("parts", parts, 3),
        "named": lambda run: run.histogram("named", dict(enumerate(parts[:5])), step),
        "edges": lambda run: run.histogram("edges", row, 3, bins=row[::100]),
        "binned": lambda run: run.histogram("binned", binned, 3),
        "masks": lambda run: run.segmentation("masks", x, 3, prediction=logits, target=ids, threshold=low),
        "marks": lambda run: run.images("marks", x, step, captions=labels, boxes=boxes, value_range=(low, high)),
        "some": lambda run: run.images("some", x, 3, captions=list(labels), max_images=3, scale=step),
        "video": lambda run: run.video("video", x, 3, tracks=wave[:, :16].T.reshape(8, 2, 2) * 16),
        "truth": lambda run: run.images("truth", x, 3, mean=row[:3] / 9, std=high, target_boxes=boxes, origin="lower"),
        "pose": lambda run: run.images("pose", x, 3, keypoints=x[:, :2, :8, :3] * 16, skeleton=labels.view(4, 2)),
        "volume": lambda run: run.images("volume", x[None, None, :, 0], 3, captions=labels[:1]),
        "organs": lambda run: run.segmentation(
            "organs",
            x[:, 0],
            3,
            layout="DHW",
            planes={"D": [1, 6], "W": 3},
            prediction=logits.swapaxes(0, 1),
            target=ids,
        ),
        "audio": lambda run: run.audio("audio", wave, 3),
        "text": lambda run: run.text("text", "words", step),
        "table": lambda run: run.table("table", {"id": labels, "x": x, "one": list(row[:8]), "two": wave.T[:8]}, step),
        "confusion": lambda run: run.confusion("confusion", logits, ids, step, ignore_index=labels[2]),
        "preview": lambda run: run.preview("preview", [(x, labels)], class_names=list("abcdefgh")),
        "overview": lambda run: run.overview("overview", 3),
        "keep": lambda run: run.keep(
            "batch", {"x": x, "y": labels, "file": "a.jpg", "host": np.arange(3)}, 3, last=step
        ),
        "loss": lambda run: run.scalar("loss", (low - high).log(), 3),
    }


def contents(run_dir):
    history = rankcast.read(run_dir)
    assert not any(history.counts[name] for name in ("dropped", "rejected", "failed"))
    found = {"kept": [item.path.read_bytes() for item in history.kept("batch")]}
    for key in history.keys():  # noqa: SIM118
        found[key] = [(it.step, repr(it.value), it._weight) for it in history.scalars(key)]
        found[key] += [(it.step, comparable(it.path.read_bytes())) for it in history.media(key)]
        found[key] += [(it.step, it.edges, it.counts) for it in history.histograms(key)]
        found[key] += [(it.step, it.text) for it in history.texts(key)]
        found[key] += [comparable(row[1].read_bytes()) for it in history.tables(key) for row in it.rows]
    return found


def test_every_call_gives_what_it_does_on_the_cpu(logging, tmp_path):
    calls = every_call(lambda tensor: tensor.cuda())
    with logging(tmp_path / "gpu") as run:
        torch.cuda._sleep(BUSY)
        assert all(call(run) for call in calls.values())
    with logging(tmp_path / "cpu") as run:
        assert all(call(run) for call in every_call(lambda tensor: tensor).values())
    on_gpu, on_cpu = contents(tmp_path / "gpu"), contents(tmp_path / "cpu")
    assert on_gpu.keys() == on_cpu.keys() and len(on_gpu["kept"]) == 1
    assert [key for key in on_cpu if on_gpu[key] != on_cpu[key]] == []


def test_a_value_from_a_side_stream_is_its_own_after_it_is_freed(logging, run_dir):
    side, ones = torch.cuda.Stream(), torch.ones(1 << 16).cuda()
    with logging() as run:
        for step in range(5):
            with torch.cuda.stream(side):
                made = ones * step
            torch.cuda.current_stream().wait_stream(side)
            torch.cuda._sleep(BUSY)
            assert run.scalar("x", made[7], step) and run.histogram("all", made, step, bins=[-0.5, 4.5])
            del made
            with torch.cuda.stream(side):
                ones * 99  # the allocator would give this the same memory
                assert run.scalar("on the side", ones[0] + step, step)
    assert (values(run_dir, "x"), values(run_dir, "on the side")) == ([0, 1, 2, 3, 4], [1, 2, 3, 4, 5])
    assert [item.counts for item in rankcast.read(run_dir).histograms("all")] == [[1 << 16]] * 5


def test_autocast_gradients_and_inference_mode(logging, run_dir):
    weight = torch.full((4, 4), 0.5).cuda().requires_grad_()
    with torch.inference_mode(), logging(run_dir / "first") as run:  # memory that is pinned here must serve outside
        assert run.scalar("x", weight.sum(), 0)
    with logging(run_dir / "second") as run:
        with torch.autocast("cuda" if torch.cuda.is_available() else "cpu", torch.bfloat16):
            output = weight @ weight
            assert run.scalars({"loss": output.float().sum(), "top": output.max(), "count": (output > 0).sum()}, 0)
            assert run.images("output", output, 0) and run.keep("batch", (weight, output), 0)
        output.sum().backward()
        assert run.scalar("grad", weight.grad.sum(), 0)
    assert [values(run_dir / "second", key) for key in ("loss", "top", "count", "grad")] == [[16], [1], [16], [64]]


def test_a_call_during_capture_is_skipped_and_the_graph_is_whole(logging, run_dir):
    total, graph = torch.zeros(4, 4).cuda(), torch.cuda.CUDAGraph()
    with logging(forbids_waits=False) as run:  # `torch.cuda.graph` itself waits
        assert run.scalar("before", total.sum(), 0)
        with pytest.warns(UserWarning, match="being captured.*after each replay") as caught, torch.cuda.graph(graph):
            total += 1
            assert not run.scalar("x", total[0, 0], 0) and not run.scalars({"a": total[0], "b": 1.0}, 0)
            assert not run.images("im", total, 0) and not run.keep("batch", total, 0)
            assert not run.scalar("y", 1.0, 0, weight=total[0, 0]) and run.scalar("lr", 0.1, 0)
        for step in range(3):
            graph.replay()
            assert run.scalar("x", total[0, 0], step)
    assert values(run_dir, "x") == [1, 2, 3] and len(caught) == 1 and run.stats().dropped == 5


def test_the_bad_batch_is_stored_though_training_is_far_ahead(logging, run_dir):
    batch = torch.zeros(2, 3, 8, 8).cuda()
    with logging() as run:
        torch.cuda._sleep(BUSY)
        for step in range(30):
            assert run.keep("batch", batch.fill_(math.nan if step == 7 else step), step)
            assert run.scalar("loss", batch.mean() * 0, step)
    kept = rankcast.read(run_dir).kept("batch")
    assert [(item.step, str(np.load(item.path)["value"].max())) for item in kept] == [(6, "6.0"), (7, "nan")]


@real_only
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled_code(logging, run_dir, mode):
    x = torch.ones(8).cuda()
    with logging(forbids_waits=False) as run:  # compiling waits

        @torch.compile(mode=mode)
        def train(x, step):
            doubled = x * 2
            run.scalar("inside", doubled.sum(), step)
            return doubled.mean()

        for step in range(10):
            torch.compiler.cudagraph_mark_step_begin()
            assert run.scalar("outside", train(x * step, step), step)
    assert values(run_dir, "inside") == [16 * step for step in range(10)]
    assert values(run_dir, "outside") == [2 * step for step in range(10)]


@real_only
def test_a_group_of_one_rank_with_nccl(gpu, tmp_path):
    source = """
        import torch, rankcast
        torch.distributed.init_process_group("nccl", device_id=torch.device("cuda:0"))
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1).cuda())
        with rankcast.init("run", sinks=["files"], strict=True) as run:
            for step in range(20):
                x = torch.full((4, 8), float(step), device="cuda")
                model(x).sum().backward()
                torch.distributed.all_reduce(total := x.sum())
                torch.cuda.set_sync_debug_mode("error" if step else "default")
                assert run.keep("batch", x, step) and run.scalar("total", total, step)
                torch.cuda.set_sync_debug_mode("default")
        torch.distributed.destroy_process_group()
    """
    done = jobs.torchrun(tmp_path, source, 1, env={"RANKCAST_CUDA_ASYNC": "1", "NCCL_SOCKET_IFNAME": "lo"})
    assert values(tmp_path / "run", "total") == [32 * step for step in range(20)] and "rankcast:" not in done.stderr


@real_only
def test_nvml_gives_figures_and_opens_no_context(gpu, tmp_path):
    source = """
        import time, torch, rankcast
        with rankcast.init("run", sinks=["files"]) as run:
            while not (run.flush() and any(name.startswith("gpu") for name in rankcast.read("run").system())):
                time.sleep(0.5)
                run.scalar("loss", 1.0, 0)
        assert not torch._C._cuda_hasPrimaryContext(0)
    """
    jobs.run_script(tmp_path, source)


def test_the_step_can_be_timed(simulated, tmp_path, capsys, monkeypatch):
    from benchmarks import gpu_step

    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    gpu_step.report(gpu_step.measure(tmp_path, rounds=2, steps=1, layers=19))
    assert capsys.readouterr().out.count("ms a step") == 5
