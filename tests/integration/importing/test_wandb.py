import json
import math
import sys
from pathlib import Path

import pytest
from PIL import Image

from rankcast import read
from rankcast_daemon.cli import main
from tests.integration.importing.logs import curve, fingerprint, items, load, picture, row, runs_in, wandb_log
from tests.support import jobs
from tests.support.wandb_log import Log

SCRIPT = """
import av, numpy as np, wandb
with av.open("clip.mp4", "w") as clip:
    stream = clip.add_stream("mpeg4", rate=5, width=16, height=16)
    for grey in (0, 99, 200):
        clip.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((16, 16, 3), grey, np.uint8))))
    clip.mux(stream.encode())
image = lambda grey, **more: wandb.Image(np.full((4, 6, 3), grey, np.uint8), **more)
run = wandb.init(mode="offline", dir=".", name="tidy", group="g", tags=["a"], notes="n", config={"opt": {"lr": 0.5}})
run.config.update({"late": [1, 2]})
run.define_metric("val/*", step_metric="epoch", summary="max")
run.summary["loss"] = -1
for step in range(300):
    run.log({"loss": 1 / (step + 1), "epoch": step // 100, "val/acc": step % 7, "n": {"a": step}}, step=2 * step)
run.log({"gap": float("nan"), "input": image(9, caption="nine"), "pair": [image(1), image(2)], "said": "hello"})
run.log({"weights": wandb.Histogram([1, 2, 3, 3], num_bins=2), "page": wandb.Html("<b>x</b>")})
run.log({"rows": wandb.Table(columns=["a", "b", "c"], data=[[1.5, "x", image(3)], [float("inf"), None, image(4)]])})
run.log({"clip": wandb.Video("clip.mp4", format="mp4")})
run.summary.update({"best": {"epoch": 2}, "epoch": 9, "last_look": image(5)})
run.finish()
"""


def table_cells(run_dir):
    """A picture as its grey."""
    (table,) = read(run_dir).tables("rows")
    return [[Image.open(it).getpixel((0, 0))[0] if isinstance(it, Path) else it for it in row] for row in table.rows]


