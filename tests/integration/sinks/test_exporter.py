"""Real exporter processes around a plug-in sink that misbehaves."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.export.feeder import export
from rankcast_daemon.export.health import Health
from tests.support.exporters import Folder
from tests.support.jobs import is_running, wait_for

pytestmark = pytest.mark.usefixtures("plug_in")


def recorded(folder):
    return [int(line.split()[1]) for line in (folder.path.parent / "recorded").read_text().splitlines()]


def test_a_plug_in_gets_its_options_and_starts_again_after_finishing(folder, drive, tmp_path):
    driver = drive("recorder", {"long": "x" * 200_000})
    folder.scalars("a", range(3))
    driver.catch_up()
    pid = driver.exporter.pid
    for number in (signal.SIGTERM, signal.SIGINT):
        os.kill(pid, number)
    assert os.getpriority(os.PRIO_PROCESS, pid) > os.getpriority(os.PRIO_PROCESS, 0)
    folder.scalars("a", [3])
    driver.finish()
    assert (tmp_path / "closed").read_text() == repr({"long": "x" * 200_000})
    wait_for(lambda: not is_running(pid))
    folder.scalars("a", [4])
    driver.catch_up()
    assert (recorded(folder), driver.exporter.finished, driver.err) == ([0, 1, 2, 3, 4], False, [])


@pytest.mark.parametrize(
    ("call", "fault"), [("write", "ENOSPC"), ("write", "503"), ("flush", "ENOSPC"), ("start", "no"), ("close", "no")]
)
def test_an_outage_is_told_once_and_costs_no_event(folder, drive, tmp_path, call, fault):
    folder.scalars("a", range(3))
    drive("recorder").finish()
    (tmp_path / call).write_text(fault)
    folder.scalars("a", range(3, 9))
    driver, tried = drive("recorder"), set()
    driver.exporter.finish()
    driver.until(lambda: tried.add(driver.exporter.pid) or len(tried) > 4)
    assert ("No space left" if fault == "ENOSPC" else fault) in driver.exporter.error
    (tmp_path / call).unlink()
    driver.finish()
    assert (recorded(folder), driver.exporter.failed, driver.exporter.error) == (list(range(9)), 0, None)
    failing, recovered = driver.err
    assert "'recorder' is failing" in failing and "recovered" in recovered


def test_events_that_a_sink_cannot_take_are_set_aside_and_counted(folder, drive):
    folder.scalars("a", range(3))
    folder.scalars("poison", range(50))
    folder.add("text", "note", text="x")
    folder.scalars("a", range(3, 6))
    folder.scalars("poison", [50])
    driver = drive("recorder")
    driver.finish()
    assert (recorded(folder), driver.exporter.failed) == (list(range(6)), 52)
    assert ["'poison'" in driver.err[0], "'note'" in driver.err[1], "52 events" in driver.err[2]] == [True] * 3
    assert len(driver.err) == 3


def test_the_first_event_of_a_kind_is_set_aside_only_after_many_attempts(folder):
    folder.scalars("poison", [0])
    folder.scalars("a", [1])
    for _ in range(8):
        with pytest.raises(OSError, match="cannot take this"):
            export(folder.path, "recorder", {})
    assert (export(folder.path, "recorder", {}), recorded(folder)) == (1, [1])


@pytest.mark.parametrize("call", ["start", "write", "close"])
def test_a_hung_sink_is_reported_then_killed_and_tried_again(folder, drive, tmp_path, call):
    (tmp_path / call).write_text("hang")
    folder.scalars("a", range(3))
    driver = drive("recorder")
    exporter = driver.exporter
    exporter.finish()
    driver.until((tmp_path / "hanging").exists)
    pid, now = exporter.pid, time.monotonic()
    said = [text for later in range(0, 600, 30) for _, text in exporter.poll(now + later, folder.length)]
    assert len(said) == 1 and "not answered for 60 s" in said[0] and exporter.pid == pid
    assert exporter.poll(now + 610, folder.length) == []
    wait_for(lambda: not is_running(pid))
    (tmp_path / call).unlink()
    exporter.poll(now + 620, folder.length)
    driver.finish()
    assert recorded(folder) == [0, 1, 2]


def test_kill_ends_what_the_sink_started(drive):
    driver = drive("recorder", {"helper": True})
    driver.until(lambda: driver.out)
    driver.exporter.kill()
    wait_for(lambda: not is_running(int(driver.out[0])))


DAEMON = """
import os, pathlib, sys, time
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.export.supervisor import Exporter
vars(TIMEOUTS)["orphaned_exporter"] = float(sys.argv[2])
exporter = Exporter(pathlib.Path(sys.argv[1]), "recorder", {})
exporter.poll(time.monotonic(), 1)
print(exporter.pid, flush=True)
os._exit(0)
"""


@pytest.mark.parametrize("hangs", [False, True])
def test_an_orphan_catches_up_and_leaves_even_if_its_sink_hangs(folder, tmp_path, hangs):
    folder.scalars("a", range(3))
    if hangs:
        (tmp_path / "close").write_text("hang")
    pid = int(subprocess.check_output([sys.executable, "-c", DAEMON, folder.path, "2" if hangs else "60"]))
    wait_for(lambda: not is_running(pid))
    assert (recorded(folder), (tmp_path / "closed").exists()) == ([0, 1, 2], not hangs)


def test_a_second_exporter_waits_for_the_first(folder, drive, monkeypatch):
    first, second = drive("recorder"), drive("recorder")
    first.catch_up()
    monkeypatch.setitem(vars(TIMEOUTS), "slow_output", 0.5)
    folder.scalars("a", range(3))
    second.until(lambda: second.exporter.error)
    assert second.exporter.cursor == 0
    first.finish()
    second.finish()
    assert recorded(folder) == [0, 1, 2]


@pytest.mark.parametrize("steps", [1, 50])
def test_a_run_folder_that_is_deleted_and_begun_again_is_followed_from_its_start(folder, drive, steps):
    driver = drive("recorder")
    folder.scalars("a", range(100, 110))
    driver.catch_up()
    shutil.rmtree(folder.path)
    Folder(folder.path).scalars("a", range(steps))
    driver.catch_up()
    assert recorded(folder) == list(range(steps))


def test_damaged_lines_and_a_damaged_cursor_cost_nothing_else(folder, capsys):
    folder.scalars("a", [0])
    folder.raw(b'{"kind":"sca\n\xff\x00\n')
    folder.scalars("a", [1])
    folder.raw(b'{"kind":"scalar","launch":1,"time":1,"key":"a",')
    export(folder.path, "recorder", {})
    assert recorded(folder) == [0, 1]
    assert "2 damaged line" in capsys.readouterr().err
    folder.raw(b'"step":2,"value":2}\n')
    cursor = folder.path / ".rankcast" / "recorder.cursor"
    for damage in (None, b'{"version":1,"off', b'{"version":1,"offset":-4}', b"[]"):
        if damage:
            cursor.write_bytes(damage)
        export(folder.path, "recorder", {})
        assert recorded(folder) == [0, 1, 2]
    cursor.write_text('{"version":2}')
    with pytest.raises(ValueError, match="upgrade rankcast"):
        export(folder.path, "recorder", {})


def test_a_file_system_without_locks_will_do(folder, monkeypatch):
    def refuse(*_):
        raise OSError(37, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    folder.scalars("a", [0])
    export(folder.path, "recorder", {})
    assert recorded(folder) == [0]


def test_a_plug_in_that_cannot_be_imported_is_reported(drive):
    driver = drive("broken")
    driver.until(lambda: driver.err)
    assert "No module named 'absent'" in driver.err[0]


def test_secrets_in_a_sinks_error_are_hidden(folder, drive, tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "open-sesame")
    (tmp_path / "start").write_text("open-sesame refused at\nhttps://me:pw@example.invalid")
    driver = drive("recorder")
    driver.until(lambda: driver.err)
    assert driver.exporter.error == "RuntimeError: *** refused at https://***@example.invalid"


def test_a_flapping_sink_does_not_flood_and_a_lasting_failure_is_still_told():
    health, said = Health("s"), []
    for second in range(100):
        health.failure = None if second % 2 else "down"
        said.append(health.news(second))
    assert len(list(filter(None, said))) == 6
    health.failure = "down"
    assert health.news(100) is None and "down" in health.news(700)
