"""rankcast removes and replaces only what it can prove that it made."""

import os
import unicodedata

import numpy as np
import pytest

import rankcast
from rankcast_core.spool.folders import Spool
from rankcast_daemon.cli import main
from tests.support import folders, jobs
from tests.support.exporters import Folder

HEX = "0123456789abcdef"


def plant(root, *names):
    """Old files of the user's own."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("mine")
        os.utime(root / name, (0, 0))
    return {root / name for name in names}


def files_in(root):
    return {path for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("variable", ["RANKCAST_STATE", "RANKCAST_SPOOL"])
def test_a_run_and_a_drain_leave_what_else_is_in_the_spool(tmp_path, monkeypatch, variable):
    shared = tmp_path / "scratch"
    monkeypatch.setenv(variable, str(shared))
    home = Spool.find().inbox_dir(tmp_path / "run").name
    names = ["run-1/checkpoint.pt", "run-1/run", "config.yaml.new", "wedding.ring", f"{HEX * 2}.new"]
    mine = plant(shared, *names, f"run-{HEX}/daemon.log", f"{home}/notes.txt", f"{home}/files/notes.txt")
    with rankcast.init(tmp_path / "run", sinks=["files"]) as run:
        run.text("note", "hello", 0)
    jobs.wait_for(lambda: not Spool.find().is_served(tmp_path / "run"))
    assert "Nothing is left" in jobs.cli("drain").stdout
    assert files_in(shared) == mine


def test_only_drain_removes_what_a_dead_daemon_left_without_an_inbox(tmp_path):
    spool = Spool.find()
    spool.lock_inbox(tmp_path / "dead").release()
    (spool.inbox_dir(tmp_path / "dead") / "daemon.log").write_text("why it died")
    rankcast.init(tmp_path / "run", sinks=["files"]).close()
    assert (spool.inbox_dir(tmp_path / "dead") / "daemon.log").exists()
    jobs.cli("drain")
    assert not spool.inbox_dir(tmp_path / "dead").exists()


def test_a_run_folder_keeps_files_with_names_like_ours(tmp_path):
    mine = plant(tmp_path, ".run.json.tmp", "events.jsonl")
    with rankcast.init(tmp_path, sinks=["files"]) as run:
        run.scalar("loss", 1.0, 0)
    assert [path.read_text().splitlines()[0] for path in mine] == ["mine", "mine"]
    with pytest.warns(UserWarning, match="1 damaged line"):
        assert rankcast.read(tmp_path).scalars("loss")[0].value == 1


@pytest.mark.parametrize(
    "names", [["gallery/head.js"], ["gallery/rows-000000.js"], ["index.html", "gallery/index.html"]]
)
def test_the_gallery_replaces_nobody_elses_page(tmp_path, capsys, names):
    mine = plant(tmp_path, *names)
    assert main(["report", str(folders.append(tmp_path, [folders.scalar("loss", 0, 1)]))]) == 1
    assert "rankcast's" in capsys.readouterr().err
    assert {path.read_text() for path in mine} == {"mine"}


def test_a_file_in_one_of_our_wandb_runs_outlives_a_rewrite_and_a_clean(tmp_path):
    folder = Folder(tmp_path / "run")
    folder.every_kind()
    export = ("export", folder.path, "--to", "wandb", "--option", "mode=offline")
    jobs.cli(*export)
    (ours,) = folder.path.glob("wandb/offline-run-*")
    mine = plant(ours, "files/model.pt", "files/media/images/favourite.png") | plant(ours.parent, "rankcast/notes.txt")
    folder.scalars("more", [9])
    jobs.cli(*export)
    assert len(list(folder.path.glob("wandb/*/run-*.wandb"))) == 1
    jobs.cli("clean", folder.path, "--sink", "wandb", "--yes")
    assert files_in(folder.path / "wandb") == mine


def test_keys_that_differ_only_in_case_or_accents_get_folders_that_differ_on_any_disk(tmp_path):
    keys = ["a_b", "A_B", "Val/x", "val/x", "caf\u00e9", "cafe\u0301"]
    for step, order in enumerate([keys, keys[::-1]]):
        with rankcast.init(tmp_path, sinks=["files"]) as run:
            for key in order:
                run.images(key, np.zeros((4, 4)), step)
    found = [{item.path.parent for item in rankcast.read(tmp_path).media(key)} for key in keys]
    assert [len(parents) for parents in found] == [1] * len(keys)
    assert len({unicodedata.normalize("NFC", str(parent)).lower() for (parent,) in found}) == len(keys)
    assert found[0] == {tmp_path / "media/a_b"}