def test_a_real_offline_run_gives_what_its_records_say(tmp_path, capsys):
    (old := tmp_path / "old").mkdir()
    homes = dict.fromkeys(("WANDB_DATA_DIR", "WANDB_CACHE_DIR"), str(tmp_path / "home"))
    jobs.run_script(old, SCRIPT, env=homes)
    (path,) = old.glob("wandb/offline-run-*/*.wandb")
    assert path.stat().st_size > 3 * 32768
    before, theirs = fingerprint(path.parent / "files"), Log(path)
    assert load(old / "wandb/latest-run", tmp_path / "run") == 0

    ours = read(tmp_path / "run")
    for key in ("loss", "epoch", "val/acc"):
        points = [(it.step, it.value, it.time) for it in ours.scalars(key)]
        assert points == [(it["_step"], it[key], it["_timestamp"]) for it in theirs.rows if key in it]
    assert curve(ours.dir, "n/a")[-1] == (598, 299)
    assert ours.config == theirs.config == {"opt": {"lr": 0.5}, "late": [1, 2]}
    assert (ours.name, ours.group, ours.tags, ours.notes, ours.outcome) == ("tidy", "g", ["a"], "n", "finished")
    summary = dict(ours.summary)
    assert math.isnan(summary.pop("gap"))
    assert summary == {"loss": 1 / 300, "val/acc": 6, "epoch": 9, "n/a": 299, "best/epoch": 2, "said": "hello"}
    assert json.loads((ours.dir / "run.json").read_text())["about"]["metrics"]["val/*"]["x"] == "epoch"
    greys = {key: [Image.open(it.path).getpixel((0, 0))[0] for it in ours.media(key)] for key in ("input", "pair")}
    assert greys == {"input": [9], "pair": [1, 2]}
    assert [it.step for it in ours.media("last_look")] == [theirs.rows[-1]["_step"]]
    assert [(it.kind, it.path.read_bytes()) for it in ours.media("clip")] == [
        ("video", (old / "clip.mp4").read_bytes())
    ]
    assert [(it.edges, it.counts) for it in ours.histograms("weights")] == [([1, 2, 3], [1, 3])]
    (table,) = ours.tables("rows")
    assert (table.columns, table_cells(ours.dir)) == (["a", "b", "c"], [[1.5, "x", 3], [math.inf, None, 4]])
    assert ours.environment["command"].endswith(".py")
    said = capsys.readouterr().err
    assert "HTML pages (1)" in said and "media in tables" not in said

    # A staged picture is not taken once it has other bytes of the same length, or is a link.
    staged = {it.read_bytes(): it for it in tmp_path.glob("home/**/staging/*")}
    three, four = (staged[cells[2].read_bytes()] for cells in table.rows)
    three.write_bytes(three.read_bytes()[:-1] + b"x")
    assert load(path, tmp_path / "changed") == 0
    assert table_cells(tmp_path / "changed") == [[1.5, "x", "Image"], [math.inf, None, 4]]
    assert "media in tables, which W&B stores outside the run (1)" in capsys.readouterr().err
    four.symlink_to(four.rename(four.with_name("moved")))
    assert load(path, tmp_path / "linked") == 0
    assert [cells[2] for cells in table_cells(tmp_path / "linked")] == ["Image", "Image"]
    assert "media in tables, which W&B stores outside the run (2)" in capsys.readouterr().err

    assert load(old, tmp_path / "runs") == 0
    assert runs_in(tmp_path / "runs") == [f"wandb/{path.parent.name}"]
    assert fingerprint(path.parent / "files") == before


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        (None, None),
        ({"exit_code": 0}, "finished"),
        ({"exit_code": 1}, "failed"),
        ({"exit_code": 255}, "interrupted"),
        ({"not_complete": True}, None),
    ],
)
def test_the_outcome_is_only_what_the_log_states(tmp_path, ending, outcome, capsys):
    path = wandb_log(tmp_path / "old", [row(0, loss=1), *([{"exit": ending}] if ending else [])])
    assert load(path, tmp_path / "run") == 0
    assert read(tmp_path / "run").outcome == outcome
    assert json.loads((tmp_path / "run/run.json").read_text())["launches"][0]["outcome"] == outcome
    main(["status", str(tmp_path / "run")])
    assert ("has finished" in capsys.readouterr().out) == (outcome == "finished")


def test_an_older_clients_shapes(tmp_path):
    look = {"_type": "images/separated", "count": 2, "format": "jpg"}
    table = {"_type": "table", "columns": ["a"], "data": [[[1, 2]]]}
    records = [
        {"metric": {"name": "n.a", "summary": {"best": True}, "goal": "GOAL_MAXIMIZE"}},
        {"config": {"update": items({"_wandb": {}, "gone": 1, "odd": math.nan, "text": "\ud800"})}},
        {"config": {"remove": [{"key": "gone"}]}},
        row(3, n={"a": 5}, look=look, table=table, gap="NaN", huge=10**400),
        row(3, n={"a": 4}, path={"_type": "image-file", "path": "media\\images\\look_3_0.jpg"}),
        {"summary": {"update": items({"n": {"a": {"best": 5}}, "look": look, "table": table, "own": 2})}},
    ]
    wandb_log(old := tmp_path / "old", records)
    for index in range(2):
        (old / f"files/media/images/look_3_{index}.jpg").write_bytes(picture(100 * index, "JPEG"))
    metadata = {"program": "t.py", "args": ["--api-key", "hunter2"], "host": "h", "git": {"commit": "c0"}}
    (old / "files/wandb-metadata.json").write_text(json.dumps(metadata))
    assert load(old, tmp_path / "run") == 0

    run = read(tmp_path / "run")
    assert curve(run.dir, "n/a") == [(3, 5), (3, 4)]
    assert run.config == {"odd": "NaN", "text": "?"}
    assert {key: str(it) for key, it in run.summary.items()} == {"n/a": "5.0", "own": "2", "gap": "nan", "huge": "inf"}
    pictures = [Image.open(it.path) for it in run.media("look") + run.media("path")]
    assert [(it.format, it.getpixel((0, 0))[0]) for it in pictures] == [("PNG", 0), ("PNG", 100), ("PNG", 0)]
    assert [it.rows for it in run.tables("table")] == [[["[1, 2]"]]]
    found = run.environment
    assert (found["command"], found["hosts"], found["git_commit"]) == ("t.py --api-key '***'", ["h"], "c0")


