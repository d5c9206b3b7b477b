"""`rankcast.wandb` in one process."""

import io
import os
import pickle
import sys
import types
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rankcast
from rankcast.wandb._folders import choose
from rankcast.wandb._pictures import to_bytes
from tests.support import jobs

RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def curve(run, key):
    return [(point.step, point.value) for point in rankcast.read(run.dir).scalars(key)]


@pytest.mark.parametrize("values", [RAMP, RAMP * 2 - 1, RAMP * 255, RAMP * 5 - 2, RAMP * 4000, RAMP.astype("f2")])
def test_a_float_picture_is_read_in_its_range(values):
    assert to_bytes(values).ravel().tolist() == list(range(256))


def test_a_dim_picture_stays_dim_and_a_stray_value_does_not_change_the_range():
    assert to_bytes(np.array([0.2, 0.4])).tolist() == [51, 102]
    assert to_bytes(np.array([-0.05, 0.2, 1.04, np.nan, np.inf])).tolist() == [0, 51, 255, 0, 255]
    assert to_bytes(np.array([0, 1, 3])).tolist() == [0, 1, 3]


def test_every_type_arrives_and_a_mistake_costs_only_its_key(wandb, tmp_path):
    pixels, sound = np.zeros((12, 10, 3), np.float32), io.BytesIO()
    pixels[..., 0] = 1
    with wave.open(sound, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.arange(800, dtype="<i2").tobytes())
    (tmp_path / "sound.wav").write_bytes(sound.getvalue())
    frames = [Image.new("RGB", (8, 8), colour) for colour in ("red", "blue", "green")]
    frames[0].save("clip.gif", save_all=True, append_images=frames[1:], duration=100)
    box = {"position": {"minX": 0.1, "minY": 0.25, "maxX": 0.5, "maxY": 0.5}, "class_id": 1, "scores": {"p": 0.5}}
    mask = {"mask_data": np.eye(12, 10), "class_labels": {1: "line"}}
    good = {
        "red": wandb.Image(pixels),
        "grid": [wandb.Image(pixels, caption="a"), wandb.Image(RAMP), wandb.Image(frames[0])],
        "masks": wandb.Image(pixels, masks={"predictions": mask, "ground_truth": mask}),
        "boxes": wandb.Image(pixels, boxes={"predictions": {"box_data": [box], "class_labels": {1: "cat"}}}),
        "clip": wandb.Video(np.zeros((3, 3, 8, 8)), fps=2, format="gif", caption="dark"),
        "file": wandb.Video("clip.gif"),
        "tone": wandb.Audio(np.zeros(800), sample_rate=8000),
        "sound": wandb.Audio("sound.wav"),
        "density": wandb.Histogram(np_histogram=np.histogram([1, 2, 2], 2, density=True)),
        "page": wandb.Html("<b>bold</b>"),
        "table": wandb.Table(["picture", "mixed"], [[wandb.Image(pixels), 1], [None, "two"]]),
        "ragged": [[1, 2], [3]],
    }
    pixels[:] = 0
    loop = {}
    loop["again"] = loop
    bad = {"object": object(), "missing": wandb.Image("none.png"), "flat": wandb.Image(np.zeros(5)), "loop": loop}
    with wandb.init(project="p") as run, pytest.warns(UserWarning) as warned:
        wandb.log(good | bad | {"pair": [1, 2], "none": None})
        wandb.log({"late": 1}, step=0)
        wandb.log({"half": 1}, step=1.5)
        wandb.alert("hot", "it is 90°", level=wandb.AlertLevel.WARN)
        wandb.alert("hot", "it is 91°")
        wandb.save("*.gif")
        artifact = wandb.Artifact("weights", type="model")
        artifact.add_file("sound.wav")
        wandb.log_artifact(artifact, aliases=["best"]).wait()
        wandb.use_artifact(wandb.Artifact("photos", type="dataset"))
    messages = [str(warning.message) for warning in warned]
    assert [sum(f"{key!r} was not logged" in it for it in messages) for key in bad] == [1] * len(bad)
    assert [sum(words in it for it in messages) for words in ("only grow", "whole number", "uploaded")] == [1, 1, 1]
    history = rankcast.read(run.dir)
    assert sorted(history.keys()) == sorted([*good, "pair_0", "pair_1", "artifacts"])
    assert (history.counts["rejected"], history.counts["failed"]) == (len(bad) + 2, 0)
    assert Image.open(history.media("red")[0].path).convert("RGB").getcolors() == [(120, (255, 0, 0))]
    assert Image.open(history.media("file")[0].path).n_frames == 3
    assert history.texts("page")[0].text == "<b>bold</b>"
    assert list(history.histograms("density")[0].counts) == [333333, 666667]
    (picture, one), rest = history.tables("table")[0].rows
    assert (Image.open(picture).convert("RGB").getpixel((5, 5)), one, rest) == ((255, 0, 0), 1, [None, "two"])
    assert [(alert.level, alert.message) for alert in history.alerts] == [("warning", "hot: it is 90°")]
    named = history.texts("artifacts")[0].text
    assert str(tmp_path / "clip.gif") in named and f"weights (model) as best: {tmp_path / 'sound.wav'}" in named
    assert "photos (dataset)" in named


