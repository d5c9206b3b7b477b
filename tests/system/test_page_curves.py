"""Curves, ranks and system figures in Chromium, from the server and from a run's own page."""

import base64
import contextlib
import csv
import io
import itertools
import math

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.browser import PHONE, offline_page
from tests.support.curves import curve, figures, ranked, world
from tests.support.folders import append, event, launch, scalar, tangle
from tests.support.gallery import picture, publish
from tests.support.viewer import served_page, serving

on_both = pytest.mark.parametrize("source", ["disk", "server"])
FORMULA = '=HYPERLINK("x"), or not'
LONG = "gradients/model.encoder.layers.11.self_attention.output_projection."
SPIKE, NAN, MARGINS = 3751, 1250, (56, 14)
# A heat map takes its height once it knows its ranks, and is then painted again.
IS_PAINTED = """card => {
    const { height, clientHeight } = card.querySelector("canvas");
    return card.ariaBusy === "false" && height === clientHeight;
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("runs"), np.random.default_rng(0)
    loss = 1 + rng.random(5000) / 10
    loss[[SPIKE, NAN]] = 9, math.nan
    publish(root / "long", [*curve("loss", loss), *(picture(root / "long", "view", it) for it in (0, SPIKE, 4999))])
    odd = [launch(1), *curve("signed", [1, 0, -2, 10, 100]), *curve("negative", [-1, -2]), *curve(FORMULA, [-1.5])]
    odd += [*curve("again", [1, 1, 1, 1, 1]), *curve("val/loss", [3, 2], [1, 3]), *curve("epoch", [7, 8], [1, 3])]
    odd += [*curve("flat", [0.1] * 500), event("about", about={"metrics": {"val/*": {"x": "epoch"}}})]
    publish(root / "odd", [*odd, launch(2), *curve("again", [5, 5, 5], [2, 3, 4], launch=2)])
    for number, (lr, value) in enumerate([(0.1, 1), (0.1, 3), (0.2, 10)]):
        append(root / f"seed{number}", [event("config", config={"lr": lr}), *curve("loss", [value] * 5)])
    for name, size in (("four", 4), ("wide", 1024)):
        matrix = 1 + rng.random((100, size)) / 100
        matrix[40:60, size * 3 // 5] = 5
        lines = [world(size), *ranked(root / name, "loss", matrix)]
        lines += [figures(host, 9.0 + at, {"memory/used_bytes": 2e9 * (at + 1)}) for at in (0, 1) for host in "ab"]
        publish(root / name, lines)
    many = [scalar(f"{LONG}{i}.{end}", 0, i) for i in range(1000) for end in ("weight", "bias")]
    publish(root / "many", [*many, scalar("train/loss", 0, 1)])
    with serving(root) as server:
        yield server


@pytest.fixture
def visit(server, browser):
    """Open a run's page from a source, at a place."""
    with contextlib.ExitStack() as stack:

        def visit(source, run, place="tab=curves", **options):
            if source == "server":
                page = stack.enter_context(served_page(browser, server, f"run={run}&{place}", **options))
            else:
                page = stack.enter_context(offline_page(browser, **options))
                page.goto(f"{(server.runs.root / run / 'index.html').as_uri()}#{place}")
            return drawn(page)

        yield visit


def drawn(page):
    page.wait_for_function(
        "() => document.querySelector('.plot[aria-busy=false]') && !document.querySelector('.plot[aria-busy=true]')"
    )
    return page


def card(page, title):
    found = page.locator(".plot:visible").filter(has=page.get_by_role("heading", name=title, exact=True))
    found.evaluate("node => node.scrollIntoView({ block: 'center' })")
    page.wait_for_function(IS_PAINTED, arg=found.element_handle())
    return found


def spot(card, across, down=0.5):
    """A place on the screen, from shares of the plot's range and height."""
    box = card.get_by_role("img").bounding_box()
    return box["x"] + MARGINS[0] + across * (box["width"] - sum(MARGINS)), box["y"] + 10 + down * (box["height"] - 32)


def pixels(card):
    """The canvas's own, on white, from the plot's left edge to its right."""
    data = card.get_by_role("img").evaluate("canvas => canvas.toDataURL()").partition(",")[2]
    found = np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGBA"))[:, MARGINS[0] : -MARGINS[1]]
    return 255 - (255 - found[..., :3]) * (found[..., 3:] / 255)


