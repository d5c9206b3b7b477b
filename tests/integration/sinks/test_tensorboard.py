"""Event files, read back by TensorBoard's own reader and by real servers with each of its loaders."""

import math
import os
import random
import resource
import shutil
import signal
import subprocess
import sys

import pytest

import rankcast
from rankcast_daemon.export.cursor import Cursor
from rankcast_daemon.export.feeder import export
from rankcast_daemon.sinks.tensorboard.sink import TensorBoardSink
from tests.support.exporters import Folder
from tests.support.folders import append, launch, resumed, scalar, training
from tests.support.tensorboard import Reader, serve


def line(steps, offset=0):
    return [(step, step + offset) for step in steps]


def contents(folder):
    return {path.name: path.read_bytes() for path in (folder.path / "tensorboard").iterdir()}


def test_every_kind(folder):
    made = folder.every_kind()
    folder.add("histogram", "empty", 1, edges=[], counts=[], nonfinite=3)
    folder.add("scalar", "odd \ud800", 1, value="NaN")
    folder.add("scalar", "huge", 2**63 - 1, value=1e300)
    folder.add("config", config={"seed": 2**70, "sizes": [1, 2], "none": None})
    folder.add("from the future", "x", 1)
    assert export(folder.path, "tensorboard", {}) == 0
    reader = Reader(folder.path)
    assert reader.scalars("train/loss") == [(3, 0.5)]
    assert math.isnan(reader.scalars("odd \\ud800")[0][1]) and reader.scalars("huge") == [(2**63 - 1, math.inf)]
    for key in ("grid", "clip", "seg"):
        assert reader.images(key) == [(3, made[key])]
    assert reader.images("film") == [(3, made["clip"])]
    assert reader.audio("sound") == [(3, made["sound"])]
    assert reader.texts("note") == [(3, "<b>héllo</b> 世界")]
    assert reader.histograms("w")[0][1].tolist() == [[0, 1, 3], [1, 2, 4]]
    assert reader.histograms("empty")[0][1].size == 0
    assert [node.name for node in reader.graph().node] == ["input"]
    first = {"lr": 0.1, "net/depth": 3, "net/norm": True, "name": "a"}
    assert reader.hparams() == first | {"seed": str(2**70), "sizes": "[1, 2]", "none": "null"}


@pytest.fixture(scope="module")
def logdir(tmp_path_factory):
    root = tmp_path_factory.mktemp("logdir")
    run = Folder(root / "resumed")
    run.add("config", config={"lr": 0.1, "kept": "yes"})
    for step in range(151):
        run.scalars("loss", [step])
        if step % 55 == 0:
            run.scalars("rare", [step])
            run.image("picture", step)
    export(run.path, "tensorboard", {"file_bytes": 2000})
    run.launch(resume_step=100)
    run.add("config", config={"lr": 0.2})
    run.scalars("loss", range(100, 121), offset=1000)
    run.scalars("rare", [120], offset=1000)
    run.scalars("loss", [99, 151], launch=1)
    run.scalars("drained", [98, 99, 100], launch=1)
    run.scalars("loss", [50], revision="late")
    run.scalars("extreme", [-3, 0, 2**30])
    export(run.path, "tensorboard", {"file_bytes": 2000})

    run = Folder(root / "from zero")
    run.add("config", config={"lr": 0.3})
    run.scalars("loss", range(5))
    for resume_step, offset in ((3, 10), (0, 20), (2, 30)):
        run.launch(resume_step)
        run.scalars("loss", range(resume_step, 4), offset)
    export(run.path, "tensorboard", {})
    return root


@pytest.mark.parametrize("fast", [True, False], ids=["default loader", "python loader"])
def test_a_resume_gives_clean_curves_and_the_latest_hparams(logdir, fast):
    with serve(logdir, fast=fast) as server:
        run = "resumed/tensorboard"
        assert server.wait(lambda: server.scalars("extreme", run) == line([-3, 0, 2**30]))
        assert server.scalars("loss", run) == line(range(100)) + line(range(100, 121), 1000)
        assert server.scalars("rare", run) == [*line([0, 55]), (120, 1120)]
        assert server.scalars("drained", run) == line([98, 99])
        assert [step for step, _ in server.images("picture", run)] == [0, 55]
        assert server.hparams(run) == {"lr": 0.2, "kept": "yes"}
        run = "from zero/tensorboard"
        assert server.wait(lambda: server.scalars("loss", run) == line([0, 1], 20) + line([2, 3], 30))
        assert server.hparams(run) == {"lr": 0.3}


