"""What went wrong, on a run's page in a real browser."""

import shutil

from PIL import Image
from playwright.sync_api import expect

from tests.support.alerts import STACK, alert
from tests.support.folders import event, launch, scalar
from tests.support.gallery import picture, publish
from tests.support.viewer import make_run
from tests.system.test_page import HOSTILE


def kept(run_dir, step, rank, key="batch", suffix=".npz", **fields):
    stem = f"kept/{key}/step-{step}-rank-{rank}"
    (run_dir / stem).parent.mkdir(parents=True, exist_ok=True)
    (run_dir / f"{stem}{suffix}").write_bytes(b"")
    Image.new("RGB", (8, 6)).save(run_dir / f"{stem}.png")
    return event("kept", key, step, rank=rank, path=f"{stem}{suffix}", files={"picture": f"{stem}.png"}) | fields


def test_a_healthy_run_shows_nothing_until_it_goes_wrong_and_then_follows_the_alert(page, tmp_path):
    others = [event("system", host="a", figures={"cpu": 1}), event("environment"), kept(tmp_path, 1, 0)]
    overflow = alert(9, "overflow", level="info", resolved=True)
    page.goto(publish(tmp_path, [launch(1), scalar("loss", 0, 1.0), *others, overflow]))
    expect(page.locator("nav button:visible")).to_have_text(["Curves1", "System1", "Run"])
    expect(page.locator("#alerts")).to_be_hidden()

    publish(tmp_path, [alert(time=5.0)])
    expect(page.locator("main > :visible h2").first).to_have_text("What went wrong")
    item = page.locator("#alerts li").first
    expect(item).to_contain_text("errornonfinite · rank 2 · step 137 · train/loss")
    expect(item.locator("pre")).to_be_hidden()
    item.locator("summary").click()
    assert item.locator("pre").inner_text() == STACK

    publish(tmp_path, [alert(time=5.0, resolved=True, detail="newer")])
    expect(item.locator("b")).to_have_text("error, resolved")
    expect(item.locator("pre")).to_be_visible()
    expect(page.locator("#alerts > summary")).to_contain_text("2 alerts, 2 resolved")


def test_alerts_come_in_order_of_cause_with_their_own_ranks_batches(page, tmp_path):
    lines = [
        launch(1),
        alert(1, "crash", kind="crash", time=1.0, ranks=list(range(0, 1024, 2))[2:], step=None, key=None),
        alert(2, "everyone", time=3.0, ranks=[], step=5),
        alert(3, "first", time=2.0),
        alert(4, "slow", kind="straggler", time=4.0, ranks=[1]),
        *(kept(tmp_path, step, rank) for step, rank in ((136, 2), (137, 2), (137, 1), (5, 3))),
        launch(2),
        alert(1, "next launch", launch=2, time=0.0),
    ]
    page.goto(publish(tmp_path, lines))
    expect(page.locator("#alerts .message")).to_have_text(["first", "everyone", "slow", "crash", "next launch"])
    items = page.locator("#alerts li").all()
    assert [item.locator("a").all_inner_texts() for item in items] == [
        ["batch, step 137, rank 2", "batch, step 136, rank 2"],
        ["batch, step 5, rank 3"],
        [],
        [],
        [],
    ]
    assert "no rank singled out" in items[1].inner_text() and "510 ranks · launch 1" in items[3].inner_text()
    assert items[0].locator("a").first.get_attribute("href") == "kept/batch/step-137-rank-2.npz"
    page.wait_for_function("() => document.querySelector('#alerts img').naturalWidth === 8")


def test_nothing_in_an_alert_runs(page, tmp_path):
    lines = [alert(n, text, kind=text, level=text, key=text, detail=text) for n, text in enumerate(HOSTILE)]
    lines += [kept(tmp_path, 1, 2, key=HOSTILE[0]), kept(tmp_path, 2, 2, suffix=".html"), event("alert", alert=[])]
    page.goto(publish(tmp_path, [launch(1), *lines]))
    expect(page.locator("#alerts li")).to_have_count(len(HOSTILE))
    assert page.locator("#alerts .message").all_text_contents() == HOSTILE
    assert page.locator("#alerts pre").all_text_contents() == HOSTILE
    assert set(page.locator("#alerts a").all_text_contents()) == {f"{HOSTILE[0]}, step 1, rank 2"}


def process(rank, outcome, **fields):
    return {"rank": rank, "host": "far", "pid": 1, "fingerprint": "", "outcome": outcome} | fields


def test_the_status_tells_the_true_ending_and_blames_no_innocent_rank(page, tmp_path):
    failed = [process(0, "failed", error="RuntimeError: peer gone", traceback=STACK), process(1, "lost")]
    crashed = {"outcome": "failed", "world_size": 2, "processes": failed}
    trainer = {"number": 1, "outcome": "failed", "processes": failed[:1], "last_steps": {"loss": 5}}
    evaluator = {"number": 2, "outcome": "finished", "last_steps": {"val": 5}}
    killed = {"outcome": "running", "world_size": 2, "processes": [process(rank, "running") for rank in (0, 1)]}
    for name, lines, of_launch, manifest, status, message in [
        ("named", [alert(kind="crash", ranks=[1], message="m")], crashed, {}, "Failed: rank 1", "m"),
        ("all", [alert(kind="crash", ranks=[], message="m")], crashed, {}, "Failed: RuntimeError: peer gone", "m"),
        ("two", [], {}, {"launches": [trainer, evaluator]}, "Failed: rank 0, RuntimeError: peer gone", "rank 0 failed"),
        ("copied", [], killed, {"updated": 1e9}, "Lost", "ranks 0–1 ended with no word, as when a job is killed"),
    ]:
        page.goto(publish(make_run(tmp_path / name, lines, **of_launch), [], **manifest))
        expect(page.locator("#status")).to_have_text(status)
        expect(page.locator("#alerts .message")).to_have_text([message])


def test_a_folder_that_is_deleted_and_run_again_shows_nothing_of_the_old_run(page, tmp_path):
    def run(name, width, *lines):
        batch = kept(tmp_path / "run", 137, 2)
        Image.new("RGB", (width, 6)).save(tmp_path / "run" / batch["files"]["picture"])
        lines = [batch, picture(tmp_path / "run", "input", 0, Image.new("RGB", (width, 6))), *lines]
        return publish(make_run(tmp_path / "run", lines, about={"name": name}), [])

    def shows(width):
        found = "['#media img', '#alerts img'].map((it) => document.querySelector(it)?.naturalWidth)"
        page.wait_for_function(f"() => {found}.join() === '{width},{width}'")

    page.goto(run("old", 8, alert(), alert(2, "only then")))
    shows(8)
    shutil.rmtree(tmp_path / "run")
    run("new", 9, alert())
    shows(9)
    expect(page.locator("#name")).to_have_text("new")
    expect(page.locator("#alerts li")).to_have_count(1)