def places(card, rows, strength=18):
    """Where across the plot these rows have a colour that is not a grey, as shares of its width."""
    is_ink = np.ptp(pixels(card)[rows], axis=2) > strength
    return np.flatnonzero(is_ink.any(0)) / is_ink.shape[1]


def saved(card, kind):
    with card.page.expect_download() as download:
        card.get_by_role("button", name=kind).click()
    return download.value.path().read_bytes()


def table(card):
    return list(csv.DictReader(io.StringIO(saved(card, "CSV").decode("utf-8-sig"), newline="")))


@on_both
def test_a_spike_and_a_nan_outlast_smoothing_zooming_and_a_reload(visit, source):
    page = visit(source, "long")
    loss = card(page, "loss")
    page.locator("#smoothing").fill("3")
    expect(loss).to_contain_text("1 not finitesmoothed")
    assert places(loss, slice(22, 40)) == pytest.approx(SPIKE / 5000, abs=0.01) and len(places(loss, slice(22, 40)))
    assert places(loss, slice(0, 5)).mean() == pytest.approx(NAN / 5000, abs=0.01)
    page.mouse.move(*spot(loss, 0.7))
    page.mouse.down()
    page.mouse.move(*spot(loss, 0.9))
    page.mouse.up()
    page.click("#log-scale")
    page.wait_for_url("**/*#*smooth=0.999&range=3*log=1")
    before = pixels(card(drawn(page), "loss"))
    assert places(loss, slice(22, 40)).mean() == pytest.approx(0.25, abs=0.02) and not len(places(loss, slice(0, 5)))
    page.reload()
    assert np.array_equal(pixels(card(drawn(page), "loss")), before)
    page.go_back()
    expect(page.locator("#all-steps")).to_be_disabled()


@on_both
def test_the_pointer_snaps_to_a_spike_or_a_nan_and_leads_to_its_pictures(visit, source):
    page = visit(source, "long")
    loss = card(page, "loss")
    expect(page.locator("nav button", has_text="Media")).to_be_visible()
    page.fill("#mark", "77")
    expect(loss.locator(".note")).to_contain_text("step 77")
    loss.get_by_role("img").press("End")
    expect(loss.locator(".note")).to_contain_text("step 4,999")
    for step, text in ((NAN, "NaN"), (SPIKE, "9")):
        left, top = spot(loss, step / 4999, 0.9)
        page.mouse.move(left + 3, top)
        expect(loss.locator(".note")).to_have_text(f"{text} step {step:,}")
    expect(loss.locator(".tip")).to_contain_text("pictures")
    page.mouse.click(left + 3, top)
    expect(page.locator("#media figcaption")).to_contain_text(f"step {SPIKE:,}")


@on_both
def test_what_a_plot_cannot_show_plainly_is_marked(visit, source):
    page = visit(source, "odd", "tab=curves&log=1")
    expect(signed := card(page, "signed")).to_contain_text("2 zero or negative")
    assert set(places(signed, slice(186, 189)).round(1)) <= {0.2, 0.3, 0.5} and len(places(signed, slice(186, 189))) > 3
    expect(card(page, "negative")).to_contain_text("linear: nothing above zero")
    expect(again := card(page, "again")).to_contain_text("launch 2 began again at step 2")
    first_launch = slice(170, 190)
    assert places(again, first_launch).max() > 0.95 and places(again, first_launch, 85).max() < 0.3
    assert not len(places(again, slice(60, 150), 40))  # no line joins the two launches
    expect(val := card(page, "val/loss")).to_contain_text("x: epoch")
    assert [(row["x: epoch"], row["step"], row["value"]) for row in table(val)] == [("7", "1", "3"), ("8", "3", "2")]
    (row,) = table(card(page, FORMULA))
    assert (row["key"], row["value"]) == (f"'{FORMULA}", "-1.5")
    page.locator("#smoothing").fill("1")
    expect(flat := card(page, "flat")).to_contain_text("smoothed")
    assert len(places(flat, slice(96, 103))) > 100 and not len(places(flat, np.r_[10:96, 103:188]))
    page.select_option("#x-axis", "key:epoch")
    expect(card(page, "signed")).to_contain_text("1 with no epochx: epoch, as last logged")


