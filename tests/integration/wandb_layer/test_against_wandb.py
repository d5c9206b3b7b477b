"""One script runs against the real wandb, offline, and against ours."""

import json
import math

import numpy as np
from PIL import Image

import rankcast
from tests.support import wandb_log

SCRIPT = """
import argparse, dataclasses, enum, json, pathlib, random
import numpy as np
import wandb

class Kind(enum.Enum):
    SMALL = 1

@dataclasses.dataclass
class Optimiser:
    betas: tuple = (0.9, 0.99)

def steps():
    wandb.log({"a": 1})
    wandb.log({})
    wandb.log({"a": 2, "b": 1}, commit=False)
    wandb.log({"a": 3})
    wandb.log({"a": 4}, step=9)
    wandb.log({"a": 5}, step=9)
    wandb.log({"a": 6, "c": 1})
    wandb.log({"a": 7}, step=9)
    wandb.log({"a": 8}, step=np.int64(12), commit=True)
    wandb.log({"a": 9}, step=12)
    wandb.log({"a": 10, "_step": 100}, step=20, commit=False)
    wandb.log({"b": 2}, step=21, commit=True)

def by_chance():
    dice = random.Random(0)
    for _ in range(300):
        step = dice.choice([None, None, wandb.run.step + dice.randint(-1, 2)])
        wandb.log({key: dice.random() for key in dice.sample("abcde", 2)}, step, dice.choice([None, None, False, True]))
    wandb.log({})

def values():
    wandb.log({"n": {"x": 1, "y": {"z": 2.5}}, "flag": True, "half": np.float32(0.5), "one": np.array([3])})
    wandb.log({"nan": float("nan"), "inf": float("inf"), "n": {"x": 0}})
    pixels = np.arange(6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3)
    table = wandb.Table(columns=["text", "score"], data=[["a*b*|<b>", 1]])
    wandb.log({"word": "first", "spread": wandb.Histogram([1, 2, 3], num_bins=2)}, commit=False)
    table.add_data("second", 2)
    wandb.log({"word": "second", "picture": wandb.Image(pixels), "table": table})
    wandb.log({"spread": wandb.Histogram(np_histogram=([1, 0, 2], [0, 1, 2, 4])), "wide": np.arange(40.0)})

def metrics():
    epoch = wandb.define_metric("epoch")
    wandb.define_metric("val/*", step_metric=epoch)
    wandb.define_metric("val/loss", step_metric="epoch", summary="min")
    wandb.define_metric("apart", step_metric="epoch", step_sync=False, summary="mean")
    wandb.define_metric("best", summary="max")
    wandb.define_metric("other", step_metric="undefined")
    wandb.log({"val/loss": 4, "other": 1})
    for number, loss in enumerate([3, 1, 2]):
        wandb.log({"epoch": number, "best": -loss})
        wandb.log({"val/loss": loss}, commit=False)
        wandb.log({"val/accuracy": 1 / loss})
        wandb.log({"apart": loss})
    wandb.log({"val/word": "text"})
    wandb.log({"kept": 1, "overtaken": 1})
    wandb.summary["kept"] = wandb.summary["overtaken"] = 50
    wandb.run.summary.update({"note": "done", "sizes": [1, 2]})
    wandb.log({"overtaken": 2})
    wandb.log({"overtaken": 3})

def config():
    wandb.config.update(argparse.Namespace(depth=3, path=pathlib.PurePosixPath("/data")))
    wandb.config.seed = 1
    wandb.config["model"] = {"kind": Kind.SMALL, "act": json.dumps, "optimiser": Optimiser()}
    wandb.config.setdefaults({"seed": 2, "--extra": np.float32(0.5)})
    wandb.config.update({"lr": 0.2}, allow_val_change=True)
    try:
        wandb.config.update({"lr": 0.3})
    except wandb.Error:
        wandb.config.was_refused = wandb.config.lr

def plain(value):
    return {key: plain(item) for key, item in value.items()} if hasattr(value, "items") else value

for case in (steps, by_chance, values, metrics, config):
    run = wandb.init(project="p", name=case.__name__, config={"lr": 0.1, "shape": (2, 3)})
    assert wandb.init(name="another") is run is wandb.run
    case()
    print(json.dumps({"step": run.step, "config": dict(run.config.items()), "summary": plain(run.summary)}))
    run.finish()
    assert wandb.run is None
"""
CASES = ("steps", "by_chance", "values", "metrics", "config")
MEDIA = ("picture", "table", "spread", "wide")


def flat(row, prefix=""):
    """Nested keys, as W&B shows them."""
    found = {}
    for key, value in row.items():
        is_nested = isinstance(value, dict) and "_type" not in value
        found |= flat(value, f"{prefix}{key}.") if is_nested else {} if key.startswith("_") else {prefix + key: value}
    return found


def figures(summary):
    return {key: "NaN" if value != value else value for key, value in flat(summary).items() if key not in MEDIA}


def test_the_same_script_gives_the_same_keys_steps_values_config_and_summary(unedited, tmp_path):
    env = {"WANDB_MODE": "offline", "RANKCAST_SINKS": "files", "WANDB_CONSOLE": "off", "WANDB_X_DISABLE_STATS": "true"}
    real, ours = (unedited(SCRIPT, env=env, **how).stdout.splitlines() for how in ({"before": ()}, {}))
    logs = {log.run.display_name: log for log in wandb_log.logs(tmp_path)}
    for name, theirs, own in zip(CASES, map(json.loads, real), map(json.loads, ours), strict=True):
        log, history = logs[name], rankcast.read(tmp_path / "runs/p" / name)
        series = {}
        for row in log.rows:
            for key, value in flat(row).items():
                series.setdefault(key, []).append((row["_step"], value))
        assert sorted(history.keys()) == sorted(series), name
        for key, points in series.items():
            assert_same_points(history, key, points, log.folder / "files")
        assert history.config == log.config == own["config"] == theirs["config"]
        assert own["step"] == theirs["step"]
        expected = figures(theirs["summary"])
        assert figures(own["summary"]) == expected
        chosen = {
            key.removesuffix(".min").removesuffix(".max").removesuffix(".mean"): it for key, it in expected.items()
        }
        assert figures(history.summary) == chosen
        assert history.outcome == "finished"
    assert len(logs["by_chance"].rows) > 100


def assert_same_points(history, key, points, files):
    steps, values = map(list, zip(*points, strict=True))
    kind = values[0]["_type"] if isinstance(values[0], dict) else type(values[0]).__name__
    if kind == "histogram":
        found = [(it.step, list(it.counts), list(it.edges)) for it in history.histograms(key)]
        assert found == [(step, it["values"], it["bins"]) for step, it in points]
    elif kind == "image-file":
        (picture,) = history.media(key)
        assert [picture.step] == steps
        assert np.array_equal(*(Image.open(path).convert("RGB") for path in (picture.path, files / values[0]["path"])))
    elif kind == "table-file":
        (table,), content = history.tables(key), json.loads((files / values[0]["path"]).read_text())
        assert ([table.step], table.columns, table.rows) == (steps, content["columns"], content["data"])
    elif kind == "str":
        assert [(it.step, it.text) for it in history.texts(key)] == points
    else:
        curve = history.curve(key)
        assert curve.steps.tolist() == steps, key
        assert all(a == b or (math.isnan(a) and math.isnan(b)) for a, b in zip(curve.values, values, strict=True)), key
