import io
import math

import numpy as np
import pytest
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.util.tensor_util import make_tensor_proto

from rankcast import read
from tests.integration.importing.logs import curve, event_file, load, picture, restart, runs_in, scalars, summary
from tests.support.tensorboard import Reader


@pytest.fixture(params=["torch.utils.tensorboard", "tensorboardX"])
def writer_type(request):
    return pytest.importorskip(request.param).SummaryWriter


def test_a_real_writers_log_gives_what_tensorboard_reads(writer_type, tmp_path, capsys):
    random = np.random.default_rng(0)
    with writer_type(str(tmp_path / "old")) as writer:
        for step, value in [(0, 0.1), (1, math.inf), (1, 7), (2, -3)]:
            writer.add_scalar("train/loss", value, step, walltime=1000.5 + step)
            writer.add_image("input", random.random((3, 5, 7)), step)
            writer.add_histogram("weights", random.normal(size=500), step)
            writer.add_text("sample", f"**é** {value}", step)
            writer.add_scalars("a/both", {"train": step, "val": -step}, step)
        writer.add_scalars("top 1", {"the val": 5}, 0)
        writer.add_scalar("gap", math.nan, 3)
        writer.add_pr_curve("pr", np.array([0, 1]), np.array([0.2, 0.9]), 0)
        writer.add_hparams({"lr": 0.5, "layers": 3, "name": "x", "on": True}, {"best": 0.75, "train/loss": -9})
    assert load(tmp_path / "old", tmp_path / "run") == 0

    theirs, ours = Reader(tmp_path / "old"), read(tmp_path / "run")
    assert runs_in(tmp_path / "run") == ["."]
    assert curve(tmp_path / "run", "train/loss") == theirs.scalars("train/loss")
    assert ours.curve("train/loss").times.tolist() == [1000.5, 1001.5, 1001.5, 1002.5]
    assert math.isnan(ours.summary["gap"])
    assert [(it.step, it.path.read_bytes()) for it in ours.media("input")] == theirs.images("input")
    assert [(it.step, it.text) for it in ours.texts("sample")] == theirs.texts("sample")
    for histogram, (step, buckets) in zip(ours.histograms("weights"), theirs.histograms("weights"), strict=True):
        assert (histogram.step, histogram.counts) == (step, buckets[:, 2].tolist())
        np.testing.assert_allclose(histogram.edges, [*buckets[:, 0], buckets[-1, 1]], rtol=1e-6)
    assert curve(tmp_path / "run", "a/both/val") == [(0, 0), (1, -1), (1, -1), (2, -2)]
    (tag,) = (key for key in ours.keys() if key.startswith("top"))  # noqa: SIM118
    assert tag in ("top 1/the val", "top_1/the val") and curve(tmp_path / "run", tag) == [(0, 5)]
    assert ours.config == {"layers": 3, "lr": 0.5, "name": "x", "on": True} and type(ours.config["layers"]) is int
    assert (ours.summary["best"], ours.summary["train/loss"]) == (0.75, -9)
    assert ours.outcome is None  # though add_hparams wrote STATUS_SUCCESS
    assert "precision-recall curves (1)" in capsys.readouterr().err


def test_a_sweep_of_one_writer_is_a_run_for_each_trial(writer_type, tmp_path):
    with writer_type(str(tmp_path / "old")) as writer:
        for rate in (1, 2):
            writer.add_hparams({"lr": rate}, {"score": rate * 10})
    assert load(tmp_path / "old", tmp_path / "runs") == 0
    found = [read(tmp_path / "runs" / name) for name in runs_in(tmp_path / "runs")]
    assert sorted((it.config["lr"], it.summary["score"]) for it in found) == [(1, 10), (2, 20)]


