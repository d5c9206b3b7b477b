"""The webhook sink, against a hook on loopback."""

import socket
import traceback

import pytest

from rankcast_core import limits
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.base.settings import Settings
from rankcast_daemon.export.cursor import private_file
from rankcast_daemon.export.feeder import export
from tests.support import jobs
from tests.support.alerts import SECRET_PATH, STACK, Hook, add, alert
from tests.support.cluster import Daemon, get
from tests.support.trainer import crash, manifest, steps

VARIABLE = "RANKCAST_WEBHOOK_URL"


@pytest.fixture
def hook(monkeypatch):
    with Hook() as server:
        monkeypatch.setenv(VARIABLE, server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


def files_with_the_secret(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if b"0SECRET" in path.read_bytes()]


def test_only_news_is_posted_and_only_its_line(folder, hook):
    folder.scalars("loss", range(5))
    slow = {"kind": "straggler", "step": None, "key": None}
    add(
        folder,
        alert(1, "slow", level="warning", **slow),
        alert(1, "slow, reworded", level="warning", detail="more", **slow),
        alert(1, "slower", **slow),
        alert(1, "two are slow", ranks=[2, 3], **slow),
        alert(1, "two were slow", ranks=[2, 3], resolved=True, **slow),
        alert(1, "two were slow", ranks=[2, 3], resolved=True, detail="more", **slow),
        alert(1, "slow again", **slow),
        alert(2),
        {"kind": "alert", "launch": 1, "time": 1.0, "alert": "damaged"},
    )
    assert export(folder.path, "webhook", {}) == 0
    assert hook.texts == [
        "run: warning (straggler): slow",
        "run: error (straggler): slower",
        "run: error (straggler): two are slow",
        "run: resolved (straggler): two were slow",
        "run: error (straggler): slow again",
        "run: error (nonfinite): rank 2 has train/loss = NaN",
    ]
    about = {"kind": "nonfinite", "level": "error", "ranks": [2], "step": 137, "key": "train/loss", "resolved": False}
    assert hook.posts[-1]["alert"] == about | {"run": "run", "launch": 1, "id": 2, "time": 1000.0}
    assert "private_model" not in str(hook.posts) and set(hook.asked) == {SECRET_PATH}


def test_text_stays_text_and_details_go_only_when_asked_for(folder, hook):
    add(folder, alert(1, f"<!channel> @here <http://a|b> & \ud800 {hook.url}"), alert(2, detail="x" * 100_000))
    export(folder.path, "webhook", {"details": True})
    escaped = "&lt;!channel&gt; @\u200bhere &lt;http://a|b&gt; &amp; \\ud800 ***"
    assert hook.texts[0] == f"run: error (nonfinite): {escaped}\n\n{STACK}" and hook.posts[0]["mrkdwn"] is False
    assert len(hook.texts[1]) < 4000


def test_an_operator_can_keep_details_at_home_and_no_option_names_an_address():
    with pytest.raises(ValueError, match="has no option 'url'"):
        Settings().sinks_for({"webhook": {"url": "http://127.0.0.1:9"}})
    for sink in ("webhook", "wandb", "tensorboard"):
        with pytest.raises(ValueError, match=r"'details' of sink .* is not allowed"):
            Settings(allowed_options={sink: frozenset()}).sinks_for({sink: {"details": True}})


def test_nothing_is_posted_twice_through_failures_restarts_and_a_resume(folder, drive, hook):
    hook.answer = lambda _: 503 if len(hook.asked) % 2 else 200
    add(folder, alert(1, "a"), alert(2, "b"), alert(1, "a", resolved=True))
    driver = drive("webhook")
    driver.catch_up()
    assert "the hook answered 503" in driver.err[0] and "has recovered" in driver.err[-1]
    driver.exporter.kill()
    private_file(folder.path, "webhook", "cursor").unlink()
    folder.launch(resume_step=0)
    add(folder, alert(1, "c", launch=2))
    driver.finish()
    assert hook.texts == [
        "run: error (nonfinite): a",
        "run: error (nonfinite): b",
        "run: resolved (nonfinite): a",
        "run (launch 2): error (nonfinite): c",
    ]


def test_a_burst_is_bounded_and_crowds_out_nothing_else(folder, hook, monkeypatch):
    for number in range(1, 60):  # each by a new exporter
        add(folder, alert(number, f"note {number}", kind="user"))
        export(folder.path, "webhook", {})
    add(folder, alert(99, "boom", kind="crash"), *(alert(n, "over", kind="user", resolved=True) for n in (1, 50)))
    export(folder.path, "webhook", {})
    *burst, crash, resolved = hook.texts
    assert len(burst) == limits.WEBHOOK_POSTS and [text for text in burst if "left out" in text] == burst[-1:]
    assert (crash, resolved) == ("run: error (crash): boom", "run: resolved (user): over")
    monkeypatch.setitem(vars(TIMEOUTS), "webhook_burst", 0)
    add(folder, alert(100, "later", kind="user"))
    export(folder.path, "webhook", {})
    assert hook.texts[-1] == "run: error (user): later"


def test_a_message_that_the_hook_refuses_is_set_aside(folder, hook):
    hook.answer = lambda message: 400 if "bad" in message["text"] else 200
    add(folder, alert(1, "a"), alert(2, "bad"), alert(3, "c"))
    assert export(folder.path, "webhook", {}) == 1
    assert [text[-1] for text in hook.texts] == ["a", "c"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (302, "no redirect is followed"),
        (307, "no redirect is followed"),
        (404, "answered 404"),
        ("hang", "no answer in"),
        ("closed", "Connection refused"),
        ("tls", "cannot be reached"),
        ("", "is not set; set it"),
        (f"file://{SECRET_PATH}", "is no web address"),
        (f"http://127.0.0.1:9{SECRET_PATH} x", "is no web address"),
        (f"http://127.0.0.1:0SECRET{SECRET_PATH}", "is no web address"),
        (f"http://me:0SECRET@127.0.0.1:9{SECRET_PATH}", "is no web address"),
    ],
)
def test_an_error_says_why_and_never_where(folder, hook, monkeypatch, fault, words):
    add(folder, alert())
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        urls = {"closed": f"http://127.0.0.1:{unused.getsockname()[1]}{SECRET_PATH}", "tls": f"https{hook.url[4:]}"}
        if fault == "hang":
            monkeypatch.setitem(vars(TIMEOUTS), "webhook_post", 0.2)
            hook.answer = lambda _: hook.closing.wait() and 500
        elif isinstance(fault, int):
            hook.answer = lambda _: fault
        else:
            monkeypatch.setenv(VARIABLE, urls.get(fault, fault))
        with pytest.raises(OSError, match=words) as caught:
            export(folder.path, "webhook", {})
    told = "".join(traceback.format_exception(caught.value))
    assert VARIABLE in str(caught.value) and "0SECRET" not in told and "127.0.0.1" not in told
    assert set(hook.asked) <= {SECRET_PATH}


