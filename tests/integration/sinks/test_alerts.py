"""Alerts in TensorBoard and W&B, read back with their own readers."""

import html
import json

import pytest
from tensorboard import plugin_util

from rankcast_daemon.export.cursor import private_file
from rankcast_daemon.export.feeder import export
from tests.support import jobs, wandb_log
from tests.support.alerts import STACK, Hook, add, alert
from tests.support.folders import event, resumed, scalar
from tests.support.gallery import stored_rows
from tests.support.tensorboard import Reader, serve

LINE = "error (nonfinite): rank 2 has train/loss = NaN"
TAG = "rankcast_alerts/1.1_nonfinite"


def shown(run_dir):
    """By tag, the steps and the text that a browser would show."""
    reader, found = Reader(run_dir), {}
    for tag in reader.tags("text"):
        for item in reader.accumulator.Tensors(tag):
            page = plugin_util.markdown_to_safe_html(item.tensor_proto.string_val[0])
            inner = page.removeprefix("<pre><code>").removesuffix("\n</code></pre>")
            assert "<" not in inner
            found.setdefault(tag, []).append((item.step, html.unescape(inner)))
    return found


def private_events():
    crash = {"rank": 2, "host": "private_host", "outcome": "failed", "error": "private_error", "traceback": STACK}
    return [event("rank", **crash), event("end", outcome="failed")]


def test_tensorboard_has_each_version_once_however_it_is_restarted(folder):
    for line in (alert(), alert(detail="more"), *private_events(), alert(resolved=True), alert(2, "hm", step=None)):
        add(folder, line)
        export(folder.path, "tensorboard", {})
    private_file(folder.path, "tensorboard", "cursor").unlink()
    export(folder.path, "tensorboard", {})
    assert shown(folder.path) == {
        TAG: [(137, LINE), (137, LINE.replace("error", "resolved"))],
        "rankcast_alerts/1.2_nonfinite": [(0, "error (nonfinite): hm")],
    }
    assert not any(b"private_" in path.read_bytes() for path in (folder.path / "tensorboard").iterdir())


def test_tensorboard_shows_an_alert_as_typed_and_its_details_when_asked(folder):
    message, detail = "*a* __init__ <script>x</script> ![i](u) &amp; `b`", "```\n# not a title\n````\n| a |\n    世界"
    add(folder, alert(1, message, detail=detail))
    export(folder.path, "tensorboard", {"details": True})
    assert shown(folder.path) == {TAG: [(137, f"error (nonfinite): {message}\n\n{detail}")]}


@pytest.mark.parametrize("fast", [True, False], ids=["default loader", "other loader"])
def test_tensorboard_keeps_alerts_through_a_resume_and_they_hide_no_point(folder, fast):
    add(folder, *(scalar(key, step, 1.0) for step in range(6) for key in ("loss", TAG)), alert(step=4))
    add(folder, scalar("loss", 6, 1.0), alert(2, step=1))
    export(folder.path, "tensorboard", {})
    add(folder, resumed(2, 3), scalar("loss", 3, 2.0, launch=2), alert(launch=2, step=0))
    add(folder, *(scalar(key, 4, 2.0, launch=2) for key in ("loss", TAG)), scalar("last", 5, 0.0, launch=2))
    export(folder.path, "tensorboard", {})
    with serve(folder.path, fast=fast) as server:
        assert server.scalars("last")
        assert server.scalars("loss") == [(0, 1), (1, 1), (2, 1), (3, 2), (4, 2)]
        assert server.scalars(TAG) == [(0, 1), (1, 1), (2, 1), (4, 2)]
        tags = server.get("plugin/text/tags")["tensorboard"]
        texts = [server.get("plugin/text/text", run="tensorboard", tag=tag) for tag in sorted(tags)]
    assert [(text["step"], LINE in text["text"]) for (text,) in texts] == [(4, True), (1, True), (0, True)]


def test_wandb_offline_has_the_news_and_a_summary_and_nothing_private(folder, drive):
    folder.scalars("loss", range(3))
    add(folder, alert(), alert(1, "reworded"), alert(2, "<!channel> " + "x" * 5000, kind="user", level="warning"))
    add(folder, *private_events(), alert(1, "reworded", resolved=True))
    drive("wandb", {"mode": "offline"}).finish()
    log = wandb_log.log(folder.path)
    first, second, third = (record.alert for record in log.records if record.HasField("alert"))
    assert (first.title, first.text, first.level) == (LINE, LINE, "ERROR")
    assert second.level == "WARN" and len(second.title) < 64 and len(second.text) < 4096 and "<!" not in second.text
    assert (third.text, third.level) == ("resolved (nonfinite): reworded", "INFO")
    summary = {item.key: item.value_json for record in log.records for item in record.summary.update}
    assert json.loads(summary["rankcast_alerts/1"]) == third.text
    assert log.series("loss") == [(0, 0), (1, 1), (2, 2)] and log.exit_code == 1
    files = [path for path in (folder.path / "wandb").rglob("*") if path.is_file()]
    assert files and not any(b"private_" in path.read_bytes() for path in files)


def test_wandb_online_is_told_once_with_details_when_asked(folder, drive, wandb_server):
    folder.scalars("loss", range(3))
    add(folder, alert())
    drive("wandb", {"details": True}).finish()
    add(folder, alert(detail="more"), *private_events())
    drive("wandb", {"details": True}).finish()
    add(folder, alert(2, "boom", kind="crash"))
    drive("wandb").finish()
    run = wandb_server.run
    told = [(it["text"], it["severity"]) for it in run.alerts]
    assert told == [(f"{LINE}\n\n{STACK}", "ERROR"), ("error (crash): boom", "ERROR")]
    assert run.summary["rankcast_alerts/1"] == f"{LINE}\n\nmore" and run.summary["rankcast_alerts/2"] == told[1][0]
    assert run.series("loss") == [(0, 0), (1, 1), (2, 2)] and run.exit_code == 1


def test_a_jobs_nan_and_crash_reach_every_sink_with_no_traceback(tmp_path, wandb_server):
    script = """
        import rankcast

        def load():
            raise KeyError("no such sample")

        with rankcast.init("run", sinks=["tensorboard", "wandb", "webhook"]) as run:
            run.scalar("loss", 1.0, 0)
            run.scalar("loss", float("nan"), 1)
            run.flush()
            load()
    """
    with Hook() as hook:
        jobs.run_script(tmp_path, script, env={"RANKCAST_WEBHOOK_URL": hook.url}, check=False)
        jobs.wait_for(lambda: jobs.status(tmp_path / "run") is None)
    texts = [text for versions in shown(tmp_path / "run").values() for _, text in versions]
    for told in (hook.texts, texts, [it["text"] for it in wandb_server.run.alerts]):
        assert "(nonfinite)" in told[0] and "(crash)" in told[-1] and "no such sample" in told[-1]
        assert "Traceback" not in str(told)
    assert "Traceback" not in str(vars(wandb_server.run))
    assert [kind for kind, *_ in stored_rows(tmp_path / "run")].count("alert") >= 2
