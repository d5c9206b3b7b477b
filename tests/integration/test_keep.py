"""`run.keep`, from the call to the files in `kept/`."""

import collections
import dataclasses
import math
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import rankcast
from rankcast._adapters.lazy_run import LazyRun
from rankcast_core import limits
from rankcast_core.runfolder import events
from rankcast_daemon.export.feeder import export
from tests.support import jobs
from tests.support.injection import fired, inject
from tests.support.tensorboard import Reader
from tests.support.trainer import crash, manifest

NAN = math.nan


@pytest.fixture
def run(run_dir):
    with rankcast.init(run_dir, sinks=["files"], strict=True, diagnose=False) as run:
        yield run


def kept(run, key="batch"):
    assert run.close().pending == 0
    return rankcast.read(run.dir).kept(key)


def steps(run):
    return [item.step for item in kept(run)]


def arrays(item):
    with np.load(item.path, allow_pickle=False) as file:
        return dict(file)


def train(run, losses, first=0, **others):
    batch = torch.zeros(3)
    for step, loss in enumerate(losses, first):
        assert run.keep("batch", batch.fill_(step), step)
        for key, values in others.items():
            run.scalar(key, values(step), step)
        run.scalar("loss", loss, step)


def test_a_healthy_run_stores_nothing(run):
    train(run, np.random.default_rng(0).lognormal(0, 0.3, 300) * np.linspace(3, 1, 300))
    run.scalar("loss", NAN, 300, weight=0)
    run.scalars({"loss": NAN, "top1": NAN}, 300, weight=0)
    assert kept(run) == [] and not (run.dir / "kept").exists()


def test_a_lasting_nan_stores_the_last_batches_once_and_disturbs_nothing(run, capfd):
    run.keep("early", np.ones(2), 10**6)
    train(run, [1.0] * 7 + [NAN] * 1000)
    found = kept(run)
    assert [(item.step, item.rank, arrays(item)["value"].tolist()) for item in found] == [
        (6, 0, [6] * 3),
        (7, 0, [7] * 3),
    ]
    assert found[1].path == run.dir / "kept/batch/step-7-rank-0.npz" and found[1].picture is None
    assert rankcast.read(run.dir).keys() == ["loss"]
    (launch,) = manifest(run.dir)["launches"]
    assert (launch["last_step"], launch["last_steps"]) == (1006, {"loss": 1006})
    assert "went back" not in capfd.readouterr().err


@pytest.mark.parametrize(
    "log",
    [
        lambda run, value, step: run.scalar("loss", torch.tensor(value), step),
        lambda run, value, step: run.scalars({"lr": 0.1, "loss": value}, step, prefix="train"),
        lambda run, value, step: run.scalars({"parts": {"ce": [1.0, value]}}, step, reduce="each"),
    ],
    ids=["tensor", "row", "nested"],
)
def test_every_way_to_log_is_judged(run, log):
    run.flush()  # rows are used once the daemon has answered
    for step, value in enumerate([1.0, 1.0, 1.0, -math.inf, 1.0]):
        run.keep("batch", np.zeros(1), step, last=3)
        log(run, value, step)
    assert steps(run) == [1, 2, 3]


def test_a_spike_is_a_cause_and_no_batch_is_stored_twice(run):
    train(run, [1 + step % 3 / 100 for step in range(50)] + [40.0, NAN, 1.0, NAN])
    assert steps(run) == [49, 50, 51, 52, 53]


@pytest.mark.parametrize(("bad", "stored"), [(0, [0]), (5, [3, 4, 5])])
def test_a_batch_kept_after_its_loss_is_stored(run, bad, stored):
    for step in range(9):
        run.scalar("loss", NAN if step == bad else 1.0, step)
        run.keep("batch", np.zeros(1), step)
    assert steps(run) == stored


def test_overflows_and_side_metrics_leave_room_for_the_loss(run):
    others = {"grad_norm": lambda step: math.inf if step % 5 == 4 else 1.0, "aux_loss": lambda step: NAN}
    with pytest.warns(UserWarning, match="'iou' has gone wrong again"):
        train(run, [1.0] * 199 + [NAN], iou=lambda step: NAN if step % 7 == 6 else 0.5, **others)
    found = steps(run)
    assert found[-2:] == [198, 199] and len(found) == len(set(found)) < 20


def test_a_batch_sent_for_its_gradient_and_then_its_loss_is_stored_once(run):
    train(run, [1.0, 1.0, NAN], grad_norm=lambda step: NAN if step == 2 else 1.0)
    assert steps(run) == [1, 2] and "kept_skipped" not in manifest(run.dir)["launches"][0]


def test_micro_batches_of_one_step_each_get_a_file(run):
    for part in range(4):
        run.keep("batch", np.array([part]), 0, last=3)
    run.scalar("loss", NAN, 0)
    found = [(item.path.stem, arrays(item)["value"][0]) for item in kept(run)]
    assert found == [("step-0-rank-0", 1), ("step-0-rank-0-1", 2), ("step-0-rank-0-2", 3)]


