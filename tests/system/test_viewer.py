"""The served page in a real browser: the table of runs, the picker, a run's own page and the address."""

import math
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from rankcast_daemon.cli import main
from tests.support.alerts import alert
from tests.support.browser import PHONE
from tests.support.folders import append, event, scalar
from tests.support.gallery import picture, publish
from tests.support.viewer import make_run, served_page, serving
from tests.system.test_page_alerts import kept

SEED = 6364136223846793005
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def root(tmp_path):
    for started, (name, lr, seed, loss) in enumerate(
        [("run-10", 0.1, SEED, 0.25), ("run-9", 0.02, SEED + 1, 2.0), ("sweep/nan", 1e-05, 7, math.nan)], 10**9
    ):
        lines = [scalar("loss", 0, 9.0), scalar("loss", 5, loss), *[alert(step=5, key="loss")] * math.isnan(loss)]
        about = {"group": "wide", "tags": ["best"]} if loss < 1 else {}
        config = {"optim": {"lr": lr}, "seed": seed, "model": "unet"}
        make_run(tmp_path / name, lines, config, about, started, "failed" if math.isnan(loss) else "finished")
    return tmp_path


def names(page):
    return page.locator("#runs tbody .who a")


def column(page, label):
    heading = page.locator("#runs thead tr:last-child th").filter(has=page.get_by_title(label, exact=True))
    return page.locator(f"#runs tbody td:nth-child({heading.evaluate('cell => cell.cellIndex') + 1})")


def sort_by(page, label):
    page.locator("#runs thead").get_by_title(label, exact=True).click()


def place(page):
    page.wait_for_function("() => view.link({}) === (location.hash || '#')")
    return parse_qs(urlsplit(page.evaluate("location.href")).fragment)


def test_the_table_sorts_filters_and_picks_and_the_address_holds_it(root, open_viewer):
    page = open_viewer(root, "tab=runs")
    expect(names(page)).to_have_text(["nan", "run-9", "run-10"])
    expect(column(page, "loss")).to_have_text(["NaN", "2", "0.25"])
    expect(column(page, "Outcome")).to_have_text(["Failed", "Finished", "Finished"])
    expect(column(page, "Alerts")).to_have_text(["1", "–", "–"])
    expect(column(page, "seed")).to_have_text(["7", str(SEED + 1), str(SEED)])
    expect(page.locator("#runs th.setting")).to_have_text(["optim.lr", "seed"])
    for label, order in [
        ("loss", ["run-10", "run-9", "nan"]),
        ("loss", ["run-9", "run-10", "nan"]),
        ("optim.lr", ["nan", "run-9", "run-10"]),
        ("Name", ["nan", "run-9", "run-10"]),
        ("seed", ["nan", "run-10", "run-9"]),
    ]:
        sort_by(page, label)
        expect(names(page)).to_have_text(order)
    for typed, found in [
        ("failed", ["nan"]),
        ("BEST wide", ["run-10"]),
        ("optim.lr<0.05", ["nan", "run-9"]),
        (f"seed={SEED}", ["run-10"]),
        ("loss>0.1 -run-10", ["run-9"]),
        ("group=wide", ["run-10"]),
        ("nosuch=1", []),
        ("model=unet -sweep", ["run-10", "run-9"]),
    ]:
        page.fill("#filter", typed)
        expect(names(page)).to_have_text(found)
    page.get_by_title("Pick all of these runs").uncheck()
    expect(page.locator("#runs-compare")).to_be_disabled()
    page.locator("#runs").get_by_label("Show run-9").check()
    page.fill("#runs-columns", "los")
    assert place(page)["run"] == ["run-9"]

    page.reload()
    expect(names(page)).to_have_text(["run-10", "run-9"])
    expect(page.locator("#runs thead tr:last-child th").nth(5)).to_have_text("loss")
    expect(page.locator("#runs th.setting")).to_have_text(["seed"])
    page.locator("#runs").get_by_label("Show run-10").check()
    page.get_by_text("Compare 2 runs").click()
    expect(page.locator("#picker :checked")).to_have_count(2)
    assert len(set(page.evaluate("runs.selected.map((run) => run.color)"))) == 2
    page.go_back()
    expect(page.locator("#runs")).to_be_visible()


