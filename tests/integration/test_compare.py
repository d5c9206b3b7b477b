"""`rankcast compare` and `rankcast.read_runs`."""

import csv
import io
import json
import math

import pytest

import rankcast
from rankcast_daemon.cli import main
from tests.support import folders

SEED = 6364136223846793005


@pytest.fixture
def root(tmp_path):
    def make(name, losses, config, /, **about):
        lines = [folders.launch(1), folders.event("about", about=about)]
        lines += [folders.scalar("val/loss", step, loss) for step, loss in enumerate(losses)]
        lines.append(folders.event("end", outcome="finished"))
        folders.append(tmp_path / "runs" / name, lines, config={"same": 1} | config)

    make("a", [3, 2], {"optimizer": {"lr": 0.1}, "seed": SEED})
    make("deep/b[1]", [1, 5], {"optimizer": {"lr": 0.2}}, metrics={"val/*": {"summary": "min"}}, name="=1+1\x1b[2J")
    make("c", [1, math.nan], {"optimizer": {"lr": 0.1}}, summary={"test": -0.5})
    make("d", [], {"optimizer": {"lr": 0.1}})
    for name, file, text in (("sacred", "run.json", '{"status": 1}'), ("log", "events.jsonl", "{}\n"), ("x", "y", "")):
        (tmp_path / "runs" / name).mkdir()
        (tmp_path / "runs" / name / file).write_text(text)
    return tmp_path / "runs"


def compare(capsys, *args):
    assert main(["compare", *map(str, args)]) == 0
    return capsys.readouterr()


def test_runs_come_in_order_with_what_differs_and_other_folders_are_named(root, capsys):
    out, err = compare(capsys, root, "--by", "val/loss")
    assert [line.split() for line in out.splitlines()] == [
        ["name", "outcome", "val/loss", "optimizer.lr", "seed"],
        ["=1+1\\x1b[2J", "finished", "1", "0.2", "-"],
        ["a", "finished", "2", "0.1", str(SEED)],
        ["c", "finished", "nan", "0.1", "-"],
        ["d", "finished", "-", "0.1", "-"],
    ]
    assert [f"skipped {root / name}:" in err for name in ("sacred", "log", "x", "deep")] == [True, True, True, False]
    found = json.loads(compare(capsys, root, "--by", "val/loss", "--descending", "--json").out, parse_constant=int)
    assert [run["summary"].get("val/loss") for run in found] == [2, 1, "NaN", None]
    assert (found[0]["name"], found[0]["config"]["seed"], found[0]["differs"]) == ("a", SEED, ["optimizer.lr", "seed"])


def test_without_a_key_losses_lead_and_layers_follow(tmp_path, capsys):
    folders.append(tmp_path, [folders.scalar(key, 0, 1) for key in ("gradients/a", "score", "val/loss")])
    assert compare(capsys, tmp_path).out.split()[:5] == ["name", "outcome", "val/loss", "score", "gradients/a"]


def test_csv_keeps_text_from_becoming_a_formula(root, capsys):
    rows = list(csv.DictReader(io.StringIO(compare(capsys, root / "deep/b[1]", root / "[ac]", "--csv").out)))
    assert [row["name"][:5] for row in rows] == ["'=1+1", "a", "c"]
    assert (rows[1]["config.seed"], rows[2]["summary.test"]) == (str(SEED), "-0.5")


def test_mistakes_name_their_cure(root, capsys):
    assert main(["compare", str(root), "--by", "val_loss"]) == main(["compare", str(root / "none")]) == 1
    err = capsys.readouterr().err
    assert "no run has the key 'val_loss'; choose one such as 'val/loss'" in err and "there is no folder at" in err


def test_read_runs_takes_a_folder_a_glob_or_a_list(root):
    with pytest.warns(UserWarning) as warned:
        runs = rankcast.read_runs(root)
    assert len(warned) == 3 and [run.dir for run in runs] == [root / it for it in ("a", "c", "d", "deep/b[1]")]
    frame = runs.to_pandas()
    assert list(frame) == [
        *("name", "outcome", "config.optimizer.lr", "config.same", "config.seed", "summary.test", "summary.val/loss")
    ]
    assert frame["config.seed"][0] == SEED and frame["summary.val/loss"].idxmin() == 3
    assert [run.name for run in rankcast.read_runs(f"{root}/[ac]")] == ["a", "c"]
    assert [run.name for run in rankcast.read_runs([root / "d", root / "a", root / "d"])] == ["d", "a"]
    assert list(rankcast.read_runs([]).to_pandas()) == ["name", "outcome"]