def test_an_older_clients_lists_of_pictures_are_found_by_name(tmp_path, capsys):
    apart = {"_type": "images/separated", "count": 1, "format": "png"}
    joined = {"_type": "images", "count": 2, "format": "png", "captions": ["one", "two"]}
    records = [row(0, val={"x": apart}, y=joined), row(1, a={"x": apart}, b={"x": apart}), row(2, **{"c/x": apart})]
    wandb_log(old := tmp_path / "old", records)
    for grey, name in enumerate(["x_0_0", "y_0", "x_1_0", "x_2_0"]):
        (old / f"files/media/images/{name}.png").write_bytes(picture(grey))
    assert load(old, tmp_path / "run") == 0

    run = read(tmp_path / "run")
    assert run.keys() == ["val/x", "y"]  # the file of step 1 may be either key's, and that of step 2 is another's
    assert [it.path.read_bytes() for it in run.media("val/x") + run.media("y")] == [picture(0), picture(1)]
    assert '"one | two"' in (run.dir / "events.jsonl").read_text()
    assert "missing files (3)" in capsys.readouterr().err


def test_runs_with_only_text_files(tmp_path, capsys):
    (before := tmp_path / "old/dryrun-1").mkdir(parents=True)
    (before / "wandb-history.jsonl").write_text('{"loss": 2, "_step": 0}\n{"lo\n{"loss": NaN, "_step": 2}\n{"loss"')
    (before / "wandb-metadata.json").write_text('{"state": "failed", "exitcode": 1, "name": "first"}')
    (bare := tmp_path / "old/run-2/files").mkdir(parents=True)
    (bare / "wandb-summary.json").write_text('{"loss": 0.25, "_step": 9, "_wandb": {"runtime": 3}}')
    for folder in (before, bare):
        (folder / "config.yaml").write_text("wandb_version: 1\n_wandb:\n  value: {}\nlr:\n  desc: null\n  value: 0.5\n")
    assert load(tmp_path / "old", tmp_path / "runs") == 0
    first, second = (read(tmp_path / "runs" / name) for name in runs_in(tmp_path / "runs"))
    assert (first.name, first.outcome, first.curve("loss").steps.tolist()) == ("first", "failed", [0, 2])
    assert (second.name, second.outcome, second.summary) == ("run-2", None, {"loss": 0.25})
    assert first.config == second.config == {"lr": 0.5}
    said = capsys.readouterr().err
    assert "damaged line at byte 24" in said and "unfinished line" in said


def test_nothing_is_copied_from_outside_the_run(tmp_path, capsys):
    (private := tmp_path / "private.png").write_bytes(picture(1))
    names = [str(private), "../../private.png", "media/../../../private.png", "media/images/link.png", "media/gone.png"]
    wandb_log(old := tmp_path / "old", [row(0, loss=1, look={"_type": "images/separated", "filenames": names})])
    (old / "files/media/images/link.png").symlink_to(private)
    assert load(old, tmp_path / "run") == 0
    assert read(tmp_path / "run").keys() == ["loss"]
    assert "files outside the run's folder (4), missing files (1)" in capsys.readouterr().err


def test_a_key_can_be_the_step(tmp_path, capsys):
    wandb_log(old := tmp_path / "old", [row(0, loss=9), row(1, loss=2, at=50, lr=1), row(2, loss=1)])
    assert load(old, tmp_path / "run", "--step", "at", "--skip", "lr") == 0
    assert (read(tmp_path / "run").keys(), curve(tmp_path / "run")) == (["at", "loss"], [(50, 2), (50, 1)])
    assert "values before the first 'at' (1)" in capsys.readouterr().err
    assert load(old, tmp_path / "other", "--step", "absent") == 1
    assert not (tmp_path / "other").exists()


def test_without_wandb_the_message_says_what_to_install(tmp_path, monkeypatch, capsys):
    path = wandb_log(tmp_path / "old", [row(0, loss=1)])
    monkeypatch.setitem(sys.modules, "wandb.proto", None)
    assert load(path, tmp_path / "run") == 1
    assert "pip install 'rankcast[wandb]'" in capsys.readouterr().err
