import dataclasses
import inspect
import io
import pickle
import re
import socket
import warnings
import wave
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from google.protobuf.json_format import MessageToDict
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups
from torch.utils.tensorboard import FileWriter
from torch.utils.tensorboard import SummaryWriter as TorchWriter
from torch.utils.tensorboard._utils import _prepare_video
from torch.utils.tensorboard.summary import hparams, scalar

import rankcast
from rankcast.tensorboard import SummaryWriter, _session
from rankcast_core.protocol import records
from rankcast_core.schema.reductions import REDUCTIONS
from tests.support.jobs import daemon_pid, stopped, torchrun
from tests.support.tensorboard import Reader
from tests.system.adapters.reading import curve, have_same_weights, launches, pixels, steps

METHODS = [name for name, _ in inspect.getmembers(TorchWriter, callable) if name == "__init__" or name[0] != "_"]
RARE = ["pr", "raw", "tensor", "mesh_VERTEX", "custom_scalars__config__"]


def script(kind, folder):
    """Trains a model, and makes each kind of call."""
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    with kind(folder) as writer:
        writer.add_graph(model, torch.zeros(1, 3))
        for step in range(3):
            loss = model(torch.rand(8, 3)).square().mean()
            loss.backward()
            optimiser.step()
            writer.add_scalar("train/loss", loss.detach(), step)
            writer.add_scalar("by keyword", scalar_value=np.float32(step), global_step=step + 0.5, new_style=True)
            writer.add_scalars("both", {"a": step, "b": -step}, step)
            writer.add_histogram("default", torch.randn(1000), step)
            writer.add_histogram("seven", torch.randn(100), step, 7)
            writer.add_histogram("edges", torch.rand(100), step, np.linspace(0, 1, 9), max_bins=4)
            writer.add_text("note", f"step *{step}*", step)
        writer.add_image("CHW", torch.rand(3, 5, 7), 1)
        writer.add_image("HWC", torch.randint(256, (3, 7, 3), dtype=torch.uint8).numpy(), 1, dataformats="HWC")
        writer.add_image("WH", torch.rand(5, 7).double(), 1, dataformats="WH")
        writer.add_image("integers", torch.randint(2, (1, 5, 7)), 1)
        writer.add_image("RGBA", torch.rand(4, 5, 7), 1)
        writer.add_image("clipped", torch.rand(3, 5, 7) * 1.04 - 0.02, 1)
        writer.add_images("NCHW", torch.rand(11, 3, 5, 7), 1)
        writer.add_images("NHWC", torch.rand(2, 5, 7, 1), 1, dataformats="NHWC")
        writer.add_image_with_boxes("boxes", torch.ones(3, 40, 40), torch.tensor([[5, 20, 30, 35]]), 1, labels="cat")
        figure = pyplot.figure(figsize=(1, 1))
        figure.gca().plot([0, 1])
        writer.add_figure("figure", figure, 1)
        assert not pyplot.fignum_exists(figure.number)
        writer.add_audio("tone", torch.sin(torch.arange(800) / 5)[None] * 0.5, 1, 8000)
        writer.add_pr_curve("pr", torch.tensor([0, 1, 1]), torch.tensor([0.2, 0.4, 0.9]), 1)
        writer.add_histogram_raw("raw", 0, 2, 3, 3, 5, [1, 2], [1, 2], 1)
        writer.add_tensor("tensor", torch.ones(2), 1)
        writer.add_mesh("mesh", torch.rand(1, 3, 3), global_step=1)
        writer.add_embedding(torch.eye(3), ["a", "b", "c"], global_step=1)
        writer.add_custom_scalars_multilinechart(["train/loss"])
        for number in range(2):
            writer.add_hparams({"lr": number / 10}, {"score": number}, run_name=f"trial{number}")
    return model


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    root = tmp_path_factory.mktemp("writers")
    models = [script(kind, root / name) for kind, name in ((TorchWriter, "theirs"), (SummaryWriter, "ours"))]
    runs = EventMultiplexer().AddRunsFromDirectory(str(root)).Reload()
    return SimpleNamespace(
        root=root, models=models, runs=runs, theirs=Reader(root / "theirs"), ours=Reader(root / "ours")
    )


@pytest.mark.parametrize("name", METHODS)
def test_signatures_are_torchs(name):
    def parameters(kind):
        return [(p.name, p.kind, p.default) for p in inspect.signature(getattr(kind, name)).parameters.values()]

    assert parameters(SummaryWriter) == parameters(TorchWriter)
    assert name in vars(SummaryWriter) or name == "get_logdir"