def test_a_tables_images_keep_their_boxes_and_a_list_of_them_is_one_picture(wandb):
    black, white = np.zeros((40, 40, 3)), np.ones((40, 40, 3))
    box = {"position": {"minX": 0.25, "minY": 0.5, "maxX": 0.75, "maxY": 0.9}, "class_id": 1}
    classes = wandb.Classes([{"id": 1, "name": "cat"}])
    boxed = wandb.Image(black, boxes={"predictions": {"box_data": [box]}}, classes=classes)
    masked = wandb.Image(white, masks={"predictions": {"mask_data": np.eye(40)}})
    cells = [boxed, [wandb.Image(white)] * 2, masked, [boxed, 1]]
    with wandb.init() as run, pytest.warns(UserWarning) as warned:
        wandb.log({"table": wandb.Table(list("abcd"), [cells])})
    assert [sum(words in str(it.message) for it in warned) for words in ("their masks", "only images")] == [1, 1]
    ((*paths, mixed),) = rankcast.read(run.dir).tables("table")[0].rows
    with_box, pair, plain = (np.array(Image.open(path).convert("RGB")) for path in paths)
    assert with_box[30, 9:12].any() and not with_box[30, :8].any()
    assert ((pair == 255).sum(), plain.shape, plain.min(), mixed) == (2 * white.size, white.shape, 255, "list")


def test_a_histogram_takes_close_values_and_says_what_it_leaves_out(wandb):
    values = {"close": np.float32([1, 1.0000001]), "some": [1, 2, np.nan], "none": [np.inf]}
    with wandb.init() as run, pytest.warns(UserWarning) as warned:
        wandb.log({key: wandb.Histogram(it) for key, it in values.items()})
    history = rankcast.read(run.dir)
    assert [[sum(it.counts) for it in history.histograms(key)] for key in values] == [[2], [2], []]
    for words in ("'some' leaves out 1 values", "'none' was not logged: its values are all NaN"):
        assert any(words in str(it.message) for it in warned)


def test_an_automatic_resume_takes_up_a_failed_run_and_never_a_live_one(wandb):
    first, second = (wandb.init(project="p", resume=True, reinit="create_new") for _ in range(2))
    assert first.dir != second.dir and not second.resumed
    second.log({"x": 1})
    second.finish(exit_code=1)
    third = wandb.init(project="p", resume=True, reinit="create_new")
    assert (third.dir, third.id, third.step) == (second.dir, second.id, 1)