@pytest.mark.parametrize("fast", [True, False], ids=["default loader", "python loader"])
def test_a_running_tensorboard_follows_a_torn_tail_a_replay_and_a_resume(folder, fast):
    folder.scalars("loss", range(5))
    export(folder.path, "tensorboard", {})
    before = Cursor.load(folder.path, "tensorboard")
    folder.scalars("loss", range(5, 10))
    export(folder.path, "tensorboard", {})
    (path,) = (folder.path / "tensorboard").iterdir()
    os.truncate(path, path.stat().st_size - 7)
    before.save(folder.path, "tensorboard")
    with serve(folder.path, fast=fast) as server:
        assert server.wait(lambda: server.scalars("loss") == line(range(9)))
        folder.add("config", config={"lr": 1})
        folder.scalars("loss", [10])
        export(folder.path, "tensorboard", {})
        assert server.wait(lambda: server.scalars("loss") == line(range(11)))
        assert server.hparams() == {"lr": 1}
        folder.launch(resume_step=7)
        folder.scalars("loss", [7, 8], offset=100)
        export(folder.path, "tensorboard", {})
        assert server.wait(lambda: server.scalars("loss") == line(range(7)) + line([7, 8], 100))


def in_read(run_dir):
    history = rankcast.read(run_dir)
    return {key: [(p.step, p.value) for p in history.scalars(key)] for key in ("loss", "epoch", "tokens")}


@pytest.mark.parametrize("fast", [True, False], ids=["default loader", "python loader"])
def test_a_resume_in_three_units_is_what_read_shows_whenever_tensorboard_was_started(tmp_path, fast):
    def agrees(server):
        return server.wait(lambda: all(server.scalars(key) == curve for key, curve in in_read(tmp_path).items()))

    export(append(tmp_path, [launch(1), *training(1, range(150))]), "tensorboard", {})
    with serve(tmp_path, fast=fast) as running:
        assert agrees(running)
        for lines in ([resumed(2, 100)], training(2, range(100, 103)), training(2, range(103, 120))):
            export(append(tmp_path, lines), "tensorboard", {})
        assert agrees(running) and [len(curve) for curve in in_read(tmp_path).values()] == [120, 12, 120]
    export(append(tmp_path, [resumed(3, 50), *training(3, range(50, 51))]), "tensorboard", {})
    with serve(tmp_path, fast=fast) as fresh:
        assert agrees(fresh) and [len(curve) for curve in in_read(tmp_path).values()] == [51, 5, 51]


@pytest.mark.parametrize("seed", range(5))
def test_a_wrong_guess_is_undone_and_a_replay_after_any_batch_doubles_nothing(tmp_path, seed):
    """With `resume_step` in epochs, the first guess is that it counts steps."""
    chance = random.Random(seed)
    lines = [launch(1), *training(1, range(150)), resumed(2, 10), *training(2, range(100, 115))]
    resume_at = next(at for at, line in enumerate(lines) if "cut" in line)
    ends = sorted({*chance.sample(range(1, len(lines)), 6), resume_at + 1, resume_at + 2})
    for start, end in zip([0, *ends], [*ends, len(lines)], strict=True):
        before = Cursor.load(append(tmp_path, lines[start:end]), "tensorboard")
        export(tmp_path, "tensorboard", {"file_bytes": 5000})
        assert {key: Reader(tmp_path).scalars(key) for key in in_read(tmp_path)} == in_read(tmp_path)
        if chance.random() < 0.5:
            before.save(tmp_path, "tensorboard")
    assert [len(curve) for curve in in_read(tmp_path).values()] == [115, 11, 115]


@pytest.mark.parametrize("file_bytes", [2000, 1 << 20])
def test_rows_give_the_same_bytes_as_single_points(tmp_path, monkeypatch, file_bytes):
    def rows(number, steps):
        keys = ["a", "é" * 100, *(f"key {n}" for n in range(5))]
        values = [0.0, -1.5, math.nan, math.inf, 1e300, 1e-300, 3.0]
        return [
            scalar(key, step, value, launch=number) for step in steps for key, value in zip(keys, values, strict=True)
        ]

    lines = [launch(1), *rows(1, range(-2, 200)), resumed(2, 150), *rows(2, range(150, 160)), *rows(1, range(200, 203))]
    found = []
    for takes_rows in (True, False):
        monkeypatch.setattr(TensorBoardSink, "_takes_rows", takes_rows)
        export(append(tmp_path / str(takes_rows), lines), "tensorboard", {"file_bytes": file_bytes})
        found.append({path.name: path.read_bytes() for path in tmp_path.glob(f"{takes_rows}/tensorboard/*")})
    assert found[0] == found[1] and Reader(tmp_path / "True").scalars("key 4") == [(step, 3) for step in range(-2, 160)]


