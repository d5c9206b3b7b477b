"""How a job ended, as `read`, `rankcast status` and W&B tell it."""

import json
import os
import shutil
import signal
import textwrap

import pytest

import rankcast
from rankcast_core.runfolder import layout
from tests.support import jobs, wandb_log
from tests.support.trainer import crash, manifest

START = """
import atexit, multiprocessing, os, signal, sys, rankcast

def begin():
    run = rankcast.init("run", sinks=sys.argv[1:])
    run.scalar("loss", 1.0, 7)
    print(os.getpid(), flush=True)
    return run

def fail():
    run = begin()
    raise ValueError("bad batch")
"""
ENDINGS = {
    "returning": ("begin()", "finished", None),
    "exit 0": ("run = begin(); sys.exit(0)", "finished", None),
    "an exception": ("fail()", "failed", "ValueError: bad batch"),
    "under the user's hook": ("sys.excepthook = lambda *_: print('mine'); fail()", "failed", "ValueError: bad batch"),
    "in a with block": ("with begin(): raise ValueError('bad batch')", "failed", "ValueError: bad batch"),
    "before a finally": ("run = begin()\ntry: 1 / 0\nfinally: run.close()", "failed", "ZeroDivisionError"),
    "handled": ("run = begin()\ntry: 1 / 0\nexcept ZeroDivisionError: pass\nrun.close()", "finished", None),
    "training in an except block": ("try: 1 / 0\nexcept ZeroDivisionError:\n with begin(): pass", "finished", None),
    "exit 3": ("def main():\n run = begin(); sys.exit(3)\nmain()", "failed", "exit code 3"),
    "the built-in exit": ("def main():\n run = begin(); exit(3)\nmain()", "failed", "exit code 3"),
    "closed by an exit hook": ("atexit.register(begin().close); 1 / 0", "failed", "ZeroDivisionError"),
    "exit 3 in a with block": ("with begin(): raise SystemExit(3)", "failed", "exit code 3"),
    "an exit that is caught": ("run = begin()\ntry: sys.exit(3)\nexcept SystemExit: pass", "finished", None),
    "printed, then exit 1": ("try: fail()\nexcept ValueError: sys.exit(1)", "failed", "ValueError: bad batch"),
    "in a forked rank": ("multiprocessing.get_context('fork').Process(target=fail).start()", "failed", "bad batch"),
    "ctrl-c": ("run = begin(); signal.raise_signal(signal.SIGINT)", "interrupted", "KeyboardInterrupt"),
    "sigterm": ("run = begin(); signal.raise_signal(signal.SIGTERM)", "lost", None),
    "sigkill": ("run = begin(); signal.raise_signal(signal.SIGKILL)", "lost", None),
}


def end(folder, name, *sinks):
    source = START + "signal.signal(signal.SIGINT, signal.default_int_handler)\n" + textwrap.dedent(ENDINGS[name][0])
    done = jobs.run_script(folder, source, "files", *sinks, check=False)
    jobs.wait_for(lambda: (folder / "run/run.json").exists() and jobs.status(folder / "run") is None)
    return done


@pytest.mark.parametrize("name", ENDINGS)
def test_the_outcome_is_recorded_with_the_rank_its_step_and_its_error(tmp_path, run_dir, name):
    done, (_, outcome, error) = end(tmp_path, name), ENDINGS[name]
    history = rankcast.read(run_dir)
    assert (history.outcome, history.keys(), history.counts["failed"]) == (outcome, ["loss"], 0)
    (launch,) = manifest(run_dir)["launches"]
    (rank,) = launch["processes"]
    assert launch["status"] == ("incomplete" if outcome == "lost" else "closed")
    assert (rank["host"], rank["pid"], rank["last_step"]) == (os.uname().nodename, int(done.stdout.split()[0]), 7)
    assert error in rank["error"] if error else "error" not in rank
    assert error is None or "exit code" in error or 'script.py", line' in rank["traceback"]
    assert ("mine" in done.stdout) == ("mine" in ENDINGS[name][0])
    ends = [line for line in map(json.loads, (run_dir / "events.jsonl").read_text().splitlines()) if "outcome" in line]
    assert [(line["kind"], line["outcome"]) for line in ends] == [("rank", outcome), ("end", outcome)]


@pytest.mark.parametrize(
    ("name", "words"),
    [("returning", "has finished"), ("an exception", "in fail"), ("sigkill", "was lost after step 7")],
)
def test_status_and_wandb_say_the_same(tmp_path, run_dir, name, words):
    end(tmp_path, name, "wandb")
    shown = jobs.cli("status", run_dir, check=False)
    assert words in shown.stdout
    is_good = name == "returning"
    assert ("finished" in shown.stdout) == (shown.returncode == 0) == (wandb_log.log(run_dir).exit_code == 0) == is_good


