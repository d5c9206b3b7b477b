import json
from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("transformers")

from accelerate import Accelerator
from transformers import Trainer

import rankcast
from rankcast.accelerate import RankcastTracker
from rankcast.transformers import RankcastCallback
from tests.support.jobs import torchrun
from tests.support.tensorboard import Reader
from tests.system.adapters import hugging
from tests.system.adapters.reading import curve, have_same_weights, launches, pixels, steps

pytestmark = pytest.mark.filterwarnings("ignore", "default:rankcast")


def trainer(folder, *callbacks, **options):
    arguments = hugging.arguments(folder, **options)
    return Trainer(
        hugging.model(), arguments, train_dataset=hugging.DATA, eval_dataset=hugging.DATA, callbacks=list(callbacks)
    )


def logged(history, key):
    return [(row["step"], row[key]) for row in history if key in row]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Four steps; then the last two again from a checkpoint, an evaluation and a prediction."""
    root = tmp_path_factory.mktemp("train")
    folder = root / "rankcast"
    options = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2}
    plain = trainer(root / "plain", **options)
    plain.train()
    first = trainer(root, RankcastCallback(), **options)
    first.train()
    after_train = curve(folder, "train/loss")
    callback = RankcastCallback()
    second = trainer(root, callback, max_steps=5, **options)
    second.train(resume_from_checkpoint=str(root / "checkpoint-2"))
    second.log({"sample": "a red bus"})
    predicted = second.predict(hugging.DATA).metrics
    callback.run.close()
    history = rankcast.read(folder)
    return SimpleNamespace(**locals())


def test_the_trainers_metrics_are_there_when_train_returns(trained):
    assert len(trained.after_train) == 4
    assert trained.after_train == logged(trained.first.state.log_history, "loss")
    assert have_same_weights(trained.first.model, trained.plain.model)


def test_a_resume_gives_one_curve_with_the_checkpoints_evaluation(trained):
    history = trained.second.state.log_history
    assert curve(trained.folder, "train/loss") == logged(history, "loss")
    assert curve(trained.folder, "eval/loss") == logged(history, "eval_loss")
    assert steps(trained.history.scalars("eval/loss"))[:2] == [2, 4]
    assert dict(Reader(trained.folder).scalars("train/loss")) == pytest.approx(dict(logged(history, "loss")))
    assert [launch["resume_step"] for launch in launches(trained.folder)] == [None, 3]


def test_predictions_text_and_configs_are_logged(trained):
    assert curve(trained.folder, "test/loss") == [(5, trained.predicted["test_loss"])]
    assert Reader(trained.folder).texts("train/sample") == [(5, "a red bus")]
    assert (trained.history.config["max_steps"], trained.history.config["model_config"]["hidden_size"]) == (5, 8)


def test_the_best_models_evaluation_is_a_point_of_its_own(tmp_path):
    options = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2}
    best = {"load_best_model_at_end": True, "metric_for_best_model": "score", "greater_is_better": False}
    callback, scores = RankcastCallback(sinks=["files"]), iter([0, 9, 0])
    fitting = trainer(tmp_path, callback, **options, **best)
    fitting.compute_metrics = lambda _: {"score": next(scores)}
    fitting.train()
    fitting.evaluate()
    with pytest.warns(UserWarning, match="was not logged"):
        callback.on_log(fitting.args, fitting.state, None, logs=["no mapping"])
    callback.run.close()
    assert curve(tmp_path / "rankcast", "eval/score") == [(2, 0), (4, 9), (4, 0)]
    assert curve(tmp_path / "rankcast", "eval/loss") == logged(fitting.state.log_history, "eval_loss")


def test_accelerate_keeps_each_report_unless_told_to_fold_and_never_raises(tmp_path):
    tracker = RankcastTracker(tmp_path, sinks=["files"])
    for value in 9, 0:
        tracker.log({"loss": value, "parts": {"a": value}}, step=1)
        tracker.log({"mean": value}, step=1, reduce="mean")
    for call in tracker.log, tracker.log_images:
        with pytest.warns(UserWarning, match="was not logged"):
            call(None, 2)
            call({"a": 1}, 2, unknown=1)
    tracker.log_table("table", ["q", "a"], [["x|y", 1]], step=1)
    tracker.log_table("table", data=[["in", "out", "wanted"]])
    tracker.finish()
    assert [(it.step, it.columns, it.rows) for it in rankcast.read(tmp_path).tables("table")] == [
        (1, ["q", "a"], [["x|y", 1]]),
        (2, ["Input", "Output", "Expected"], [["in", "out", "wanted"]]),
    ]
    assert tracker.tracker.stats().rejected == 4
    assert curve(tmp_path, "loss") == curve(tmp_path, "parts/a") == [(1, 9), (1, 0)]
    assert curve(tmp_path, "mean") == [(1, 4.5)]


def test_each_trial_of_a_search_gets_a_folder(tmp_path):
    callback = RankcastCallback(tmp_path / "search", sinks=["files"])
    searching = trainer(tmp_path, callback, max_steps=1)
    for _ in range(2):
        searching.train(trial={})
    callback.run.close()
    assert [len(curve(tmp_path / "search" / f"trial-{number}", "train/loss")) for number in range(2)] == [1, 1]


def test_accelerate_logs_numbers_text_and_images_and_leaves_the_weights(tmp_path):
    def train(log_with):
        accelerator = Accelerator(cpu=True, log_with=log_with)
        accelerator.init_trackers("demo", config={"lr": 0.1})
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 1)
        model, optimiser = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
        losses = []
        for step in range(3):
            loss = model(torch.rand(4, 2)).square().mean()
            accelerator.backward(loss)
            optimiser.step()
            losses.append(loss.item())
            accelerator.log({"loss": loss, "parts": {"a": 1}, "note": "fine"}, step=step)
            accelerator.log({"unstepped": step * 2})
        if log_with:
            grey = torch.full((2, 3, 4, 3), 0.5)
            accelerator.get_tracker("rankcast").log_images({"grey": grey}, step=2, dataformats="NHWC", padding=0)
            assert isinstance(accelerator.get_tracker("rankcast", unwrap=True), rankcast.Run)
        accelerator.end_training()
        return model, losses

    model, losses = train(RankcastTracker(tmp_path))
    assert have_same_weights(model, train(None)[0])
    reader = Reader(tmp_path)
    assert reader.scalars("loss") == list(enumerate(losses))
    assert reader.scalars("unstepped") == [(0, 0), (1, 2), (2, 4)]
    assert (reader.scalars("parts/a")[0], reader.texts("note")[0], reader.hparams()) == (
        (0, 1),
        (0, "fine"),
        {"lr": 0.1},
    )
    ((step, png),) = reader.images("grey")
    assert (step, pixels(png).shape, pixels(png).min()) == (2, (3, 8, 3), 128)


def test_two_ranks_give_one_run_each(tmp_path):
    source = """
        import json
        from accelerate import Accelerator
        from transformers import Trainer
        from rankcast.accelerate import RankcastTracker
        from rankcast.transformers import RankcastCallback
        from tests.system.adapters import hugging

        arguments = hugging.arguments("out", ddp_backend="gloo")
        callbacks = [RankcastCallback("trainer")]
        trainer = Trainer(hugging.model(), arguments, train_dataset=hugging.DATA, callbacks=callbacks)
        trainer.train()
        if trainer.is_world_process_zero():
            with open("history.json", "w") as file:
                json.dump(trainer.state.log_history, file)

        tracker = RankcastTracker("accelerate")
        accelerator = Accelerator(cpu=True, log_with=tracker)
        accelerator.init_trackers("demo")
        accelerator.log({"main": accelerator.process_index}, step=0)
        tracker.tracker.scalar("mean", accelerator.process_index, 0)
        accelerator.end_training()
    """
    assert "rankcast:" not in torchrun(tmp_path, source, 2).stderr
    expected = logged(json.loads((tmp_path / "history.json").read_text()), "loss")
    assert len(expected) == 4
    assert curve(tmp_path / "trainer", "train/loss") == expected
    assert (curve(tmp_path / "accelerate", "main"), curve(tmp_path / "accelerate", "mean")) == ([(0, 0)], [(0, 0.5)])
    for name in "trainer", "accelerate":
        assert [launch["ranks"] for launch in launches(tmp_path / name)] == [[0, 1]]
