"""Pictures, sounds, tables and texts in a real browser: from disk, and of several runs from the server."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.browser import PHONE
from tests.support.folders import append, event, histogram
from tests.support.gallery import picture, publish, sound, table
from tests.support.jobs import wait_for
from tests.system.test_page import at_step, choose, pixels

BIG = 6364136223846793005


@pytest.fixture(params=["disk", "server"])
def open_run(request, tmp_path):
    """Logs events in `tmp_path`, and opens that run from one source."""

    def opened(lines, place):
        address = publish(tmp_path, lines)
        if request.param == "server":
            return request.getfixturevalue("open_viewer")(tmp_path, place)
        page = request.getfixturevalue("page")
        page.goto(f"{address}#{place}")
        return page

    return opened


def has_red(page, selector, *reds):
    """Waits until the pictures have these colours. A page on disk may not read its own pixels."""
    images = page.locator(selector)
    expect(images).to_have_count(len(reds))
    wait_for(lambda: tuple(it[len(it) // 2, it.shape[1] // 2, 0] for it in map(pixels, images.all())) == reds)


def type_step(page, text):
    page.click("#step-label")
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def test_runs_stand_side_by_side_and_each_says_which_step_it_shows(tmp_path, open_viewer):
    for name, steps in {"a": (0, 10, 20, 30), "b": (0, 20), "c": (20, 25)}.items():
        lines = [picture(tmp_path / name, "out", step) for step in steps]
        lines += [histogram("grad", 0, [0, steps[-1]], [7]), event("text", "note", 0, text=f"run {name}")]
        append(tmp_path / name, lines)
    append(tmp_path / "d", [])
    page = open_viewer(tmp_path, "tab=media")
    captions = page.locator("#media figcaption")
    expect(captions).to_have_text(["step 30 · 8×6", "last logged at step 20 · 8×6", "last logged at step 25 · 8×6"])
    expect(page.locator("#media .lane-name")).to_have_text(["a", "b", "c"])
    expect(page.locator("#media .note")).to_have_text("3 of 4 runs")
    has_red(page, "#media img", 30, 20, 25)
    page.click("#common")
    expect(captions).to_have_text(["step 20 · 8×6"] * 3)
    type_step(page, "15")
    expect(captions).to_have_text(["last logged at step 10 · 8×6", "last logged at step 0 · 8×6", "starts at step 20"])
    has_red(page, "#media img", 10, 0)
    page.keyboard.press("ArrowLeft")
    at_step(page, 10)

    page.locator(".picture").nth(1).click()
    expect(page.locator("#zoom .run-label")).to_have_text(["a", "b", "c"])
    page.click("#zoom-all")
    expect(page.locator("#zoom figcaption")).to_contain_text("blast logged at step 0")
    page.keyboard.press("End")
    page.click("#zoom-close")
    expect(page.locator("#zoom")).to_be_hidden()
    at_step(page, 30)

    choose(page, "Text")
    expect(page.locator("#text pre")).to_have_text(["run a", "run b", "run c"])
    choose(page, "Histograms")
    expect(page.locator("#histograms canvas[aria-label='grad at step 0, from 0 to 30']")).to_have_count(3)


def test_a_held_step_and_a_zoom_are_in_the_address_and_a_new_run_shows_its_own_picture(tmp_path, open_run):
    page = open_run([picture(tmp_path, "out", step) for step in (100, 2000)], "tab=media")
    type_step(page, "soon")
    expect(page.locator("#step-typed")).to_have_attribute("aria-invalid", "true")
    page.keyboard.press("Escape")
    type_step(page, "2k")
    publish(tmp_path, [picture(tmp_path, "out", 3000)])
    expect(page.locator("#step")).to_have_attribute("max", "2")
    page.click(".picture")
    expect(page.locator("#zoom figcaption")).to_contain_text("8×6")
    for _ in range(4):
        page.keyboard.press("+")
    expect(page.locator("#zoom-fit")).to_have_text("25600%")
    page.locator(".scroller").evaluate("it => it.scrollTo(0, 0)")
    page.wait_for_url(re.compile(r"zoom-at=0\.3"))
    page.reload()
    expect(page.locator("#zoom-fit")).to_have_text("25600%")
    assert page.locator(".scroller").evaluate("it => it.scrollLeft + it.scrollTop") <= 2
    page.go_back()
    expect(page.locator("#zoom")).to_be_hidden()
    at_step(page, 2000)
    has_red(page, "#media img", 2000 % 256)

    old = page.get_attribute("#media img", "src")
    shutil.rmtree(tmp_path)
    publish(tmp_path, [picture(tmp_path, "out", 2000, Image.new("RGB", (8, 6), (7, 0, 0)))])
    expect(page.locator("#step")).to_have_attribute("max", "0")
    expect(page.locator("#media img")).not_to_have_attribute("src", old)
    has_red(page, "#media img", 7)


def test_a_table_sorts_filters_and_keeps_what_was_typed(tmp_path, open_run):
    red = Image.new("RGB", (4, 4), (200, 0, 0))
    rows = [["a*b*|<b>", BIG + 1, 0.5, red], ["cat 10", BIG, {"number": "NaN"}, None], ["cat 9", 3, -2.25, None]]
    lines = [
        table(tmp_path, "t", 1, ["<i>name", "seed", "top 1", "view"], rows, [0, 0, 2], ranks=2),
        table(tmp_path, "t", 1, ["top 1", "ok"], [[10, True]], [1], name="late.json", revision="late"),
        table(tmp_path, "t", 0, ["n"], [[n] for n in range(120)]),
    ]
    page = open_run(lines, "tab=tables")

    def column(number):
        return page.locator(f"#tables td:nth-child({number})")

    expect(page.locator("#tables th")).to_have_text(["rank", "<i>name", "seed", "top 1", "view", "ok"])
    expect(page.locator("#tables figcaption")).to_have_text("step 1 · 3 ranks")
    expect(column(1)).to_have_text(["0", "0", "1", "2"])
    expect(column(2)).to_have_text(["a*b*|<b>", "cat 10", "–", "cat 9"])
    for name, number, expected in [
        ("seed", 3, ["3", str(BIG), str(BIG + 1), "–"]),
        ("top 1", 4, ["-2.25", "0.5", "10", "NaN"]),
        ("top 1", 4, ["10", "0.5", "-2.25", "NaN"]),
        ("<i>name", 2, ["a*b*|<b>", "cat 9", "cat 10", "–"]),
    ]:
        page.locator("#tables th button", has_text=name).click()
        expect(column(number)).to_have_text(expected)
    for query, expected in {
        f"seed={BIG}": ["NaN"],
        '"top 1" >= 0.5': ["0.5", "10"],
        "CAT -rank=2": ["NaN"],
        "ok=true": ["10"],
        "-2.25": ["-2.25"],
        "|<b>": ["0.5"],
    }.items():
        page.fill(".row-filter", query)
        expect(column(4)).to_have_text(expected)
    page.click(".cell-picture")
    page.reload()
    expect(page.locator("#zoom figcaption")).to_contain_text("step 1 · view, row 1, rank 0")
    has_red(page, "#zoom img", 200)
    page.keyboard.press("Escape")
    expect(page.locator("#zoom")).to_be_hidden()
    expect(page.locator(".pager .note")).to_have_text("1 matching row, of 4")
    expect(page.locator("#tables th[aria-sort=ascending]")).to_have_text("<i>name")

    page.fill(".row-filter", "")
    page.click("#previous")
    expect(page.locator(".pager .note")).to_have_text("1–50 of 120 rows")
    for _ in range(2):
        page.get_by_label("Next rows").click()
    expect(column(1)).to_have_text([str(n) for n in range(100, 120)])


def test_markdown_is_rendered_and_nothing_in_it_runs_or_is_fetched(open_run):
    text = (
        "# Notes\n**bold** <img src=x onerror=alert(1)> [run](javascript:alert(2)) [docs](https://example.invalid/d)"
        " ![plot](https://example.invalid/p.png)\n\n| a |\n|--:|\n| 1 |\n\n```\n<script>alert(3)</script>\n```"
    )
    page = open_run([event("text", "n", text=text), event("text", "n", text="late", revision="late")], "tab=text")
    shown = page.locator(".markdown")
    expect(shown.locator("h3, strong, td, pre")).to_have_text(["Notes", "bold", "1", "<script>alert(3)</script>"])
    expect(shown.locator("p")).to_have_text(
        ["bold <img src=x onerror=alert(1)> [run](javascript:alert(2)) docs plot", "late"]
    )
    links = [link.get_attribute("href") for link in shown.locator("a").all()]
    assert links == ["https://example.invalid/d", "https://example.invalid/p.png"]
    assert shown.locator("img, script").count() == 0
    page.get_by_role("button", name="Source").click()
    assert page.text_content("#text pre") == f"{text}\n\nlate"


def test_tiles_name_their_ranks_and_a_tiny_picture_is_large_and_sharp(tmp_path, page):
    heat = np.random.default_rng(0).integers(0, 256, (5, 5, 3), np.uint8)
    tiles = {"tile_ranks": [0, 3], "tiles": [[0, 0, 20, 20], [20, 0, 20, 20]], "ranks": 2}
    lines = [
        picture(tmp_path, "gather", 0, Image.new("RGB", (40, 20)), **tiles),
        picture(tmp_path, "heat", 0, Image.fromarray(heat)),
    ]
    page.goto(publish(tmp_path, lines))
    expect(page.locator(".tile")).to_have_text(["rank 0", "rank 3"])
    whole, second = page.locator("#media img").first.bounding_box(), page.locator(".tile").last.bounding_box()
    assert second == pytest.approx(whole | {"x": whole["x"] + whole["width"] / 2, "width": whole["width"] / 2}, abs=1)
    page.get_by_role("button", name="Ranks", exact=True).click()
    page.mouse.move(second["x"] + 9, second["y"] + 9)
    expect(page.locator(".frame").first).to_have_attribute("title", "Tile 2, from rank 3")
    expect(page.locator(".tile").first).to_be_hidden()

    expect(page.locator("#media img").last).to_have_class("sharp")

    def is_large_and_sharp():
        large = pixels(page.locator("#media img").last)[2:-2, 2:-2]
        return len(large) > 300 and np.array_equal(*(np.unique(it.reshape(-1, 3), axis=0) for it in (large, heat)))

    wait_for(is_large_and_sharp)


def test_pictures_of_different_sizes_are_marked_and_zoom_to_the_same_area(tmp_path, page):
    lines = [picture(tmp_path, "out", step, Image.new("RGB", (side, side))) for step, side in ((0, 16), (1, 128))]
    page.goto(publish(tmp_path, lines) + "#compare=0")
    expect(page.locator("#media .note")).to_have_text("sizes differ")
    page.locator(".picture").first.click()
    expect(page.locator("#zoom .warn")).to_have_count(2)
    for _ in range(2):
        small, large = (image.bounding_box()["width"] for image in page.locator("#zoom img").all())
        assert 0.75 < small / large < 1.33
        page.keyboard.press("+")
    expect(page.locator("#zoom .warn")).to_have_text([re.compile(r"16×16 at \d{4}%"), re.compile(r"128×128 at \d{3}%")])


def test_every_picture_of_a_step_can_be_reached(tmp_path, page):
    lines = [picture(tmp_path, "batch", 0, name=f"{i}.png", captions=[f"<b>{i}"]) for i in range(11)]
    page.goto(publish(tmp_path, lines))
    expect(page.locator("#media figcaption")).to_contain_text("last 8 of 11")
    page.get_by_role("button", name="Show all").click()
    expect(page.locator(".caption")).to_have_text([f"<b>{i}" for i in range(11)])
    page.locator(".picture").nth(1).click()
    expect(page.locator("#zoom img")).to_have_attribute("src", re.compile(r"^1\.png"))


def test_a_sound_plays_on_when_a_newer_one_arrives_and_missing_files_are_named(tmp_path, open_run):
    lines = [sound(tmp_path, "a", 0, 600), sound(tmp_path, "lost", 0, 1), table(tmp_path, "t", 0, ["n"], [[1]])]
    lines.append(picture(tmp_path, "movie", 0, name="movie.mp4") | {"kind": "video"})
    page = open_run(lines, "tab=tables")
    for name in ("lost-0.wav", "movie.mp4"):
        (tmp_path / name).unlink()
    choose(page, "Media")
    expect(page.locator(".missing:visible")).to_contain_text(["lost-0.wav is missing", "movie.mp4"])
    expect(page.locator("#media :is(audio, video):visible")).to_have_count(1)
    player, caption = page.locator("audio").first, page.locator("#media figcaption").first
    player.evaluate("it => { it.muted = true; return it.play() }")
    publish(tmp_path, [sound(tmp_path, "a", 5, 1)])
    expect(caption).to_have_text("step 0Show step 5")
    assert player.evaluate("it => [it.paused, it.duration]") == [False, 600]
    player.evaluate("it => it.currentTime = 600")
    expect(caption).to_have_text("step 5")


def test_several_runs_fit_a_phone_and_long_keys_can_be_told_apart(tmp_path, open_viewer):
    keys = [f"validation/{'a_very_long_name' * 6}/{end}" for end in ("left", "right")]
    for run_dir in (tmp_path / "a", tmp_path / ("b" * 100)):
        lines = [picture(run_dir, key, 0, Image.new("RGB", (3000, 40))) for key in keys]
        lines += [table(run_dir, keys[0], 0, keys, [keys]), event("text", keys[0], text=f"# {keys[0]}")]
        append(run_dir, [*lines, histogram(keys[0], 0, [], [])])
    page = open_viewer(tmp_path, "tab=media&compare=0", viewport=PHONE, has_touch=True)
    expect(page.locator("#media h2")).to_have_text(keys)
    assert page.locator("#media h2").last.evaluate("it => it.scrollWidth <= it.clientWidth && it.clientHeight > 30")
    for tab, content in {"Media": "img", "Tables": "td", "Histograms": "canvas", "Text": "h3"}.items():
        choose(page, tab)
        expect(page.locator(f"#{tab.lower()} .lane:last-child {content}").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], tab