def test_the_same_script_gives_the_same_tags_and_weights(both):
    for plugin in "images", "text", "audio":
        assert both.ours.tags(plugin) == both.theirs.tags(plugin) != []
    assert both.ours.tags("scalars") == sorted([*both.theirs.tags("scalars"), "both/a", "both/b"])
    assert both.ours.graph().node
    assert have_same_weights(*both.models)


def test_scalars_and_text_are_equal(both):
    for tag in "train/loss", "by keyword":
        assert both.ours.scalars(tag) == both.theirs.scalars(tag) != []
    assert both.ours.scalars("both/b") == Reader(both.root / "theirs" / "both_b").scalars("both") != []
    assert both.ours.texts("note") == both.theirs.texts("note") != []


@pytest.mark.parametrize("tag", ["CHW", "HWC", "WH", "integers", "RGBA", "clipped", "NCHW", "NHWC", "figure"])
def test_pixels_are_within_one_level(both, tag):
    ((step, ours),), ((their_step, theirs),) = both.ours.images(tag), both.theirs.images(tag)
    ours, theirs = (np.asarray(Image.open(io.BytesIO(png)).convert("RGBA")).astype(int) for png in (ours, theirs))
    assert (step, ours.shape) == (their_step, theirs.shape)
    assert abs(ours - theirs).max() <= 1


def test_boxes_are_in_the_same_place(both):
    for reader in both.ours, both.theirs:
        drawn = (pixels(reader.images("boxes")[0][1]) != 255).any(axis=-1)
        assert drawn[20:36, 5].all() and drawn[35, 5:31].all()
        assert not drawn[38:].any() and not drawn[:, :3].any()


def test_histograms_hold_the_same_values(both):
    for tag in "default", "seven", "edges":
        for (step, ours), (their_step, theirs) in zip(
            both.ours.histograms(tag), both.theirs.histograms(tag), strict=True
        ):
            assert (step, ours[:, 2].sum()) == (their_step, theirs[:, 2].sum())
            if tag != "default":
                assert ours[:, 2].tolist() == theirs[:, 2].tolist()
            if tag != "edges":
                assert (ours[0, 0], ours[-1, 1]) == pytest.approx((theirs[0, 0], theirs[-1, 1]))


def test_audio_is_within_two_levels_of_sixteen_bits(both):
    ours, theirs = (wave.open(io.BytesIO(reader.audio("tone")[0][1])) for reader in (both.ours, both.theirs))  # noqa: SIM115
    assert ours.getparams() == theirs.getparams()
    ours, theirs = (np.frombuffer(file.readframes(800), "<i2").astype(int) for file in (ours, theirs))
    assert abs(ours - theirs).max() <= 2


def test_rare_kinds_are_torchs_own(both):
    def values(run, tag):
        return [(item.step, item.tensor_proto) for item in both.runs.Tensors(run, tag)]

    for tag in RARE:
        assert values("ours", tag) == values("theirs", tag) != []
    assert values("ours/trial1", "score") == values("theirs/trial1", "score") != []
    for name in "projector_config.pbtxt", "00001/default/tensors.tsv":
        assert (both.root / "ours" / name).read_text() == (both.root / "theirs" / name).read_text()
    assert rankcast.read(both.root / "ours").config == {"lr": 0.1}


def test_video_steps_flush_and_a_second_writer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writer = SummaryWriter(comment="_demo")
    folder = writer.get_logdir()
    assert re.fullmatch(rf"runs/\w{{3}}\d\d_\d\d-\d\d-\d\d_{re.escape(socket.gethostname())}_demo", folder)
    assert isinstance(writer, TorchWriter)
    clips = (torch.arange(8 * 2).reshape(8, 2, 1, 1, 1) * 16).to(torch.uint8).expand(8, 2, 3, 4, 4)
    writer.add_video("clips", clips, 3, fps=5)
    for value in 5, 7:
        writer.add_scalar("unstepped", value)
    with SummaryWriter(folder) as second:
        second.add_scalar("second", 1, 0)
    with pytest.warns(UserWarning, match="walltime.*give seconds"):
        writer.add_scalar("timed", 1, 0, walltime=1.7e12)
    with pytest.warns(UserWarning, match="'bad' was not logged"):
        writer.add_images("bad", torch.ones(3, 4, 4), 0)
    compiled = []

    @torch.compile(backend=lambda graph, _: compiled.append(graph) or graph)
    def train(x, number):
        writer.add_scalar("compiled", (x * 2).sum(), number)

    for number in range(12):
        train(torch.ones(1), number)
    assert len(compiled) <= 2
    pickle.loads(pickle.dumps(writer)).add_scalar("copy", 1, 0)
    writer.close()

    assert curve(folder, "unstepped") == [(0, 5), (1, 7)]
    assert curve(folder, "second") == curve(folder, "timed") == curve(folder, "copy") == [(0, 1)]
    assert curve(folder, "compiled") == [(number, 2) for number in range(12)]
    assert len(launches(folder)) == 1
    ((step, gif),) = Reader(folder).images("clips")
    frames = [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open(io.BytesIO(gif)))]
    assert step == 3
    assert abs(np.array(frames) - _prepare_video(clips.numpy()) * 255).max() <= 1