def test_runs_come_change_and_go_by_themselves(tmp_path, browser):
    with serving(tmp_path) as server, served_page(browser, server, "tab=runs") as page:
        expect(page.locator("#empty")).to_contain_text("no run in this folder yet")
        for folder in ("x/version_0", "y/version_0"):
            make_run(tmp_path / folder, [scalar(f"key{i:02}", 0, i) for i in range(30)])
        (tmp_path / MARKUP).mkdir()
        (tmp_path / MARKUP / "run.json").write_text("torn")
        expect(names(page)).to_have_text(["y/version_0", "x/version_0"])
        expect(page.locator("#runs-skipped")).to_contain_text(f"{MARKUP}: its run.json and events.jsonl are damaged")
        expect(page.locator("#runs-bar")).to_contain_text("26 more columns")
        page.fill("#runs-columns", "key29")
        append(tmp_path / "x/version_0", [scalar("key29", 1, 0.5)])
        expect(column(page, "key29")).to_have_text(["29", "0.5"])
        shutil.rmtree(tmp_path / "y")
        expect(names(page)).to_have_text(["version_0"])
        server.stop()
        expect(page.locator("#trouble")).to_contain_text("The server does not answer")


def test_a_troubled_run_leads_from_the_list_to_its_evidence(root, open_viewer):
    run = root / "sweep/nan"
    (run / "kept").mkdir()
    (run / "kept/a #1.npz").write_bytes(b"the batch")
    drawn = picture(run, "input", 5)
    append(run, [drawn, event("kept", "batch", 5, rank=2, path="kept/a #1.npz", files={"picture": drawn["path"]})])
    page = open_viewer(root, "tab=run")
    expect(page.locator("#alerts > summary")).to_contain_text("in 1 of 3 runs")
    page.locator("#alerts .brief button").click()
    expect(page.locator("#name")).to_have_text("nan")
    expect(page.locator("main > :visible h2").first).to_have_text("What went wrong")
    page.locator("#alerts li summary").first.click()
    expect(page.locator("#alerts pre").first).to_contain_text("raise KeyError(name)")
    page.wait_for_function("() => document.querySelector('#alerts img').naturalWidth === 8")
    with page.expect_download() as download:
        page.locator("#alerts a").click()
    assert (download.value.suggested_filename, download.value.path().read_bytes()) == ("a #1.npz", b"the batch")

    page.get_by_role("button", name="Curve at step 5").first.click()
    wanted = {"tab": ["curves"], "run": ["sweep/nan"], "mark": ["5"], "filter": ["loss"], "alerts": ["shut"]}
    assert place(page) == wanted
    expect(page.locator("#curves canvas").first).to_be_in_viewport()
    page.go_back()
    page.locator("#alerts").get_by_role("button", name="Pictures").first.click()
    expect(page.locator("#media img")).to_be_visible()
    assert place(page)["step"] == ["5"]