def test_purge_step_hides_what_came_after_the_checkpoint(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    for steps, purge_step, value in [(range(6), None, 1), (range(3, 5), 3, 2)]:
        with SummaryWriter(tmp_path / "old", purge_step=purge_step) as writer:
            for step in steps:
                writer.add_scalar("loss", value, step, new_style=value == 2, double_precision=value == 2)
                writer.add_scalars("pair", {"a": value}, step)
                writer.add_audio("voice", np.zeros(80), step, sample_rate=8000)
    assert load(tmp_path / "old", tmp_path / "run", "--to", "tensorboard") == 0
    expected = [(0, 1), (1, 1), (2, 1), (3, 2), (4, 2)]
    assert curve(tmp_path / "run") == curve(tmp_path / "run", "pair/a") == expected
    assert Reader(tmp_path / "run").scalars("loss") == expected
    sounds = [(it.step, it.kind, it.path.read_bytes()) for it in read(tmp_path / "run").media("voice")]
    assert sounds == [(step, "audio", Reader(tmp_path / "old").audio("voice")[0][1]) for step in range(5)]


def test_steps_that_go_back_with_no_restart_are_all_kept(tmp_path, capsys):
    event_file(tmp_path / "old", scalars([0, 1, 2]))
    event_file(tmp_path / "old", scalars([1, 2], plus=10), 1)
    assert load(tmp_path / "old", tmp_path / "run") == 0
    assert curve(tmp_path / "run") == [(0, 0), (1, 1), (2, 2), (1, 11), (2, 12)]
    assert "'loss' goes back from step 2 to 1" in capsys.readouterr().err


def tensor(step, tag, plugin, value, dtype=None):
    metadata = {"metadata": {"plugin_data": {"plugin_name": plugin}}} if plugin else {}
    return summary(step, tag=tag, tensor=make_tensor_proto(value, dtype), **metadata)


def test_tensorflow_2_has_everything_as_tensors(tmp_path, capsys):
    frames = [Image.new("RGB", (6, 4), (grey,) * 3) for grey in (0, 255)]
    frames[0].save(gif := io.BytesIO(), "GIF", save_all=True, append_images=frames[1:], duration=250)
    events = [
        tensor(0, "loss", "scalars", np.float32(0.5)),
        tensor(1, "loss", None, np.float64(0.1)),
        tensor(2, "loss", None, np.int64(3)),
        tensor(0, "input", "images", [b"6", b"4", picture(1), picture(2)]),
        tensor(0, "clip", "images", [b"6", b"4", gif.getvalue()]),
        tensor(0, "weights", "histograms", np.array([[0, 1, 3], [1, 2.0, 4]])),
        tensor(1, "weights", "histograms", np.array([[5, 5, 0], [5, 5.0, 9]])),
        tensor(2, "weights", "histograms", np.zeros((2, 3))),
        tensor(0, "note", "text", "é"),
        tensor(0, "grid", "text", [["a", "b|"], ["1", "2"]]),
        tensor(0, "broken", "images", [b"6", b"4", picture(1)[:40]]),
        tensor(0, "x" * 513, "scalars", np.float32(1)),
        tensor(0, "pair", "scalars", np.float32([1, 2])),
        tensor(0, "keras", "graph_keras_model", "{}"),
        Event(graph_def=b""),
    ]
    event_file(tmp_path / "old", [Event(summary=hparams.hparams_pb({"units": 8}))])
    event_file(tmp_path / "old/train", events)
    event_file(tmp_path / "old/validation", scalars([5]))
    assert load(tmp_path / "old", tmp_path / "runs") == 0

    assert runs_in(tmp_path / "runs") == ["train", "validation"]
    run = read(tmp_path / "runs/train")
    assert curve(run.dir) == Reader(tmp_path / "old/train").scalars("loss") == [(0, 0.5), (1, 0.1), (2, 3)]
    assert [it.path.read_bytes() for it in run.media("input")] == [picture(1), picture(2)]
    assert [(it.kind, it.path.read_bytes()) for it in run.media("clip")] == [("video", gif.getvalue())]
    assert [(it.edges, it.counts) for it in run.histograms("weights")] == [
        ([0, 1, 2], [3, 4]),
        ([4.5, 5.5], [9]),
        ([], []),
    ]
    assert run.texts("note")[0].text == "é"
    assert run.texts("grid")[0].text.endswith("| a | b\\| |\n| 1 | 2 |")
    assert run.config == read(tmp_path / "runs/validation").config == {"units": 8}
    said = capsys.readouterr().err
    assert all(
        it in said for it in ("graphs (2)", "unreadable pictures (1)", "512 characters (1)", "malformed values (1)")
    )


def test_tensorflow_1_has_buckets_out_to_the_largest_float(tmp_path):
    buckets = {"min": -1, "max": 3, "bucket_limit": [-2, 0, 4, 1.7e308], "bucket": [0, 2, 5, 0]}
    event_file(tmp_path / "old", [summary(0, tag="w", histo=buckets), summary(0, node_name="old", simple_value=1)])
    assert load(tmp_path / "old", tmp_path / "run") == 0
    assert [(it.edges, it.counts) for it in read(tmp_path / "run").histograms("w")] == [([-1, 0, 3], [2, 5])]
    assert curve(tmp_path / "run", "old") == [(0, 1)]


def test_pictures_with_no_step_and_a_hostile_tag_stay_in_the_run(tmp_path):
    pictures = [picture(grey) for grey in range(110)]
    events = [summary(0, tag="../../x", image={"encoded_image_string": it}) for it in pictures]
    assert load(event_file(tmp_path / "old", events), tmp_path / "run") == 0
    found = [it.path.resolve() for it in read(tmp_path / "run").media("../../x")]
    assert [path.read_bytes() for path in found] == pictures
    assert all(path.is_relative_to(tmp_path / "run/media") for path in found)


def test_a_restart_hides_nothing_of_another_log_in_the_run(tmp_path, capsys):
    event_file(tmp_path / "a", scalars(range(4)))
    event_file(tmp_path / "b", [*scalars(range(3), plus=10), restart(1), *scalars([1], plus=20)])
    assert load(tmp_path / "a", tmp_path / "run") == 0
    assert load(tmp_path / "b", tmp_path / "run") == 1
    assert "already holds another run" in capsys.readouterr().err
    assert load(tmp_path / "b", tmp_path / "run", "--prefix", "b") == 0
    assert curve(tmp_path / "run") == [(0, 0), (1, 1), (2, 2), (3, 3)]
    assert curve(tmp_path / "run", "b/loss") == [(0, 10), (1, 11), (2, 12), (1, 21)]