def test_like_jobs_on_two_hosts_that_share_a_disk_do_not_mix(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    found = []
    for host, rank in (("a", 0), ("b", 1), ("b", 0), ("a", 1)):
        monkeypatch.setattr("platform.node", lambda host=host: host)
        found.append(choose(tmp_path, {"name": "x", "resume": None}, rank, 2, may_be_elsewhere=False).folder.name)
    assert found == ["x", "x-2", "x-2", "x"]


def test_each_init_is_a_new_run_unless_it_resumes(wandb, tmp_path):
    (tmp_path / "runs/p/x").mkdir(parents=True)
    (tmp_path / "runs/p/x/mine.txt").touch()
    first = wandb.init(project="p", name="x", config={"lr": 1}, tags=["a"], group="g", notes="n", entity="me")
    for loss in (3, 2, 1):
        wandb.log({"loss": loss})
    wandb.summary["best"] = 1
    wandb.config.update(not_json := {"clip": float("inf"), "labels": {0: "cat"}})
    first.tags += ("b",)
    second = wandb.init(project="p", name="x", reinit=True)
    wandb.finish(exit_code=3, quiet=True)
    assert [Path(run.dir).name for run in (first, second)] == ["x-2", "x-3"] and first.id != second.id
    assert os.listdir("runs/p/x") == ["mine.txt"]
    assert (first.path, rankcast.read(second.dir).outcome) == (f"me/p/{first.id}", "failed")
    for run_id, resume in ((first.id, "never"), ("unknown", "must")):
        with pytest.raises(wandb.UsageError, match=run_id):
            wandb.init(project="p", id=run_id, resume=resume)

    with wandb.init(project="p", id=first.id, resume="must") as again:
        assert (again.dir, again.resumed, again.step, again.name) == (first.dir, True, 3, "x")
        assert (wandb.config.lr, wandb.summary["best"], wandb.summary["loss"]) == (1, 1, 1)
        wandb.config.update(not_json)
        assert wandb.config.as_dict() == {"lr": 1} | not_json
        with pytest.raises(wandb.Error, match="'lr' would change"):
            wandb.config.lr = 2
        wandb.log({"loss": 0})
    assert curve(first, "loss") == [(0, 3), (1, 2), (2, 1), (3, 0)]
    with wandb.init(project="p", resume_from=f"{first.id}?_step=1"):
        wandb.log({"loss": 9})
    assert curve(first, "loss") == [(0, 3), (1, 2), (2, 9)]
    history = rankcast.read(first.dir)
    assert (history.name, history.tags, history.group, history.notes) == ("x", ["a", "b"], "g", "n")


def test_variables_and_settings_count_and_no_name_leaves_the_folder(wandb, tmp_path, monkeypatch):
    for name, value in {"PROJECT": "..", "NAME": "../../up", "TAGS": "a,b", "RUN_GROUP": "g", "DIR": "out"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    with pytest.warns(UserWarning, match="does not know colour"):
        run = wandb.init(group=None, settings=wandb.Settings(run_group="h", start_method="fork"), colour=1, force=True)
    assert (run.name, run.tags, run.group) == ("../../up", ("a", "b"), "h")
    assert Path(run.dir).resolve().parent.parent == tmp_path / "out/runs"
    wandb.log({"x": 1})
    copy = pickle.loads(pickle.dumps(run))
    copy.log({"x": 2})
    run.finish()
    assert curve(run, "x") == [(0, 1), (1, 2)]
    with pytest.raises(wandb.UsageError, match="has finished"):
        run.log({"x": 3})


def test_a_disabled_run_writes_nothing(wandb):
    with pytest.raises(wandb.Error, match=r"call wandb\.init\(\) before wandb\.log"):
        wandb.log({"x": 1})
    with pytest.raises(wandb.Error, match=r"before wandb\.config"):
        wandb.config.lr = 1
    run = wandb.init(mode="disabled", config={"lr": 1}, name="x")
    wandb.log({"x": 1, "picture": wandb.Image(RAMP)})
    wandb.save("*")
    wandb.summary["best"] = 2
    assert (run.disabled, wandb.config.lr, wandb.summary.best) == (True, 1, 2)
    wandb.finish()
    assert not os.listdir()


def test_what_is_missing_says_what_to_do(wandb):
    from rankcast.wandb.sdk.wandb_run import Run

    from rankcast.wandb import sweep

    run = wandb.init(mode="disabled")
    assert isinstance(run, Run) and len(wandb.util.generate_id()) == 8
    for call, cure in (
        (sweep, "rankcast compare"),
        (wandb.plot.confusion_matrix, "matplotlib"),
        (wandb.Object3D.from_file, "wandb.Image"),
        (run.use_artifact, r"wandb\.Api"),
    ):
        with pytest.raises(wandb.errors.UnsupportedError, match=cure):
            call({})
    with pytest.raises(AttributeError, match="real wandb"):
        _ = wandb.launch
    with pytest.raises(ImportError, match=r"no wandb\.integration\.keras; .*real wandb"):
        import rankcast.wandb.integration.keras  # noqa: F401


def test_monitor_gym_logs_each_film_once_of_gymnasium_and_of_gym_beside_it(wandb, monkeypatch):
    av = pytest.importorskip("av")

    class RecordVideo:
        video_folder, _video_name = ".", "episode-0"

        def stop_recording(self):
            with av.open(f"{self._video_name}.mp4", "w") as film:
                track = film.add_stream("mpeg4", rate=10, width=32, height=32)
                for shade in (0, 100, 200):
                    film.mux(track.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), shade, np.uint8))))
                film.mux(track.encode())

    for name in ("gymnasium", "gymnasium.wrappers"):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        module.__spec__, module.RecordVideo = os.__spec__, RecordVideo

    class VideoRecorder:
        path, enabled = "old.gif", True

        def close(self):
            Image.new("RGB", (8, 8), "red").save(self.path)

    for name in ("gym", "gym.wrappers.monitoring.video_recorder"):
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(VideoRecorder=VideoRecorder))
    with wandb.init(monitor_gym=True) as run:
        recorder = RecordVideo()
        recorder.stop_recording()
        recorder.stop_recording()
        VideoRecorder().close()
    video, old = rankcast.read(run.dir).media("videos")
    assert Image.open(old.path).convert("RGB").getpixel((4, 4)) == (255, 0, 0)
    with av.open(video.path) as film:
        assert len(list(film.decode(video=0))) == 3


