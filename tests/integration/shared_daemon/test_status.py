import json
import os
import pty
import select
import signal
import subprocess
import sys

import pytest
from rich.console import Console

import rankcast
from rankcast_daemon import cli
from rankcast_daemon.cli import status_view
from tests.support import jobs
from tests.support.cluster import free_port


@pytest.fixture
def status(capsys):
    def ask(*args):
        capsys.readouterr()
        code = cli.main(["status", *map(str, args)])
        out, err = capsys.readouterr()
        return code, json.loads(out) if "--json" in args else out, err

    return ask


def test_a_run_from_start_to_finish(tmp_path, status, monkeypatch):
    run_dir = tmp_path / "run"
    runs = [rankcast.init(run_dir, sinks="files", rank=rank, world_size=2) for rank in (0, 1)]
    runs[0].scalar("loss", 1, 9)
    runs[1].scalar("loss", 1, 4)
    pid = jobs.daemon_pid(run_dir)
    jobs.wait_for(lambda: jobs.status(run_dir)["runs"][0]["counts"]["accepted"] == 2)

    for args in ([run_dir], []):
        code, report, _ = status(*args, "--json")
        assert (code, report["state"], report["pid"]) == (0, "up", pid)
        assert [(rank["last_step"], rank["lag_steps"]) for rank in report["runs"][0]["ranks"]] == [(9, 0), (4, 5)]
    assert jobs.status(run_dir)["runs"][0]["world_size"] == 2
    shown = status(run_dir)[1]
    assert f"pid {pid}" in shown and "rank 1 is lagging by 5 steps" in shown
    with jobs.stopped(pid):
        code, _, said = status(run_dir, "--timeout", 0.2)
    assert code == 1 and "no daemon answers" in said

    runs[1].scalar("loss", 1, 9)
    for run in runs:
        run.close()
    jobs.wait_for(lambda: not jobs.is_running(pid))
    code, report, said = status(run_dir, "--json", "--watch")
    assert (code, report["state"], said) == (0, "finished", "")
    assert report["runs"][0]["counts"]["accepted"] == 3 and report["runs"][0]["launches"][0]["last_step"] == 9
    assert "has finished" in status(run_dir)[1]
    assert status()[0] == 1


def test_a_run_whose_rank_and_daemon_were_killed_is_down(tmp_path, status):
    source = "import rankcast; run = rankcast.init('run', sinks='files'); run.scalar('a', 1, 3); run.flush(); print()"
    with jobs.start_script(tmp_path, f"import sys; {source}; sys.stdout.flush(); input()") as rank:
        rank.stdout.readline()
        pid = jobs.daemon_pid(tmp_path / "run")
        with jobs.stopped(pid):
            rank.kill()
            os.kill(pid, signal.SIGKILL)
    jobs.wait_for(lambda: not jobs.is_running(pid))
    code, shown, said = status(tmp_path / "run")
    assert code == 1 and "1 accepted" in shown and "rankcast drain" in said


def test_what_is_not_there(tmp_path, status):
    code, report, said = status("--address", f"tcp://127.0.0.1:{free_port()}", "--json", "--timeout", 0.1)
    assert (code, report["state"], report["runs"]) == (1, "down", []) and "no daemon answers" in said
    assert "only for listening" in status("--address", "tcp://127.0.0.1:*")[2]
    assert status(tmp_path / "typo")[0] == 1 and not (tmp_path / "typo").exists()


def test_watch_redraws_a_terminal(daemon):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "rankcast_daemon", "status", "watched", "--watch"]
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 1 << 16))
        return text in screen

    runs = [rankcast.init("watched", rank=rank, world_size=2) for rank in (0, 1)]
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm"}) as watcher:
        try:
            runs[0].scalar("loss", 1, 5)
            runs[1].scalar("loss", 1, 3)
            jobs.wait_for(lambda: shows(b"rank 1 is lagging by 2 steps"))
            runs[1].scalar("loss", 1, 6)
            jobs.wait_for(lambda: shows(b"rank 0 is lagging by 1 step"))
        finally:
            watcher.terminate()
            runs[0].scalar("loss", 1, 6)
            for run in runs:
                run.close()
            os.close(ours)
            os.close(theirs)
    assert b"\x1b[2K" in screen


def test_among_a_thousand_ranks_the_laggards_are_shown_and_names_stay_text():
    counts = {"lag_bytes": 0, "silent_seconds": 0.1, "accepted": 1, "dropped": 0, "rejected": 0}
    ranks = [{"launch": 1, "rank": r, "state": "open", "last_step": 50, "lag_steps": 0} | counts for r in range(1023)]
    ranks[700] |= {"last_step": 8, "lag_steps": 42}
    ranks[900] |= {"state": "silent"}
    sinks = {"wandb": {"backlog": 2000, "error": "[/red]\x1b[2J"}}
    run = {"dir": "[bold]x", "counts": {}, "ranks": ranks, "sinks": sinks, "world_size": 1024}
    report = {"state": "up", "pid": 1, "version": "1", "opening": [], "runs": [run]}
    console = Console(width=80, force_terminal=False)
    with console.capture() as capture:
        console.print(status_view.draw(report, 24, with_error=False))
    shown = capture.get()
    assert len(shown.splitlines()) <= 24
    for text in ("rank 700 is lagging by 42", "900  silent", "not joined: rank 1023", "[bold]x", r"[/red]\x1b[2J"):
        assert text in shown


def test_a_shared_daemons_folder_points_to_the_address(daemon, status, monkeypatch):
    with rankcast.init("shared") as run, monkeypatch.context() as patch:
        run.scalar("loss", 1, 0)
        run.flush()
        patch.delenv("RANKCAST_ADDRESS")
        assert "pass --address" in status(daemon.root / "shared")[2]
        patch.setenv("RANKCAST_STATE", str(daemon.folder / "state"))  # as on the daemon's host
        code, report, _ = status(daemon.root / "shared", "--json")
    assert (code, report["state"], report["runs"][0]["counts"]["accepted"]) == (0, "shared", 1)