def test_a_saved_plot_has_the_logged_points_and_not_the_drawn_ones(visit):
    loss = card(visit("server", "long", "tab=curves&smooth=0.9&range=1000:4000"), "loss")
    rows = {int(row["step"]): float(row["value"]) for row in table(loss)}
    assert list(rows) == list(range(1000, 4001)) and rows[SPIKE] == 9 and math.isnan(rows[NAN])
    assert rows[1001] == 1 + np.random.default_rng(0).random(5000)[1001] / 10
    found = np.asarray(Image.open(io.BytesIO(saved(loss, "PNG"))).convert("RGB")).astype(int)
    spike = np.flatnonzero((np.ptp(found[200:300], axis=2) > 25).any(0)[200:]) + 200
    assert found.shape[1] == 1920 and spike.mean() / 1920 == pytest.approx(0.9, abs=0.02)


def test_runs_are_overlaid_or_grouped_and_follow_their_folders(visit, server):
    page = visit("server", "seed0&run=seed1&run=seed2")
    loss = card(page, "loss")
    page.mouse.move(*spot(loss, 0.5, 0.75))
    expect(loss.locator(".entry")).to_have_text(["seed210", "seed13", "seed01"])
    expect(loss.locator(".chosen")).to_have_text("seed13")
    page.select_option("#group-by", "config:lr")
    expect(loss).to_contain_text("mean and min–max of runs")
    expect(page.locator("#curves .legend > *")).to_have_text(["lr = 0.1 · 2 runs", "lr = 0.2 · 1 run"])
    page.mouse.move(*spot(loss, 0.5, 0.85))
    expect(loss.locator(".chosen")).to_have_text("lr = 0.12")
    expect(loss.locator(".detail")).to_have_text(["mean of 2 of 2 runs", "highest 3, seed1", "lowest 1, seed0"])
    assert {(row["group"], row["value"]) for row in table(loss)} == {
        ("lr = 0.1", "1"),
        ("lr = 0.1", "3"),
        ("lr = 0.2", "10"),
    }
    append(server.runs.root / "seed2", [scalar("loss", 5, math.inf)])
    expect(loss).to_contain_text("1 not finite")


def test_the_tip_gives_every_runs_value_at_the_very_step(visit, server):
    append(server.runs.root / "ramp", curve("loss", np.arange(5000) / 10_000))
    page = visit("server", "long&run=ramp")
    loss = card(page, "loss")
    page.mouse.move(*spot(loss, SPIKE / 4999, 0.2))
    expect(loss.locator(".entry")).to_have_text(["long9", f"ramp{SPIKE / 10_000}"])


def test_one_click_on_a_map_of_1024_ranks_gives_the_odd_ones_curve(visit):
    page = visit("server", "wide")
    loss = card(page, "loss")
    assert places(loss, slice(30, 60)) == pytest.approx(0.5, abs=0.12) and len(places(loss, slice(30, 60)))
    loss.get_by_role("button", name="Ranks").click()
    heat = card(page, "Ranks by step")
    hot = pixels(heat)
    rows, columns = np.nonzero(hot[..., 0] - hot[..., 2] > 150)
    assert (rows.mean() - 10) / (len(hot) - 32) == pytest.approx(0.6, abs=0.01)
    assert columns.mean() / hot.shape[1] == pytest.approx(0.5, abs=0.02)
    left, top = spot(heat, 0.5, 0.6)
    page.mouse.click(left, top + 2)
    page.wait_for_url("**/*#*rank=614")
    own = [float(row["value"]) for row in table(card(page, "loss")) if row["rank"] == "614"]
    assert len(own) == 100 and own[40:60] == [5] * 20 and max(own[:40]) < 1.1


@on_both
def test_an_alerts_address_leads_to_its_rank_and_figures_go_by_host(visit, source):
    page = visit(source, "four", "tab=ranks&key=unknown&rank=2&mark=50")
    expect(loss := card(page, "loss")).to_contain_text("step 50 · 4 ranks")
    page.mouse.move(*spot(loss, 0.5, 0.05))
    expect(loss.locator(".chosen")).to_have_text("rank 25")
    for shown in (loss, card(page, "Ranks by step")):
        assert ("rankcast view" in shown.text_content()) == (source == "disk")
    page.locator("nav button", has_text="System").click()
    expect(memory := card(page, "memory/used_bytes")).to_contain_text("2 hosts")
    page.select_option("#system-host", "b")
    expect(memory.locator(".note")).to_have_text("4 GB")
    assert [(row["host"], row["time"]) for row in table(memory)] == [("b", "9"), ("b", "10")]


