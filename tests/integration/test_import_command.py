import math

import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from rankcast import read
from rankcast_daemon.cli import main
from tests.support.gallery import stored_rows


@pytest.fixture
def load(tmp_path):
    def run(text, *options):
        (tmp_path / "log").write_text(text)
        return main(["import", str(tmp_path / "log"), str(tmp_path / "run"), *options])

    return run


def curve(tmp_path, key="loss"):
    return [(point.step, point.value) for point in read(tmp_path / "run").scalars(key)]


def in_tensorboard(tmp_path):
    files = sorted((tmp_path / "run/tensorboard").rglob("*tfevents*"))
    found = (event for file in files for event in EventFileLoader(str(file)).Load())
    return [(e.step, value.tensor.float_val[0]) for e in found for value in e.summary.value if value.tag == "loss"]


def test_a_growing_file_adds_each_point_once_everywhere(tmp_path, load):
    first = "epoch,loss,acc\n0,4,nan\n0,3,\n"
    assert load(first) == 0
    written = (tmp_path / "run/events.jsonl").read_bytes()
    assert load(first) == 0
    assert (tmp_path / "run/events.jsonl").read_bytes() == written
    assert load(first + "0,2.5,\n1,2,\n") == 0
    expected = [(0, 4), (0, 3), (0, 2.5), (1, 2)]
    assert curve(tmp_path) == in_tensorboard(tmp_path) == expected
    assert [row[3:5] for row in stored_rows(tmp_path / "run") if row[1] == "loss"] == expected
    assert [math.isnan(value) for _, value in curve(tmp_path, "acc")] == [True]


def test_a_per_phase_log_may_be_imported_between_phases(tmp_path, load):
    assert load('{"epoch": [0], "sec": [9], "lr": [0.5], "loss": [4]}') == 0
    assert load('{"epoch": [0, 0, 1], "sec": [9, 2, 8], "lr": [0.5, -1, 0.25], "loss": [4, 3], "val_loss": [6]}') == 0
    assert curve(tmp_path, "sec") == [(0, 9), (1, 8)]
    assert curve(tmp_path, "lr") == [(0, 0.5), (1, 0.25)]
    assert curve(tmp_path, "val_loss") == [(0, 6)]


def test_another_runs_log_is_not_mixed_in_by_accident(tmp_path, load, capsys):
    other = '{"loss": [9, 8]}'
    assert load('{"loss": [1]}') == 0
    assert load(other) != 0
    assert "9 for 'loss' at step 0, where the run has 1" in capsys.readouterr().err
    assert load(other, "--prefix", "other") == 0
    assert (curve(tmp_path), curve(tmp_path, "other/loss")) == ([(0, 1)], [(0, 9), (1, 8)])
    assert load(other, "--keep-existing") == 0
    assert curve(tmp_path) == [(0, 1), (1, 8)]


def test_more_sinks_can_be_named(load, capsys):
    assert load("step,perplexity\n7,12.5\n", "--to", "console") == 0
    assert "perplexity" in "".join(capsys.readouterr())


def test_mistakes_say_what_to_do_and_write_nothing(tmp_path, load, capsys):
    assert load("step,loss\n0,1\n", "--to", "tensorbord") != 0
    assert "did you mean 'tensorboard'" in capsys.readouterr().err
    assert load("step,loss\n") != 0
    assert f"cannot import {tmp_path / 'log'}" in capsys.readouterr().err
    assert main(["import", str(tmp_path), str(tmp_path / "log")]) != 0
    assert "rankcast import FILE RUN_DIR" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
