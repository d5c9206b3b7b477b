"""The real W&B client, offline and against a loopback server."""

import io
import json
import math
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rankcast_daemon.sinks.wandb.values import mask_ids
from tests.support import wandb_log
from tests.support.jobs import is_running, wait_for
from tests.support.wandb_server import KEY

AWKWARD_KEYS = ["k" * 500, "a\0b", "../../out", "/abs", "世界/é", "a b:c*", "_step", "global_step"]


def children(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


def test_offline_log_holds_every_kind_and_says_once_that_it_is_offline(folder, drive, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("WANDB_RUN_ID", "the-trainers-own")
    (tmp_path / "cwd" / "wandb").mkdir(parents=True)
    (tmp_path / "cwd" / "wandb" / "__init__.py").write_text("raise ImportError('the wrong wandb')")
    monkeypatch.chdir(tmp_path / "cwd")
    made = folder.every_kind(step=30)
    folder.scalars("behind", [-5, 1, 2**62])
    folder.add("scalar", "nan", 1, value="NaN")
    folder.add("scalar", "behind", 1, value=9, revision="late")
    folder.add("histogram", "wide", 1, edges=list(range(1202)), counts=[1] * 1201, nonfinite=0)
    folder.add("histogram", "empty", 1, edges=[], counts=[], nonfinite=3)
    folder.add("image", "damaged", 1, path=folder.file(".png", b"no picture"))
    folder.add("config", config={"lr": 0.2, "data": "wandb-artifact://a/b/c:v0"})
    for key in AWKWARD_KEYS:
        folder.image(key, 40)
    driver = drive("wandb", {"project": "p", "tags": "one"})
    driver.finish()

    log = wandb_log.log(folder.path)
    assert (log.run.project, log.run.display_name, list(log.run.tags), log.finished) == ("p", "run", ["one"], True)
    assert log.config == {
        "lr": 0.2,
        "net": {"depth": 3, "norm": True},
        "name": "a",
        "data": " wandb-artifact://a/b/c:v0",
    }
    assert log.series("train/loss") == [(30, 0.5)]
    assert log.series("behind") == [(-5, -5), (1, 1), (2**62, 2**62)]
    assert math.isnan(float(log.series("nan")[0][1]))
    assert [(m.glob_name, m.step_metric) for r in log.records if (m := r.metric).glob_name] == [("*", "global_step")]
    for key, content in made.items():
        assert log.media(key) == [(30, content)]
    assert "&lt;b&gt;héllo&lt;/b&gt; 世界" in log.media("note")[0][1].decode()
    assert b"(fc): Linear" in log.media("graph")[0][1]
    assert log.series("w")[0][1] == {"_type": "histogram", "values": [3, 4], "bins": [0, 1, 2]}
    wide = log.series("wide")[0][1]
    assert len(wide["values"]) <= 512 and sum(wide["values"]) == wide["bins"][-1] == 1201
    assert sum(log.series("empty")[0][1]["values"]) == 0
    assert b"cannot show" in log.media("damaged_note")[0][1]
    pictures = [v for row in log.rows if row["global_step"] == 40 for v in row.values() if isinstance(v, dict)]
    assert len(pictures) == len(AWKWARD_KEYS)
    assert all((log.folder / "files" / picture["path"]).is_file() for picture in pictures)

    (artifact,) = [record.artifact for record in log.records if record.HasField("artifact")]
    staged = {entry.path: Path(entry.local_path) for entry in artifact.manifest.contents}
    table = json.loads(staged["seg_masks.table.json"].read_bytes())
    assert table["columns"] == ["Image"]
    assert [sorted(row[0]["masks"]) for row in table["data"]] == [["ground truth", "prediction"], ["ground truth"]]
    cell = table["data"][0][0]
    mask = np.array(Image.open(io.BytesIO(staged[cell["masks"]["ground truth"]["path"]].read_bytes())))
    names = {c["id"]: c["name"] for c in json.loads(staged[cell["classes"]["path"]].read_bytes())["class_set"]}
    assert [names[number] for number in mask[::2, 0]] == ["ignored", "0", "cat", "dog"]

    assert [("logs offline" in line, "damaged" in line) for line in driver.err] == [(True, False), (False, True)]
    assert not {record.WhichOneof("record_type") for record in log.records} & {"stats", "output_raw", "output"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cwd", "run"]


def test_more_classes_than_wandb_has_ids():
    mapping = mask_ids([-1, 3, *range(1000, 1400)])
    assert (mapping[-1], mapping[3]) == (255, 3)
    assert set(mapping.values()) == set(range(256))


def test_offline_there_is_one_whole_log_per_launch_after_a_kill_a_resume_and_a_late_drain(folder, drive):
    driver = drive("wandb", {"mode": "offline"})
    folder.add("config", config={"lr": 1})
    folder.scalars("loss", range(15))
    driver.catch_up()
    (core,) = children(driver.exporter.pid)
    os.kill(driver.exporter.pid, signal.SIGKILL)
    driver.finish()
    assert not is_running(core)
    assert wandb_log.log(folder.path).series("loss") == [(step, step) for step in range(15)]

    folder.launch(resume_step=10)
    for step in range(10, 13):
        folder.scalars("loss", [step], offset=100)
        folder.scalars("drained", [step - 5, step], launch=1)
    driver.until(lambda: not driver.exporter.finished)
    driver.finish()
    first, second = sorted(wandb_log.logs(folder.path), key=lambda log: log.run.display_name)
    assert first.series("loss") == [(step, step) for step in range(15)]
    assert first.series("drained") == [(5, 5), (6, 6), (7, 7)]
    assert second.series("loss") == [(10, 110), (11, 111), (12, 112)]
    assert (second.run.display_name, second.run.run_group) == ("run (launch 2)", first.run.run_group)
    assert second.config == {"lr": 1}


@pytest.mark.parametrize("mishap", ["the folder vanishes", "SIGTERM ends wandb-core"])
def test_a_broken_offline_log_is_written_again(folder, drive, mishap):
    driver = drive("wandb", {"mode": "offline"})
    folder.scalars("loss", [0])
    driver.catch_up()
    if mishap == "the folder vanishes":
        shutil.rmtree(folder.path / "wandb")
    else:
        os.kill(*children(driver.exporter.pid), signal.SIGTERM)
    folder.scalars("loss", [1])
    driver.finish()
    assert wandb_log.log(folder.path).series("loss") == [(0, 0), (1, 1)]


def test_online_everything_arrives_through_an_outage_slow_replies_429_and_5xx(folder, drive, wandb_server):
    driver = drive("wandb", {"project": "p", "group": "g"})
    made = folder.every_kind()
    driver.catch_up()
    pictures = []
    for step, fault in enumerate(["drop", 429, 500, 503, "slow"]):
        before = wandb_server.faults
        wandb_server.fault = (lambda _: time.sleep(0.3)) if fault == "slow" else (lambda _, fault=fault: fault)
        folder.scalars("loss", [step])
        pictures.append((step, folder.image("picture", step)))
        driver.until(lambda fault=fault, before=before: fault == "slow" or wandb_server.faults > before + 1)
        if fault == 503:
            driver.until(lambda: driver.exporter.error)
    driver.finish()

    run = wandb_server.run
    assert run.series("loss") == [(step, step) for step in range(5)]
    assert run.media("picture") == pictures
    assert all(run.media(key) == [(3, content)] for key, content in made.items())
    assert "seg_masks.table.json" in wandb_server.artifacts
    assert (run.fields["project"], run.fields["groupName"], run.config["lr"], run.finished) == ("p", "g", 0.1, True)
    assert "W&B run at" in driver.err[0] and "retrying" in driver.err[1] and "recovered" in driver.err[-1]
    assert len(driver.err) <= 5


def test_online_an_exporter_killed_in_mid_upload_loses_nothing(folder, drive, wandb_server):
    driver = drive("wandb")
    driver.finish()  # A new run's first rows are sent after 15 s, and a resumed run's mostly at once.
    wandb_server.fault = lambda kind: 503 if kind == "upload" else None
    first = folder.image("picture", 0)
    driver.until(lambda: wandb_server.run.media("picture") == [(0, None)])
    wandb_server.fault = lambda _: 503
    folder.scalars("loss", range(10))
    driver.until(lambda: driver.exporter.cursor == folder.length)
    (core,) = children(driver.exporter.pid)
    driver.exporter.kill()
    wait_for(lambda: not is_running(core))
    wandb_server.fault = None
    driver.finish()
    assert wandb_server.run.series("loss") == [(step, step) for step in range(10)]
    assert set(wandb_server.run.media("picture")) == {(0, first)}


@pytest.mark.parametrize("refused", ["stream", "upload"])
def test_online_what_wandb_gives_up_on_is_sent_again(folder, drive, wandb_server, refused):
    driver = drive("wandb")
    wandb_server.fault = lambda kind: 403 if kind == refused else None
    picture = folder.image("picture", 1)
    driver.exporter.finish()
    driver.until(lambda: driver.exporter.error)
    assert "403" in driver.exporter.error and not driver.exporter.finished
    wandb_server.fault = None
    driver.finish()
    assert wandb_server.run.media("picture") == [(1, picture)]


def test_a_refused_key_is_named_as_the_cause_and_never_shown(folder, drive, wandb_server, monkeypatch):
    wrong = "f" * 40
    monkeypatch.setenv("WANDB_API_KEY", wrong)
    folder.scalars("loss", range(3))
    driver = drive("wandb")
    driver.until(lambda: driver.exporter.error)
    (line,) = driver.err
    assert "refused the API key" in line and "WANDB_API_KEY" in line and wrong not in line
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    driver.finish()
    assert wandb_server.run.series("loss") == [(0, 0), (1, 1), (2, 2)]
    assert driver.exporter.failed == 0
    for path in folder.path.rglob("*"):
        assert path.is_dir() or not any(key.encode() in path.read_bytes() for key in (KEY, wrong)), path


def test_a_run_logged_offline_is_uploaded_when_asked(folder, drive, wandb_server):
    folder.scalars("loss", range(3))
    drive("wandb", {"mode": "offline", "project": "p"}).finish()
    drive("wandb").finish()
    assert not wandb_server.runs
    drive("wandb", {"mode": "online"}).finish()
    assert (wandb_server.run.series("loss"), wandb_server.run.fields["project"]) == ([(0, 0), (1, 1), (2, 2)], "p")