def test_purge_step_and_logging_after_close(tmp_path, capfd):
    with SummaryWriter(tmp_path) as writer:
        for step in range(5):
            writer.add_scalar("mark", 1, step)
    with SummaryWriter(tmp_path, purge_step=2) as writer:
        writer.add_scalar("mark", 2, 2)
    writer.add_text("afterword", "done")
    for step in 3, 4:
        writer.add_scalar("mark", 3, step)
        writer.close()
    writer.run.close()
    assert curve(tmp_path, "mark") == Reader(tmp_path).scalars("mark") == [(0, 1), (1, 1), (2, 2), (3, 3), (4, 3)]
    assert len(launches(tmp_path)) == 3
    assert "rankcast:" not in capfd.readouterr().err


def test_two_values_at_one_step_are_two_points_each_with_its_walltime(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for value, walltime in (9.0, 0), (torch.tensor(0.0), 4e9), (3, None):
            writer.add_scalar("loss", value, 5, walltime)
            writer.add_scalar("quick", float(value), 5)
        writer.add_scalar("both/a", 1.0, 0)
        writer.add_scalars("both", {"a": 2, "b": 3}, 0, walltime=7)
        for step in range(2):
            writer.add_image("picture", torch.ones(3, 2, 2), step, 10 + step)
            writer.run.scalar("micro", step, 0)
        writer.add_histogram("weights", torch.ones(2), walltime=12)
        writer.add_text("note", "hello", 0, 13)
    history = rankcast.read(tmp_path)
    assert curve(tmp_path, "loss") == curve(tmp_path, "quick") == [(5, 9), (5, 0), (5, 3)]
    assert [curve(tmp_path, key) for key in ("both/a", "both/b", "micro")] == [[(0, 1), (0, 2)], [(0, 3)], [(0, 0.5)]]
    timed = history.scalars("loss")[:2] + history.scalars("both/b") + history.media("picture")
    timed += history.histograms("weights") + history.texts("note")
    assert [item.time for item in timed] == [0, 4e9, 7, 10, 11, 12, 13]
    assert history.scalars("loss")[2].time == pytest.approx(history.scalars("quick")[2].time, abs=600)


def test_a_daemon_that_is_too_old_for_reports_gets_the_mean(tmp_path, monkeypatch):
    monkeypatch.setitem(REDUCTIONS, "report", REDUCTIONS["report"]._replace(since=records.VERSION + 1))
    with SummaryWriter(tmp_path) as writer:
        writer.flush()
        writer.add_scalar("loss", 9.0, 0)
        with pytest.warns(UserWarning, match="too old.*their mean"):
            writer.add_scalar("loss", 0.0, 0)
    assert curve(tmp_path, "loss") == [(0, 4.5)]


def hparams_rows(folder):
    """The HParams tab, from TensorBoard's own backend: each row's hyperparameters and metrics."""
    runs = EventMultiplexer().AddRunsFromDirectory(str(folder)).Reload()
    backend = backend_context.Context(TBContext(data_provider=MultiplexerDataProvider(runs, str(folder))))
    request = api_pb2.ListSessionGroupsRequest(allowed_statuses=api_pb2.Status.values(), slice_size=99)
    groups = list_session_groups.Handler(RequestContext(), backend, "", request).run().session_groups
    return [
        (MessageToDict(group)["hparams"], {metric.name.tag: metric.value for metric in group.metric_values})
        for group in groups
    ]


@pytest.mark.parametrize("getter", [lambda writer: writer.file_writer, lambda writer: writer._get_file_writer()])
def test_hyperparameters_through_the_file_writer_have_their_metric(tmp_path, getter):
    with SummaryWriter(tmp_path / "run") as writer:
        writer.add_scalar("reward", 2.0, 0)
        for summary in hparams({"lr": 0.5, "batch": 64, "name": "ppo"}, {"reward": 0}):
            getter(writer).add_summary(summary)
        getter(writer).add_summary(scalar("raw", 1), 3)
    config = {"lr": 0.5, "batch": 64, "name": "ppo"}
    assert hparams_rows(tmp_path) == [(config, {"reward": 2})]
    assert repr(sorted(rankcast.read(tmp_path / "run").config.items())) == repr(sorted(config.items()))
    assert EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload().Tensors("run", "raw")[0].step == 3


def test_no_method_raises_and_what_is_good_is_kept(tmp_path):
    class Bad:
        def __str__(self):
            raise RuntimeError

    with SummaryWriter(tmp_path) as writer:
        writer.add_hparams({"lr": 0.1, "layers": [64, 32], "decay": np.float32(0.5)}, {"score": 1})
        with pytest.warns(UserWarning, match="'words' was not logged"):
            writer.add_hparams({"lr": 0.1}, {"words": "good", "score": 2})
        for name in METHODS:
            if name.startswith("add_"):
                method = getattr(writer, name)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    method(*[Bad() for _ in inspect.signature(method).parameters])
        assert writer.run.stats().rejected >= 20
    assert rankcast.read(tmp_path).config == {"lr": 0.1, "layers": [64, 32], "decay": 0.5}
    rows = [row for row in hparams_rows(tmp_path) if row[1]]
    assert [(cells["lr"], cells.get("layers"), metrics) for cells, metrics in rows] == [
        (0.1, "[64, 32]", {"score": 1}),
        (0.1, None, {"score": 2}),
    ]


def test_a_strict_run_raises_and_counts_once(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKCAST_STRICT", "1")
    with SummaryWriter(tmp_path) as writer:
        for call in writer.add_scalar, writer.add_mesh:
            with pytest.raises(rankcast.InvalidRecord, match="'tag' was not logged"):
                call("tag", "text")
        assert writer.run.stats().rejected == 2


def test_after_close(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("RANKCAST_SINKS", "console")
    folder = tmp_path / "run"
    writer = SummaryWriter(folder)
    assert isinstance(writer.file_writer, FileWriter)
    writer.close()
    assert writer.file_writer is None and not list(folder.glob("events.out.*"))
    writer.add_scalar("loss", 1.0, 0)
    assert writer.file_writer is not None
    writer.run.close()
    assert capfd.readouterr().out == "step 0  loss=1\n"

    folder.rename(tmp_path / "moved")
    folder.touch()
    with pytest.warns(UserWarning, match="not being logged.*cannot be written"):
        writer.add_scalar("loss", 1.0, 1)


def test_flush_waits_only_within_its_allowance(tmp_path, monkeypatch):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", 1, 0)
        writer.flush()
        assert Reader(tmp_path).scalars("loss") == [(0, 1)]
        shorter = {"writer_flush": 0.5, "writer_allowance": writer._session._waited + 0.1}
        monkeypatch.setattr(_session, "TIMEOUTS", dataclasses.replace(_session.TIMEOUTS, **shorter))
        with stopped(daemon_pid(tmp_path)), pytest.warns(UserWarning, match="timed out") as caught:
            for step in range(1, 20):
                writer.add_scalar("loss", 1, step)
                writer.flush()
        assert len(caught) < 4
    assert len(curve(tmp_path, "loss")) == 20


def test_two_ranks_unguarded_or_guarded(tmp_path):
    source = """
        import os, time, torch
        from rankcast.tensorboard import SummaryWriter

        rank = int(os.environ["RANK"])
        time.sleep(1.1 * rank)  # into another second, which is in the default name
        shared = SummaryWriter()
        alone = SummaryWriter(f"only{rank}")
        torch.distributed.init_process_group("gloo")
        later = SummaryWriter(comment="_later")
        for writer in shared, alone, later:
            for step in range(2):
                writer.add_scalar("rank", rank, step)
                writer.add_image("picture", torch.full((1, 4, 4), float(rank)), step)
                writer.add_text("note", str(rank), step)
        for value in 10, 20:
            shared.add_scalar("twice", value + rank, 0)
        shared.add_pr_curve("pr", torch.ones(1), torch.ones(1))
        torch.distributed.barrier()  # a rank that leaves at once can break the other's connecting
        torch.distributed.destroy_process_group()
    """
    torchrun(tmp_path, source, 2, env={"RANKCAST_SINKS": "files"})
    shared = sorted((tmp_path / "runs").iterdir(), key=lambda folder: folder.name.endswith("_later"))
    assert len(shared) == 2
    assert curve(shared[0], "twice") == [(0, 10.5), (0, 20.5)]
    assert len(list(shared[0].glob("events.out.*"))) == 1
    for folder, mean, shown in (
        (shared[0], 0.5, 0),
        (shared[1], 0.5, 0),
        (tmp_path / "only0", 0, 0),
        (tmp_path / "only1", 1, 1),
    ):
        history = rankcast.read(folder)
        assert curve(folder, "rank") == [(0, mean), (1, mean)]
        assert steps(history.media("picture")) == [0, 1]
        assert pixels(history.media("picture")[1].path).tolist() == [[[255 * shown] * 3] * 4] * 4
        assert [item.text for item in history.texts("note")] == [str(shown)] * 2
        assert len(launches(folder)) == 1
