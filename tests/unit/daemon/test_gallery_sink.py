import errno
import random
import re
import resource
import shutil
import signal
import subprocess
import sys

import pytest

from rankcast_core.runfolder import events
from rankcast_daemon.cli import main
from rankcast_daemon.export.feeder import export
from rankcast_daemon.sinks.gallery import bundle, feed
from rankcast_daemon.sinks.gallery.sink import GallerySink
from tests.support.folders import append, scalar
from tests.support.gallery import picture, publish, stored_rows


def losses(steps):
    return [scalar("loss", step, step / 2) for step in steps]


def steps_in(run_dir):
    return [row[3] for row in stored_rows(run_dir) if row[1] == "loss"]


def logged(run_dir, count):
    return [event for event, _ in events.scan(append(run_dir, losses(range(count))))]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(feed, "CHUNK_BYTES", 200)


def test_the_sink_loads_no_heavy_library():
    code = "import sys, rankcast_daemon.sinks.gallery.sink; print({'numpy', 'PIL', 'zmq', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_no_function_of_the_page_replaces_another():
    """Its scripts share one scope, where a second function of one name is no error."""
    names = re.findall(r"^(?:async )?function\*? (\w+)", bundle.script().decode(), re.MULTILINE)
    assert len(names) > 20 and [name for name in names if names.count(name) > 1] == []


@pytest.mark.parametrize("seed", range(3))
def test_kills_neither_lose_nor_double_a_row(tmp_path, small_chunks, seed):
    rng, run = random.Random(seed), logged(tmp_path, 200)
    state, cursor = None, 0
    while cursor < len(run):
        sink = GallerySink(tmp_path, {}, state)
        for _ in range(3):
            batch = run[cursor : cursor + rng.randint(1, 15)]
            sink.write(batch)
            if rng.random() < 0.3:
                with open(max((tmp_path / "gallery").glob("rows-*")), "ab") as chunk:
                    chunk.write(b'rankcast.rows(9, 9, "[[' * 30 * (chunk.tell() < feed.CHUNK_BYTES))
                break
            state, cursor = sink.flush(), cursor + len(batch)
    GallerySink(tmp_path, {}, state).write(run[:1])
    assert steps_in(tmp_path) == [*range(200), 0]


def test_finished_chunks_are_never_written_again(tmp_path, small_chunks):
    publish(tmp_path, losses(range(50)))
    before = (tmp_path / "gallery/rows-000000.js").stat().st_mtime_ns
    publish(tmp_path, losses([50]))
    assert (tmp_path / "gallery/rows-000000.js").stat().st_mtime_ns == before
    assert (tmp_path / "gallery/rows-000001.js").stat().st_size < 100


def test_a_write_that_does_not_fit_leaves_no_half_line(tmp_path):
    run = logged(tmp_path, 500)
    sink = GallerySink(tmp_path, {}, None)
    sink.write(run[:10])
    limit, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limit[1]))
    try:
        with pytest.raises(OSError) as caught:
            sink.write(run[10:])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.errno == errno.EFBIG
    assert steps_in(tmp_path) == list(range(10))


def test_a_removed_gallery_grows_back_whole(tmp_path):
    run = logged(tmp_path, 30)
    sink = GallerySink(tmp_path, {}, None)
    sink.write(run[:10])
    shutil.rmtree(tmp_path / "gallery")
    sink.write(run[10:20])
    sink.write(run[20:])
    assert steps_in(tmp_path) == list(range(30))
    assert (tmp_path / "gallery/rankcast.js").is_file()


def test_a_report_on_a_live_run_and_its_sink_agree(tmp_path):
    run = logged(tmp_path, 30)
    sink = GallerySink(tmp_path, {}, None)
    sink.write(run[:10])
    assert main(["report", str(tmp_path)]) == 0
    assert steps_in(tmp_path) == list(range(30))
    sink.write(run[10:] + run[:1])
    assert steps_in(tmp_path) == [*range(30), 0]


def test_a_missing_file_does_not_put_report_and_sink_out_of_step(tmp_path):
    append(tmp_path, [picture(tmp_path, "view", 0), *losses([0])])
    shutil.rmtree(tmp_path / "media")
    assert export(tmp_path, "gallery", {}) == 1
    assert main(["report", str(tmp_path)]) == 0
    publish(tmp_path, losses([1, 2]))
    assert steps_in(tmp_path) == [0, 1, 2]


def test_the_users_own_files_are_left_alone(tmp_path, capsys):
    (tmp_path / "gallery").mkdir()
    mine = [tmp_path / "index.html", tmp_path / "gallery/rows-of-mine.js"]
    for path in mine:
        path.write_text("mine")
    assert main(["report", str(append(tmp_path, losses([0])))]) == 0
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert str(tmp_path / "gallery/index.html") in capsys.readouterr().out


def test_report_refuses_what_it_should_not_write_to(tmp_path, capsys):
    (tmp_path / "elsewhere").mkdir()
    (append(tmp_path / "linked", []) / "gallery").symlink_to(tmp_path / "elsewhere")
    append(tmp_path / "newer", [], version=99)
    for name, cause in [("typo", "no run folder"), ("linked", "through a link"), ("newer", "upgrade rankcast")]:
        assert main(["report", str(tmp_path / name)]) != 0
        assert cause in capsys.readouterr().err
        assert not (tmp_path / name / "index.html").exists()
    assert not any((tmp_path / "elsewhere").iterdir())