@dataclasses.dataclass
class Sample:
    boxes: object
    note: object = None


def test_a_nested_batch_keeps_its_names_and_exact_values(run):
    wide = torch.randn(2, 3, 2, 2, dtype=torch.float64, requires_grad=True).permute(0, 2, 3, 1)
    expected = {
        "text/ids": np.array([[1, 2], [3, 4]]),
        "text/ragged/0": np.array([1]),
        "text/ragged/1": np.array([2, 3]),
        "pair/x": wide.detach().numpy(),
        "pair/y": np.array([1.5, 2**-100], np.float32),
        "targets/0/boxes": np.array([True, False]),
        "file": np.array(["a.jpg", "é/b.jpg"]),
        "allow_pickle": np.array("no"),
        "7": np.array(2**62 + 1),
        "wave": np.array([1 + 2j], np.complex64),
        "none": np.empty((0, 4), np.float32),
    }
    batch = {
        "text": collections.UserDict(ids=[[1, 2], [3, 4]], ragged=[[1], [2, 3]]),
        "pair": collections.namedtuple("Pair", "x y")(wide, torch.tensor([1.5, 2**-100]).bfloat16()),
        "targets": [Sample(torch.tensor([True, False]))],
        "file": ("a.jpg", Path("é/b.jpg")),
        "allow_pickle": "no",
        7: 2**62 + 1,
        "wave": torch.tensor([1 + 2j]),
        "none": torch.empty(0, 4),
    }
    assert run.keep("../up: down", batch, 3) and run.keep("names", {"../x": 1}, 3)
    run.scalar("loss", NAN, 3)
    (item,) = kept(run, "../up: down")
    found = arrays(item)
    assert found.keys() == expected.keys() and item.path.resolve().is_relative_to(run.dir / "kept")
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)
    assert "/" not in next(iter(arrays(kept(run, "names")[0])))


def test_pictures_are_drawn_with_the_nan_among_many(run):
    batch = torch.rand(100, 3, 16, 16) * torch.tensor([1.0, 0, 0])[:, None, None]
    batch[90, :, 4:12, 4:12] = NAN
    run.images("mine", batch[:1], 0, path="kept/x.png")
    run.keep("batch", (batch, torch.zeros(100, 16, 16), torch.zeros(100, 7, 32)), 0)
    run.scalar("loss", NAN, 0)
    (item,) = kept(run)
    pixels = np.asarray(Image.open(item.picture))
    assert item.picture == item.path.with_suffix(".png") and (pixels == (255, 0, 255)).all(-1).sum() == 48 * 48
    assert rankcast.read(run.dir).media("mine")[0].path == run.dir / "kept/x.png"
    (event,) = [event for event, _ in events.scan(run.dir) if event.kind == "kept"]
    assert (event.key, event.step, event.ranks, event.data) == ("batch", 0, 1, {"rank": 0})


def test_buffers_are_reused_within_the_limit(run, monkeypatch):
    monkeypatch.setattr(limits, "KEPT_BYTES", 3 << 20)
    buffers = set()
    for step in range(6):
        run.keep("batch", np.zeros(1 << 20, np.uint8), step)
        buffers.add(run._recorder.stream._keeper._held["batch"][-1].buffer.ctypes.data)
    with pytest.raises(rankcast.InvalidRecord, match=r"'more' .* past the limit of 3 MiB .* lower last"):
        run.keep("more", np.zeros(1 << 20, np.uint8), 5)
    run.scalar("loss", NAN, 5)
    assert len(buffers) == 2 and steps(run) == [4, 5] and run.stats().rejected == 1


@pytest.mark.parametrize(
    ("value", "last", "words", "is_held"),
    [
        ({}, 2, "empty", False),
        (object(), 2, "holds object", False),
        (np.ones(1), 0, "last is 0", False),
        (torch.empty(1, device="meta"), 2, "meta device", False),
        ({"x": np.ones(1), "meta": object()}, 2, "item 'meta' is left out", True),
        ({"a/b": 1, "a": {"b": 2}}, 2, "same name", True),
    ],
)
def test_a_bad_batch_is_refused_with_its_cause(run_dir, value, last, words, is_held):
    with rankcast.init(run_dir, sinks=["files"]) as run, pytest.warns(UserWarning, match=f"'batch' .*{words}"):
        assert run.keep("batch", value, 0, last=last) == is_held
    assert run.stats().rejected == 1


def test_a_disabled_or_closed_run_keeps_nothing(run, tmp_path):
    assert not rankcast.init(tmp_path / "off", enabled=False).keep("batch", object(), 0)
    run.close()
    with pytest.warns(UserWarning, match="the run is closed"):
        assert not run.keep("batch", np.ones(1), 0)


