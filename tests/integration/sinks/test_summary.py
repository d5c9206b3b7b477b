"""`define_metric`, `update_summary` and a run's description, from the call to `read` and every sink."""

import json
import math

import pytest

import rankcast
from rankcast_core.runfolder.about import About
from tests.support import wandb_log
from tests.support.tensorboard import Reader

NOTES = "a*b*|<b> ```"


def test_the_best_value_is_that_of_the_folded_curve_and_a_resume_corrects_it(run_dir, wandb_server):
    def launch(losses, first, **options):
        ranks = [rankcast.init(run_dir, sinks=["wandb"], rank=rank, world_size=2, **options) for rank in (0, 1)]
        for run, own in zip(ranks, losses, strict=True):
            assert run.define_metric("val/*", summary="min") and run.update_summary({"rank": run.rank})
            for step, loss in enumerate(own, first):
                run.scalar("val/loss", loss, step)
        for run in ranks:
            run.close(150)
        return rankcast.read(run_dir).summary

    assert launch([[0, 9, 2, 7], [8, 1, 2, 9]], 0) == {"val/loss": 2, "rank": 0}
    assert wandb_server.run.summary["val/loss"] == {"min": 2}
    assert launch([[6, 5], [6, 7]], 2, resume_step=2) == {"val/loss": 4, "rank": 0}
    assert list(wandb_server.runs.values())[-1].summary["val/loss"] == {"min": 4}


def test_it_reaches_every_sink(run_dir, capfd):
    sinks = {"tensorboard": {}, "console": {}, "wandb": {"mode": "offline", "group": "the sink's"}}
    with rankcast.init(run_dir, sinks=sinks, name="first", group="g", tags=("a", "b"), notes=NOTES) as run:
        run.define_metric("val/*", x="epoch")
        for step, value in enumerate([1, math.nan, 3, 2]):
            run.scalars({"epoch": step * 10, "val/top": value, "val/last": value, "mean": step}, step)
        run.update_summary({"test": 0.5, "seed": 2**70, "bad": math.inf, "model": "b<i>", "epoch": -1})
        run.define_metric("val/top", summary="max")
        run.define_metric("mean", summary="mean")
        run.flush(150)
        history = rankcast.read(run_dir)
    final = {"test": 0.5, "seed": 2**70, "bad": math.inf, "model": "b<i>", "epoch": -1}
    assert history.summary == {"val/top": 3, "val/last": 2, "mean": 1.5} | final
    assert (history.name, history.group, history.tags, history.notes) == ("first", "g", ["a", "b"], NOTES)
    assert history.keys() == ["epoch", "mean", "val/last", "val/top"] and history.dir == run_dir
    assert json.loads((run_dir / "run.json").read_text())["about"]["name"] == "first"
    assert 'summary model: "b<i>"' in capfd.readouterr().out
    text = Reader(run_dir).texts("rankcast_summary")[-1][1]
    assert text.startswith("````\nname: first") and f"notes: {NOTES}" in text and "summary test: 0.5" in text

    log = wandb_log.log(run_dir)
    assert (log.run.display_name, log.run.run_group, log.run.tags) == ("first", "the sink's", ["a", "b"])
    rules = {it.metric.name: it.metric for it in log.records if it.HasField("metric")}
    assert rules["val/top"].step_metric == rules["val/last"].step_metric == "epoch" and rules["val/top"].summary.max
    assert rules["mean"].step_metric == "global_step"
    assert ("test", "0.5") in [(item.key, item.value_json) for it in log.records for item in it.summary.update]


def test_a_keys_own_rule_wins_and_then_the_longest_pattern():
    rules = {"val/*": {"x": "epoch"}, "*": {"x": "tokens", "summary": "mean"}, "a[0]*": {"summary": "max"}}
    about = About({"metrics": rules | {"val/loss": {"summary": "min"}}})
    assert [about.x_of(key) for key in ("val/loss", "loss", "tokens")] == ["epoch", "tokens", None]
    assert [about.summary_of(key) for key in ("val/loss", "a[0]b", "a0b")] == ["min", "max", "mean"]


def test_mistakes_name_their_cause(run_dir):
    with pytest.raises(ValueError, match="a tag is 3; give a string"):
        rankcast.init(run_dir, tags=[3])
    with rankcast.init(run_dir, sinks=["files"], strict=True) as run:
        with pytest.raises(rankcast.InvalidRecord, match=r"'loss'.*'best'; use one of last, min"):
            run.define_metric("loss", summary="best")
        with pytest.raises(rankcast.InvalidRecord, match=r"'summary'.*pass a mapping"):
            run.update_summary(0.5)
    history = rankcast.read(run_dir)
    assert (history.name, history.summary, history.tags, history.counts["rejected"]) == ("run", {}, [], 2)


def test_a_nested_final_figure_that_is_not_finite_stays_a_number():
    about = About({"summary": {"test": {"loss": "Infinity", "by_class": [1, "-Infinity"], "name": "a"}}})
    assert about.summary == {"test": {"loss": math.inf, "by_class": [1, -math.inf], "name": "a"}}