def test_the_commands_post_once_and_again_after_clean(folder, hook):
    add(folder, alert())
    for _ in range(2):
        jobs.cli("export", folder.path, "--to", "webhook")
    assert len(hook.posts) == 1
    jobs.cli("clean", folder.path, "--sink", "webhook", "--yes")
    jobs.cli("export", folder.path, "--to", "webhook")
    assert len(hook.posts) == 2


def test_a_job_without_the_variable_is_told_once_and_not_held(train, run_dir):
    trainer = train(sinks=["webhook"])
    trainer("scalars(0, 3)")
    assert trainer.close()["pending"] == 0
    (line,) = trainer.lines()
    assert f"{VARIABLE} is not set; set it" in line and steps(run_dir) == [0, 1, 2]


def test_a_jobs_own_daemon_posts_its_alerts(train, run_dir, hook, spool):
    trainer = train(sinks=["webhook"])
    trainer("run.alert('the data ran out', level='error')")
    jobs.wait_for(lambda: hook.posts)
    assert not files_with_the_secret(run_dir, spool)
    trainer.close()
    (text,) = hook.texts
    assert text.startswith("run: error (user): ") and "the data ran out" in text


def test_a_dead_hook_holds_up_nothing_and_its_alerts_can_be_posted_later(train, run_dir, hook, spool):
    hook.answer = lambda _: 503
    trainer = train(sinks=["webhook", "tensorboard"])
    trainer("run.alert('the data ran out'), scalars(0, 3)")
    assert trainer("run.flush()")["pending"] == 0
    status = jobs.cli("status", run_dir, "--json", check=False).stdout
    assert "answered 503" in status and not files_with_the_secret(run_dir, spool)
    assert trainer.close()["pending"] == 0
    assert len(trainer.lines("sink 'webhook' is failing")) == 1 and "0SECRET" not in trainer.stderr + status
    sinks = manifest(run_dir)["sinks"]
    assert "answered 503" in sinks["webhook"]["error"] and sinks["tensorboard"] == {"backlog": 0, "error": None}
    hook.answer = lambda _: 200
    jobs.wait_for(lambda: jobs.cli("export", run_dir, "--to", "webhook", check=False).returncode == 0)
    assert len(hook.posts) == 1


def test_a_shared_daemon_posts_for_every_run_to_its_own_address(tmp_path, train, hook, monkeypatch):
    monkeypatch.setenv(VARIABLE, hook.url + "-of-the-client")
    with Daemon(tmp_path, "[sinks.webhook]\n").running({VARIABLE: hook.url}) as daemon:
        trainer = train("unet", env={"RANKCAST_ADDRESS": daemon.address, "RANKCAST_KEYS": str(daemon.keys)})
        trainer("run.alert('the data ran out')")
        jobs.wait_for(lambda: hook.posts)
        metrics = get(daemon.http, "/metrics")[1]
        trainer.close()
    assert hook.asked == [SECRET_PATH] and not files_with_the_secret(tmp_path)
    assert 'rankcast_alerts_open{kind="user",level="warning",run="unet"} 1.0' in metrics and "0SECRET" not in metrics


@pytest.mark.parametrize("status", [200, 503])
def test_drain_posts_what_a_killed_job_left_or_says_that_it_cannot(train, run_dir, hook, status):
    trainer = train(sinks=["webhook"])
    trainer("scalars(0, 3), run.flush()")
    crash(run_dir, [trainer], "run.alert('last words')")
    hook.answer = lambda _: status
    done = jobs.cli("drain", run_dir, check=False)
    assert sum("last words" in text for text in hook.texts) == (status == 200)
    assert (done.returncode, "answered 503" in done.stderr) == (status != 200, status != 200)