def test_a_resume_hides_and_overwrites_none_and_sinks_get_none(run_dir, monkeypatch):
    for resume_step in (None, 0):
        with rankcast.init(run_dir, sinks=["files"], resume_step=resume_step, diagnose=False) as run:
            run.keep("batch", torch.rand(1, 3, 8, 8), 4)
            run.scalar("loss", NAN, 4)
    assert [item.path.name for item in kept(run)] == ["step-4-rank-0.npz", "step-4-rank-0-launch-2.npz"]
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_DIR", "WANDB_SILENT"):
        monkeypatch.setenv(name, "")  # the sink sets these, and they must not outlive the test
    assert export(run_dir, "tensorboard", {}) == export(run_dir, "wandb", {"mode": "offline"}) == 0
    assert not Reader(run_dir).tags("images") and not list((run_dir / "wandb").rglob("*.png"))
    assert not any(b"kept/" in path.read_bytes() for path in (run_dir / "wandb").rglob("*.wandb"))


def test_an_adapters_run_from_threads_and_compiled_code(run_dir):
    run = pickle.loads(pickle.dumps(LazyRun(run_dir, {"sinks": ["files"], "strict": True})))

    def work(key):
        for step in range(200):
            run.keep(key, np.full(1000, step), step)
            run.scalar(f"{key}/top1", 1.0, step)

    threads = [threading.Thread(target=work, args=(key,)) for key in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    @torch.compile(backend="eager")
    def step(x):
        run.keep("batch", x * 2, 199)
        run.scalar("loss", x.log().sum(), 199)

    step(-torch.ones(2))
    assert arrays(kept(run)[0])["value"].tolist() == [-2, -2]
    for key in "abc":
        assert [set(arrays(item)["value"]) for item in kept(run, key)] == [{198}, {199}]


@pytest.mark.parametrize(("ending", "stored"), [("1 / 0", [3, 4]), ("raise KeyboardInterrupt", []), ("pass", [])])
def test_only_a_failure_stores_at_exit_and_a_child_has_its_own(tmp_path, ending, stored):
    source = f"""
        import multiprocessing, numpy as np, rankcast
        def child():
            run.scalar("child/top1", float("nan"), 8)
            run.keep("child", np.ones(2), 9)
            run.scalar("child/loss", float("nan"), 9)
        run = rankcast.init("run", sinks=["files"])
        for step in range(5):
            run.keep("batch", np.ones(2), step)
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        {ending}
    """
    jobs.run_script(tmp_path, source, env={"RANKCAST_DIAGNOSE": "0"}, check=False)
    history = rankcast.read(tmp_path / "run")
    assert [[item.step for item in history.kept(key)] for key in ("batch", "child")] == [stored, [9]]


def test_a_batch_larger_than_the_ring_goes_over_tcp(daemon):
    batch = np.random.default_rng(0).random(1_500_000)
    with rankcast.init("keeps", buffer_bytes=1 << 20, strict=True) as run:
        run.keep("batch", batch, 1)
        run.scalar("loss", NAN, 1)
    (item,) = rankcast.read(daemon.root / "keeps").kept("batch")
    assert (arrays(item)["value"] == batch).all()


GO_WRONG = "[run.keep('batch', noise(step, 16), step) for step in range(5)], run.scalar('loss', float('nan'), 4)"


def assert_stored_once(run_dir):
    found = rankcast.read(run_dir).kept("batch")
    assert [item.step for item in found] == [3, 4]
    assert set((run_dir / "kept/batch").iterdir()) == {path for item in found for path in (item.path, item.picture)}


def test_batches_outlive_a_killed_job(train, run_dir):
    crash(run_dir, [train()], GO_WRONG)
    jobs.cli("drain", run_dir)
    assert_stored_once(run_dir)


def test_batches_are_stored_once_however_the_daemon_dies(train, run_dir, tmp_path):
    traps = """
        for name, applies in {
            "fetch a parcel": lambda *_: True,
            "commit": lambda _, state: state.to_render,
            "place a file": lambda *_: True,
            "append events": lambda _, events, *rest: any("staged" in event for event in events),
        }.items():
            @wrap(name)
            def _(original, *args, name=name, applies=applies):
                result = original(*args)
                if applies(*args):
                    die_once(name)
                return result
    """
    trainer = train(env=inject(tmp_path, traps))
    trainer(GO_WRONG)
    assert trainer.close()["pending"] == 0 and len(fired(tmp_path)) == 4
    assert_stored_once(run_dir)


def test_a_corrupt_batch_under_ddp_is_found_on_its_rank(tmp_path):
    source = """
        import torch, rankcast
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        with rankcast.init("run", sinks=["files"]) as run:
            for step in range(10):
                x = torch.rand(4, 8) / (0 if (run.rank, step) == (1, 5) else 1)
                run.keep("batch", x, step, last=1)
                optimizer.zero_grad()
                (loss := model(x).square().mean()).backward()
                optimizer.step()
                run.scalar("train/loss", loss, step)
        torch.distributed.destroy_process_group()
    """
    jobs.torchrun(tmp_path, source, 2)
    history = rankcast.read(tmp_path / "run")
    assert history.alerts[0].message.endswith("its batch is in kept/batch/step-5-rank-1.npz")
    found = history.kept("batch")
    assert [(it.step, it.rank, np.isfinite(arrays(it)["value"]).all()) for it in found] == [(5, 1, False), (6, 0, True)]