def test_runs_that_share_hosts_count_them_once_and_ranks_begin_with_their_common_loss(tmp_path, open_viewer):
    for name, key in (("a", "aux_loss"), ("b", "loss"), ("c", "loss")):
        lines = [figures(host, 9.0, {"memory/used_bytes": 2e9}) for host in "xy"]
        append(tmp_path / name, [world(2), *ranked(tmp_path / name, key, np.ones((3, 2))), *lines])
    page = open_viewer(tmp_path, "tab=ranks")
    expect(page.locator("#ranks-key")).to_have_value("loss")
    page.locator("nav button", has_text="System").click()
    expect(card(page, "memory/used_bytes").locator(".remarks")).to_have_text("3 runs, 2 hosts")


def test_a_zoom_of_many_runs_gives_each_plot_its_own_lines(tmp_path, open_viewer):
    names = [f"r{number}" for number in range(11)]
    for number, name in enumerate(names):
        lines = [ranked(tmp_path / name, key, np.full((9, 2), 100 * at + number)) for at, key in enumerate("abcd")]
        append(tmp_path / name, [world(2), *itertools.chain(*lines)])
    page = open_viewer(tmp_path, "&".join(f"run={name}" for name in names))
    expect(card(page, "a").locator(".remarks")).to_have_text("no bands past 10 runs")
    page.click("#bands")
    expect(card(page, "a").locator(".remarks")).to_be_empty()
    card(page, "d").get_by_role("img").press("+")
    expect(page.locator("#all-steps")).to_be_enabled()
    (last := card(page, "d")).get_by_role("img").press("End")
    expect(last.locator(".entry")).to_have_text([f"r{number}{300 + number}" for number in range(7, -1, -1)])


@on_both
def test_a_curve_that_is_too_short_to_smooth_says_so(visit, source):
    page = visit(source, "odd", "tab=curves&smooth=0.9")
    expect(card(page, "signed").locator(".remarks")).to_have_text("too few points to smooth")
    expect(card(page, "flat").locator(".remarks")).to_have_text("smoothed")


def test_two_thousand_long_keys_fold_and_can_be_told_apart_on_a_phone(visit):
    page = visit("server", "many", viewport=PHONE, has_touch=True, color_scheme="dark")
    expect(page.locator("#curves .plot")).to_have_count(1)
    page.locator(".fold", has_text="gradients").tap()
    page.wait_for_url("**/*#*open=gradients*")
    page.get_by_text("Show 60 more of 1,940").tap()
    expect(page.locator("#curves .plot")).to_have_count(121)
    page.fill("#filter", "999")
    heading = (last := card(page, f"{LONG}999.bias")).locator("h2")
    assert heading.evaluate("it => it.scrollWidth <= it.clientWidth && it.scrollHeight <= it.clientHeight")
    page.touchscreen.tap(*spot(last, 0.5))
    expect(last.locator(".tip")).to_have_text("step 0many999")
    page.touchscreen.tap(*spot(last, 0.5))
    expect(page.locator("#mark")).to_have_value("0")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_both_sources_make_the_same_lines(visit, server):
    lines = [world(3), *ranked(server.runs.root / "tangle", "ranked", np.arange(90).reshape(30, 3) % 7)]
    lines += [scalar("ranked", 9, 20, revision="late", order=[1, 4]), *(it for it in tangle(1) if "value" in it)]
    publish(server.runs.root / "tangle", lines)
    asks = [(key, x) for key in ("mean", "ranked") for x in ("step", "key:sum")]
    ask = """asks => Promise.all(asks.map(async ([key, x]) => {
        const [line] = await lineRequests.ask("lines", [runs.selected[0].id], key, { x, smooth: 0.7, band: 1 });
        const names = "x y smooth launch time low high lowest highest nonfinite carried unplaced".split(" ");
        const numbers = names.map(name => [name, line[name]?.length === undefined ? line[name] : [...line[name]]]);
        const again = line.relaunches.map(it => it.step);
        return { ...Object.fromEntries(numbers), strokes: [...new Set(line.strokes)], again };
    }))"""
    for disk, served in zip(*(visit(it, "tangle").evaluate(ask, asks) for it in ("disk", "server")), strict=True):
        assert served["x"]
        for name, value in served.items():
            assert disk[name] == pytest.approx(value, nan_ok=True), name