@pytest.mark.parametrize(("key", "is_good"), [("val/acc", False), ("loss", True)], ids=["an evaluator", "a second try"])
def test_status_tells_of_a_failure_until_a_later_launch_takes_its_keys_over(tmp_path, run_dir, key, is_good):
    end(tmp_path, "an exception")
    jobs.run_script(tmp_path, f"import rankcast; rankcast.init('run', sinks=['files']).scalar({key!r}, 1.0, 8)")
    jobs.wait_for(lambda: jobs.status(run_dir) is None)
    shown = jobs.cli("status", run_dir, check=False)
    assert (shown.returncode == 0) == ("has finished" in shown.stdout) == ("bad batch" not in shown.stdout) == is_good


def test_the_last_step_in_status_is_not_a_count_of_tokens(tmp_path, run_dir):
    source = """
        import rankcast
        with rankcast.init("run", sinks=["files"]) as run:
            for step in range(10):
                run.scalar("loss", 1.0, step), run.scalar("by_tokens", 1.0, 4096 * step)
    """
    jobs.run_script(tmp_path, source)
    jobs.wait_for(lambda: jobs.status(run_dir) is None)
    assert "1 closed finished 1 of 1 9 " in " ".join(jobs.cli("status", run_dir).stdout.split())


def test_no_signal_handler_is_installed_and_an_earlier_exit_hook_is_called(tmp_path):
    source = """
        import signal, sys, rankcast
        before, original = [signal.getsignal(number) for number in signal.valid_signals()], sys.exit
        sys.exit = lambda code: (print("chained"), original(code))
        run = rankcast.init("run", sinks=["files"])
        assert before == [signal.getsignal(number) for number in signal.valid_signals()]
        sys.exit(4)
    """
    done = jobs.run_script(tmp_path, source, check=False)
    assert (done.returncode, done.stdout, rankcast.read(tmp_path / "run").outcome) == (4, "chained\n", "failed")


def test_one_ranks_failure_shows_while_the_others_still_run(train, run_dir):
    zero, one = (train(rank=rank, world_size=2) for rank in (0, 1))
    zero("scalars(0, 3)"), one("scalars(0, 3), run.flush()")
    assert rankcast.read(run_dir).outcome == "running"
    one.send("1 / 0")
    one.process.wait()
    assert rankcast.read(run_dir).outcome == "failed"
    assert "rank 1 (host" in (shown := jobs.cli("status", run_dir).stdout) and "rank 0 (host" not in shown
    zero.process.send_signal(signal.SIGTERM)
    jobs.wait_for(lambda: jobs.status(run_dir) is None)
    (launch,) = manifest(run_dir)["launches"]
    assert [(it["rank"], it["outcome"]) for it in launch["processes"]] == [(1, "failed"), (0, "lost")]
    assert rankcast.read(run_dir).outcome == "failed"


def test_a_job_that_is_killed_with_its_daemon_is_lost_here_at_once_and_elsewhere_soon(train, run_dir, tmp_path):
    trainer = train()
    trainer("scalars(0, 3), run.flush()")
    crash(run_dir, [trainer])
    copy = shutil.copytree(run_dir, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    stored = manifest(copy)
    assert (stored["launches"][0]["outcome"], rankcast.read(copy).outcome) == ("running", "lost")
    assert "was lost" in jobs.cli("status", copy, check=False).stdout
    stored["launches"][0]["processes"][0]["fingerprint"] = "another host/1"
    for age, outcome in ((0, "running"), (200, "lost")):
        layout.write_manifest(copy, stored | {"updated": stored["updated"] - age})
        assert rankcast.read(copy).outcome == outcome
    jobs.cli("drain")
    assert manifest(run_dir)["launches"][0]["outcome"] == "lost"


def test_a_quiet_job_keeps_its_time_fresh(train, run_dir):
    train()("scalars(0, 1), run.flush()")
    first = manifest(run_dir)["updated"]
    jobs.wait_for(lambda: manifest(run_dir)["updated"] > first + 4)


def test_a_released_rank_and_a_released_folder_have_no_outcome(train, tmp_path, released):
    with jobs.daemon(tmp_path / "root") as daemon:
        old = train("job", address=daemon.address, env=released)
        old("scalars(0, 1)"), old.close()
        own = train(tmp_path / "own", env=released)
        own("scalars(0, 1)"), own.close()
    assert rankcast.read(tmp_path / "root/job").outcome is rankcast.read(tmp_path / "own").outcome is None