def test_a_kill_at_any_byte_is_completed_to_the_same_files(folder):
    options = {"file_bytes": 600}
    folder.scalars("a", range(3))
    export(folder.path, "tensorboard", options)
    before, safe = Cursor.load(folder.path, "tensorboard"), sum(map(len, contents(folder).values()))
    for step in range(3, 12):
        folder.scalars("a", [step])
        folder.image("b", step)
    export(folder.path, "tensorboard", options)
    whole = contents(folder)
    for cut in range(safe, sum(map(len, whole.values())) + 1, 29):
        left = cut
        for name, content in sorted(whole.items()):
            path = folder.path / "tensorboard" / name
            path.write_bytes(content[:left]) if left >= 0 else path.unlink()
            left -= len(content)
        before.save(folder.path, "tensorboard")
        export(folder.path, "tensorboard", options)
        assert contents(folder) == whole, cut


@pytest.mark.parametrize("cursor", ["before the resume", "lost"])
def test_a_replayed_resume_gives_the_same_files(folder, cursor):
    folder.scalars("a", range(3))
    export(folder.path, "tensorboard", {})
    before = Cursor() if cursor == "lost" else Cursor.load(folder.path, "tensorboard")
    folder.scalars("a", range(3, 9))
    folder.launch(resume_step=2)
    folder.scalars("a", range(2, 5), offset=10)
    export(folder.path, "tensorboard", {})
    whole = contents(folder)
    before.save(folder.path, "tensorboard")
    export(folder.path, "tensorboard", {})
    assert contents(folder) == whole


def test_random_kills_of_a_busy_exporter_double_and_lose_nothing(folder, drive):
    driver, chance = drive("tensorboard", {"file_bytes": 50_000}), random.Random(0)
    for round in range(6):
        driver.catch_up()
        folder.scalars("a", range(round * 1500, round * 1500 + 1500))
        polls = iter(range(chance.randrange(12)))
        driver.until(lambda polls=polls: next(polls, None) is None)
        os.kill(driver.exporter.pid, signal.SIGKILL)
        driver.until(lambda pid=driver.exporter.pid: driver.exporter.pid != pid)
    driver.finish()
    assert Reader(folder.path).scalars("a") == line(range(9000))


def test_files_rotate_and_every_picture_is_there(folder):
    made = [(step, folder.image("picture", step)) for step in range(1000)]
    export(folder.path, "tensorboard", {"file_bytes": 20_000})
    assert len(contents(folder)) > 10 and max(map(len, contents(folder).values())) < 21_000
    assert Reader(folder.path).images("picture") == made


def test_two_runs_of_the_same_second_have_files_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1700000000.0)
    runs = [Folder(tmp_path / name) for name in "ab"]
    for offset, run in enumerate(runs):
        run.scalars("loss", range(3), offset)
        export(run.path, "tensorboard", {})
    assert [Reader(run.path).scalars("loss") for run in runs] == [line(range(3)), line(range(3), 1)]
    assert contents(runs[0]).keys().isdisjoint(contents(runs[1]))


def test_a_write_that_runs_out_of_room_half_way_is_completed_later(folder, drive):
    driver = drive("tensorboard")
    driver.catch_up()
    resource.prlimit(driver.exporter.pid, resource.RLIMIT_FSIZE, (1001, 1001))
    folder.scalars("a", range(200))
    driver.until(lambda: driver.exporter.error)
    assert sum(map(len, contents(folder).values())) == 1001
    driver.finish()
    assert (Reader(folder.path).scalars("a"), driver.exporter.failed) == (line(range(200)), 0)


def test_a_vanished_folder_is_written_again_whole(folder, drive):
    driver = drive("tensorboard")
    folder.scalars("a", range(3))
    driver.catch_up()
    shutil.rmtree(folder.path / "tensorboard")
    folder.scalars("a", [3])
    driver.finish()
    assert Reader(folder.path).scalars("a") == line(range(4))


def test_media_that_is_missing_or_outside_the_run_is_set_aside(folder, tmp_path, capsys):
    good = folder.image("picture", 0)
    (tmp_path / "private.png").write_bytes(b"not the run's")
    (folder.path / "media" / "link.png").symlink_to(tmp_path / "private.png")
    folder.add("image", "picture", 1, path="media/link.png")
    folder.add("image", "picture", 2, path="media/gone.png")
    assert export(folder.path, "tensorboard", {}) == 2
    assert Reader(folder.path).images("picture") == [(0, good)]
    assert "leads outside" in capsys.readouterr().err


def test_the_exporter_loads_no_heavy_package(folder):
    folder.every_kind()
    code = (
        "import pathlib, sys, rankcast_daemon.export.process, rankcast_daemon.export.feeder as follow;"
        "follow.export(pathlib.Path(sys.argv[1]), 'tensorboard', {}); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, folder.path], text=True).split()
    assert {"numpy", "PIL", "tensorflow", "torch", "zmq"}.isdisjoint(loaded) and "tensorboard" in loaded