@pytest.mark.parametrize("source", ["disk", "server"])
def test_the_run_tab_is_the_same_from_either_source(tmp_path, source, request):
    about = {"name": MARKUP, "group": "g", "tags": ["a", "b"], "notes": "one\ntwo", "summary": {"tokens": SEED}}
    about["metrics"] = {"*": {"summary": "mean"}, "val/*s": {"summary": "max"}, "loss": {"summary": "min"}}
    keys = ("loss", "val/loss", "val/top1", "v")
    lines = [scalar(key, step, value) for key in keys for step, value in enumerate([2, 6, 1, 3])]
    lines += [scalar("loss", 4, math.nan), scalar("v", 4, math.inf)]
    lines += [event("about", about={"metrics": {"loss": {"x": "v"}}, "summary": {"test": {"top1": 0.5}}})]
    lines += [event("environment", rank=0, host="node1", environment={"command": "python train.py"})]
    lines += [kept(tmp_path, step, rank) for step, rank in ((3, 1), (2, 1), (3, 0))]
    make_run(tmp_path, lines, {"seed": SEED, "seeds": [SEED], "optim": {"lr": 1e-05}}, about)
    if source == "disk":
        page = request.getfixturevalue("page")
        page.goto(publish(tmp_path, []) + "#tab=run")
    else:
        page = request.getfixturevalue("open_viewer")(tmp_path, "tab=run")
    expect(page.locator("#run-about td:last-child")).to_have_text(
        [MARKUP, "g", "a, b", "one\ntwo", "python train.py", "node1"]
    )
    figures = {"loss": 1, "test.top1": 0.5, "tokens": SEED, "v": "Infinity", "val/loss": 6, "val/top1": 3}
    expect(page.locator("#run-summary tbody tr")).to_have_text([f"{key}{value}" for key, value in figures.items()])
    expect(page.locator("#config td:last-child")).to_have_text([str(SEED), f"[{SEED}]", "1e-05"])
    expect(page.locator("#alerts")).to_be_hidden()
    batches = ["batch, step 2, rank 1", "batch, step 3, rank 0", "batch, step 3, rank 1"]
    expect(page.locator("#run-kept a")).to_have_text(batches)
    (drawn := page.locator("#run-kept img").first).scroll_into_view_if_needed()
    expect(drawn).to_have_js_property("naturalWidth", 8)
    assert page.title() == f"{MARKUP} · rankcast"
    page.fill("#filter", "val/")
    expect(page.locator("#config .note")).to_have_text("0 of 3 match the filter")
    expect(page.locator("#run-summary tbody tr")).to_have_count(2)


def test_a_first_release_run_is_not_said_to_have_finished(tmp_path, page, open_viewer):
    run = shutil.copytree(Path(__file__).parents[1] / "formats/v1/run", tmp_path / "old")
    assert main(["report", str(run)]) == 0
    page.goto((run / "index.html").as_uri())
    for shown in (page, open_viewer(run, "tab=run")):
        expect(shown.locator("#status")).to_have_text("Closed")


def test_an_alert_says_whether_it_stands_and_what_evidence_it_has(tmp_path, open_viewer):
    make_run(tmp_path / "killed", [alert(kind="crash", detail="rank 2: no word")], started=2e9, outcome="lost")
    make_run(tmp_path / "recovered", [alert(resolved=True)])
    page = open_viewer(tmp_path, "tab=runs")
    expect(column(page, "Alerts")).to_have_text(["1", "1 resolved"])
    page.locator("#runs .badge").first.click()
    expect(page.locator("#alerts li summary")).to_have_text(["Details"])


def test_a_page_or_drawing_in_a_run_folder_does_not_run(root, browser):
    script = "<script>alert(1)</script>"
    (root / "run-9/page.html").write_text(script)
    (root / "run-9/page.png").write_text(f"<html>{script}")
    (root / "run-9/drawing.svg").write_text(f'<svg xmlns="http://www.w3.org/2000/svg">{script}</svg>')
    (root / "run-9/code.js").write_text("alert(1)")
    with serving(root) as server, served_page(browser, server) as page:
        load = """() => new Promise((done) => document.head.append(
          el("script", { src: "files/code.js?run=run-9", onload: () => done("ran"), onerror: () => done("refused") })
        ))"""
        assert page.evaluate(load) == "refused"
        for name in ("page.html", "drawing.svg"):
            with page.expect_download():
                page.evaluate(f"location.href = 'files/{name}?run=run-9'")
        page.goto(f"{server.origin}/files/page.png?run=run-9")
        assert page.locator("script").count() == 0


def test_a_phone_can_pick_runs_and_nothing_overflows_it(root, open_viewer):
    long = "a_very_long_name_without_any_spaces_" * 4
    about = {"name": long, "group": long, "tags": [long], "notes": long}
    make_run(root / "long", [scalar(long, 0, 1), alert(message=long, key=long)], {long: long}, about, 2e9, "lost")
    page = open_viewer(root, "tab=run", viewport=PHONE, has_touch=True, color_scheme="dark")

    def fits(selector):
        expect(page.locator(selector).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], selector

    fits("#config td")
    expect(page.locator("#picker")).to_be_hidden()
    page.tap("#picker-toggle")
    page.get_by_label(f"Open {long} alone").tap()
    fits("#alerts p.message")
    page.locator("nav button", has_text="Runs").tap()
    fits("#runs td.figure")
