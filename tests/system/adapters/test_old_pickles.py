"""What the released commit pickled, as into a checkpoint, still loads and logs."""

import importlib.util

import pytest

import rankcast
from tests.support.jobs import run_script

SAVE = """
import pickle, rankcast
assert rankcast.Run.__module__ == "rankcast._run"
{}
with open("saved", "wb") as file:
    pickle.dump(saved, file)
"""
LOAD = """
import pickle
with open("saved", "rb") as file:
    saved = pickle.load(file)
import rankcast
assert rankcast.Run.__module__ != "rankcast._run"
{}
"""


@pytest.fixture
def carry(tmp_path, request):
    def carry(old, new):
        run_script(tmp_path, SAVE.format(old), env=request.getfixturevalue("released"))
        run_script(tmp_path, LOAD.format(new), env={"RANKCAST_STRICT": "1"})

    return carry


def values(folder, key):
    return [point.value for point in rankcast.read(folder).scalars(key)]


def test_a_run_and_what_it_gives(carry, tmp_path):
    old = """
run, schedule = rankcast.init("run", sinks=["files"]), rankcast.Schedule(5)
run.scalar("x", 1.0, 0), run.text("t", "hi", 0), run.histogram("h", [1.0], 0), run.images("i", [[0.0]], 0)
stats, _ = run.flush(), schedule.due(5)
history = rankcast.read("run")
saved = history.scalars("x")[0], history, stats, schedule, run, rankcast.init("off", enabled=False)
"""
    new = """
point, history, stats, schedule, run, disabled = saved
assert [point] == history.scalars("x") == rankcast.read("run").scalars("x")
assert history.keys() == ["h", "i", "t", "x"] and history.texts("t")[0].text == "hi"
assert (stats.accepted, schedule.due(5), schedule.due(10)) == (4, False, True)
assert isinstance(run, rankcast.Run) and run.scalar("x", 2.0, 1) and not disabled.scalar("x", 3.0, 2)
assert pickle.loads(pickle.dumps(run)) is run
assert run.close().pending == 0
"""
    carry(old, new)
    assert values(tmp_path / "run", "x") == [1, 2]


def test_the_adapters(carry, tmp_path):
    old = """
from rankcast import accelerate, lightning, tensorboard, transformers
logger, images = lightning.RankcastLogger("lit", config={"lr": 0.1}, resume_step=0), lightning.ImageLogger()
images.setup(type("Trainer", (), {"loggers": [logger]}), None, "test")
writer = tensorboard.SummaryWriter("writer")
writer.add_scalar("x", 1.0)
writer.flush()
saved = logger, images, writer, transformers.RankcastCallback("hf"), accelerate.RankcastTracker("tracker")
"""
    new = """
logger, images, writer, callback, tracker = saved
logger.log_metrics({"x": 2.0})
images.teardown(None, None, "test")
writer.add_scalar("x", 2.0, walltime=0)
callback.run.scalar("x", 2.0, 0)
tracker.log({"x": 2.0})
for run in logger.experiment, writer.run, callback.run, tracker.tracker:
    assert isinstance(run, rankcast.Run) and run.close().pending == 0
"""
    for name in "accelerate", "lightning", "transformers":
        if not importlib.util.find_spec(name):
            pytest.skip(f"needs {name}")
    carry(old, new)
    assert [values(tmp_path / name, "x") for name in ("lit", "writer", "hf", "tracker")] == [[2], [1, 2], [2], [2]]
    assert rankcast.read(tmp_path / "lit").config == {"lr": 0.1}


@pytest.mark.skipif(not importlib.util.find_spec("composer"), reason="needs composer")
def test_composer(carry, tmp_path):
    old = "from rankcast import composer\nsaved = composer.RankcastLogger('run'), composer.ImageVisualizer()"
    carry(old, "saved[0].log_metrics({'x': 2.0})\nsaved[0].run.close()")
    assert values(tmp_path / "run", "x") == [2]