def test_stable_baselines_callback_and_recorder(wandb, tmp_path, monkeypatch):
    class BaseCallback:
        def __init__(self, verbose):
            self.n_calls = 0

    class VecVideoRecorder:
        video_path = "film.gif"

        def _stop_recording(self):
            Image.new("RGB", (8, 8), "red").save(self.video_path)

    class PPO:
        def __init__(self):
            self.gamma, self.seed, self.policy = 0.5, 2, None

        def save(self, path):
            saved.append((callback.n_calls, path))

    for name, kind in (("callbacks", BaseCallback), ("vec_env", VecVideoRecorder)):
        monkeypatch.setitem(
            sys.modules, f"stable_baselines3.common.{name}", types.SimpleNamespace(**{kind.__name__: kind})
        )
    from rankcast.wandb.integration.sb3 import WandbCallback

    saved = []
    with pytest.warns(UserWarning), wandb.init(config={"seed": 1}, monitor_gym=True) as run:
        callback = WandbCallback(model_save_path="models", model_save_freq=2)
        callback.model = PPO()
        callback._init_callback()
        for callback.n_calls in (1, 2, 3):
            assert callback._on_step()
        callback._on_training_end()
        VecVideoRecorder()._stop_recording()
    history = rankcast.read(run.dir)
    assert history.config == {"algo": "PPO", "gamma": 0.5, "seed": 1, "policy": "None"}
    assert saved == [(2, "models/model.zip"), (3, "models/model.zip")]
    assert Image.open(history.media("videos")[0].path).convert("RGB").getpixel((4, 4)) == (255, 0, 0)


def test_with_a_shared_daemon_the_run_is_under_its_root_and_still_resumes(wandb, tmp_path, monkeypatch):
    with jobs.daemon(tmp_path / "root") as daemon:
        monkeypatch.setenv("RANKCAST_ADDRESS", daemon.address)
        with wandb.init(project="p", name="x") as first:
            wandb.log({"loss": 2})
        with wandb.init(project="p", id=first.id, resume="must"):
            wandb.log({"loss": 1})
    (history,) = rankcast.read_runs(tmp_path / "root/runs/p")
    assert (history.name, history.curve("loss").steps.tolist()) == ("x", [0, 1])
