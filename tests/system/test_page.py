import io
import re
import shutil
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import rankcast
from rankcast_core.runfolder import layout
from rankcast_daemon.cli import main
from rankcast_daemon.sinks.gallery import feed
from rankcast_daemon.sinks.gallery.status_feed import write_health
from tests.support import jobs
from tests.support.browser import PHONE, offline_page
from tests.support.folders import event, fold_vectors, histogram, launch, resumed, scalar, tangle, training
from tests.support.gallery import picture, publish, sound

HOSTILE = [
    "<img src=x onerror=alert(1)>",
    "</script><script>alert(2)</script>",
    '");alert(3);//\\',
    "a#b?c=%41&d ${alert(4)} \u2028",
    "__proto__",
    "قطة 猫 🐈",
]


def has_pictures(page, *steps):
    """Waits until the pictures of these steps have loaded, from left to right."""
    images = page.locator("#media img")
    expect(images).to_have_count(len(steps))
    for image, step in zip(images.all(), steps, strict=True):
        expect(image).to_have_attribute("src", re.compile(rf"step-0*{step}\b"))
        expect(image).to_have_js_property("complete", True)
        expect(image).not_to_have_js_property("naturalWidth", 0)


def choose(page, tab):
    page.locator("nav button", has_text=tab).click()


def at_step(page, step):
    expect(page.locator("#step-label")).to_have_text(f"step {step:,}")


def pixels(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("RGB")).astype(int)


def ink(canvas):
    """Where a chart has its accent colour."""
    found = pixels(canvas)
    return found[..., 2] - found[..., 0] > 60


@pytest.fixture
def two_keys(tmp_path, page):
    lines = [picture(tmp_path, "train/output", step) for step in (0, 10, 20, 30)]
    page.goto(publish(tmp_path, lines + [picture(tmp_path, "val/output", step) for step in (10, 30)]))
    expect(page.locator("#media img")).to_have_count(2)
    return page


def test_a_real_run_appears_while_it_trains(tmp_path, page):
    with rankcast.init(tmp_path, sinks=["files"], config={"lr": 0.25}) as run:
        run.images("train/input", np.zeros((2, 3, 8, 8), np.float32), 5)
        run.flush()
        page.goto((tmp_path / "index.html").as_uri())
        expect(page.locator("#status")).to_have_text("Live")
        has_pictures(page, 5)
        run.images("train/input", np.ones((2, 3, 8, 8), np.float32), 6)
    expect(page.locator("#status")).to_have_text("Finished")
    at_step(page, 6)
    choose(page, "Run")
    expect(page.locator("#config td")).to_have_text(["lr", "0.25"])
    expect(page.locator("#launches")).to_contain_text("1 of 1")


def test_one_slider_moves_every_key(two_keys):
    page = two_keys
    has_pictures(page, 30, 30)
    page.keyboard.press("ArrowLeft")
    has_pictures(page, 20, 10)
    expect(page.locator(".earlier figcaption")).to_contain_text("step 10")
    page.locator("#step").fill("0")
    has_pictures(page, 0)
    expect(page.locator(".absent")).to_have_text("starts at step 10")
    page.keyboard.press("Space")
    at_step(page, 30)
    expect(page.locator("#play")).to_have_attribute("aria-pressed", "false")
    has_pictures(page, 30, 30)


def test_comparing_and_filtering_survive_a_reload(two_keys):
    page = two_keys
    page.click("#compare")
    page.locator("#pinned").fill("1")
    page.click("#previous")
    has_pictures(page, 10, 20, 10, 10)
    page.keyboard.press("/")
    page.keyboard.type("OUT -val")
    page.wait_for_url("**/index.html#*filter=OUT+-val")
    page.reload()
    has_pictures(page, 10, 20)
    page.fill("#filter", "nothing")
    expect(page.locator("#empty")).to_have_text("No key here matches “nothing”.")


def test_zoom_makes_every_pixel_an_exact_square(tmp_path, page):
    noise = np.random.default_rng(0).integers(0, 256, (2, 15, 21, 3), np.uint8)
    page.goto(publish(tmp_path, [picture(tmp_path, "noise", i, Image.fromarray(noise[i])) for i in range(2)]))
    page.locator(".picture").press("Enter")
    page.wait_for_function("() => document.querySelector('#zoom img').style.width")
    page.keyboard.press("-")
    page.keyboard.press("ArrowLeft")
    at_step(page, 0)
    expect(page.locator("#zoom-fit")).to_have_text("3200%")
    jobs.wait_for(lambda: np.array_equal(pixels(page.locator("#zoom img")), noise[0].repeat(32, 0).repeat(32, 1)))
    page.keyboard.press("Escape")
    expect(page.locator("#zoom")).to_be_hidden()
    at_step(page, 0)
    page.click("#next")
    at_step(page, 1)


def test_a_live_page_follows_the_run_and_keeps_the_viewers_place(tmp_path, page, monkeypatch):
    monkeypatch.setattr(feed, "CHUNK_BYTES", 300)
    page.goto(publish(tmp_path, []))
    expect(page.locator("#empty")).to_have_text("Nothing has been logged here yet.")
    for step in (0, 1):
        publish(tmp_path, [picture(tmp_path, f"key{i}", step) for i in range(9)])
    at_step(page, 1)
    page.keyboard.press("ArrowLeft")
    page.locator(".picture").nth(4).focus()
    place = "[scrollY, document.activeElement.querySelector('img').alt]"
    before = page.evaluate(place)
    assert before[0] > 0

    publish(tmp_path, [picture(tmp_path, "key4", 2)])
    expect(page.locator("#step")).to_have_attribute("max", "2")
    feed.reset(tmp_path)
    for _ in range(2):  # so that the page has seen the feed empty, as it may during a report
        page.wait_for_event("request", lambda request: "head.js" in request.url)
    publish(tmp_path, [launch(2, resume_step=1)])
    assert main(["report", str(tmp_path)]) == 0
    expect(page.locator("#step")).to_have_attribute("max", "0")
    assert page.evaluate(place) == before


def test_health_changes_without_new_events(tmp_path, page):
    started = {"number": 1, "started": 1e9, "world_size": 4, "ranks": [0, 1, 3], "status": "running", "last_step": 7}
    page.goto(publish(tmp_path, [], launches=[started]))
    expect(page.locator("#status")).to_have_text("Live")
    page.clock.set_fixed_time(datetime.now() + timedelta(minutes=7.9))
    expect(page.locator("#status")).to_have_text(re.compile("Quiet for [78] min"))
    trouble = {
        "launches": [started | {"status": "closed"}],
        "counts": {"accepted": 9, "dropped": 1200, "late": 3},
        "sinks": {"wandb": {"backlog": 5, "error": HOSTILE[0]}},
    }
    write_health(tmp_path, layout.read_manifest(tmp_path) | trouble)
    expect(page.locator("#status")).to_have_text("Closed · 1,200 dropped · 1 sink error")
    page.click("#status")
    expect(page.locator("#sinks td")).to_have_text(["wandb", "5 bytes", HOSTILE[0]])
    expect(page.locator("#launches")).to_contain_text("3 of 4 (0–1, 3)")
    expect(page.locator("#records tr", has_text="late")).to_contain_text("3")


def test_an_open_page_follows_a_resume_in_three_units(tmp_path, page):
    def shows(*lengths):
        found = "['loss', 'epoch', 'tokens'].map(key => feed.store.groups.curves.get(key)?.points.length)"
        page.wait_for_function(f"() => {found}.join() === '{','.join(map(str, lengths))}'")

    page.goto(publish(tmp_path, [launch(1), *training(1, range(150))]))
    shows(150, 15, 150)
    publish(tmp_path, [resumed(2, 100), *training(2, range(100, 103))])
    shows(103, 10, 103)
    publish(tmp_path, training(2, range(103, 160)))
    shows(160, 16, 160)
    shutil.rmtree(tmp_path / "gallery")
    assert main(["report", str(tmp_path)]) == 0
    page.reload()
    shows(160, 16, 160)


def test_a_job_that_raised_shows_its_rank_and_traceback(tmp_path, page):
    source = f"import rankcast\nrun = rankcast.init('run', sinks=['files'])\nraise ValueError({HOSTILE[0]!r})"
    jobs.run_script(tmp_path, source, check=False)
    page.goto((tmp_path / "run/index.html").as_uri())
    expect(page.locator("#status")).to_have_text(f"Failed: rank 0, ValueError: {HOSTILE[0]}")
    page.click("#status")
    expect(page.locator("#run-ranks")).to_contain_text('script.py", line 3')
    page.screenshot(path=tmp_path / "failed.png", full_page=True)


def test_a_running_job_whose_daemon_has_stopped_writing_is_not_live(tmp_path, page):
    rank = {"rank": 0, "host": "far", "pid": 1, "fingerprint": "", "outcome": "running"}
    started = {"number": 1, "world_size": 1, "status": "running", "outcome": "running", "processes": [rank]}
    now = datetime.now()
    page.goto(publish(tmp_path, [], launches=[started], updated=now.timestamp()))
    for seconds, label in ((0, "Live"), (40, "No word for"), (200, "Lost")):
        page.clock.set_fixed_time(now + timedelta(seconds=seconds))
        expect(page.locator("#status")).to_contain_text(label)


def test_users_text_stays_text(tmp_path, page):
    run_dir = tmp_path / "<b>run #1 100%"
    lines = [event("config", config={text: {text: text} for text in HOSTILE})]
    for text in HOSTILE:
        lines += [picture(run_dir, text, 0), scalar(text, 0, 1), event("text", text, text=text)]
    lines.append(picture(run_dir, "named", 0, name="javascript:alert(5)#?.png"))
    page.set_viewport_size({"width": 1280, "height": 1600})
    page.goto(publish(run_dir, lines))
    expect(page.locator("#media img")).to_have_count(len(HOSTILE) + 1)
    page.wait_for_function("() => [...document.querySelectorAll('#media img')].every(i => i.naturalWidth === 8)")
    assert page.text_content("h1") == run_dir.name
    for tab, selector in [("Curves", "#curves h2"), ("Text", "#text pre"), ("Run", "#config td:last-child")]:
        choose(page, tab)
        if tab == "Text":
            page.get_by_role("button", name="Source").click()  # `__proto__` is bold in Markdown.
        expect(page.locator(selector)).to_have_count(len(HOSTILE))
        assert sorted(page.locator(selector).all_text_contents()) == sorted(HOSTILE)
    assert page.locator("body script, img[src=x]").count() == 0


def test_clips_and_sounds_play(tmp_path, page):
    av = pytest.importorskip("av")
    frames = [Image.new("RGB", (32, 16), (60 * i, 0, 0)) for i in range(4)]
    frames[0].save(tmp_path / "clip.gif", save_all=True, append_images=frames[1:])
    with av.open(str(tmp_path / "clip.mp4"), "w") as movie:
        stream = movie.add_stream("libx264", rate=4, width=32, height=16, pix_fmt="yuv420p")
        for frame in [*map(av.VideoFrame.from_image, frames), None]:
            movie.mux(stream.encode(frame))
    lines = [
        event("video", "gif", path="clip.gif"),
        event("video", "mp4", path="clip.mp4", files={"gif": "clip.gif"}),
        sound(tmp_path, "sound", 0, 0.5),
    ]
    page.goto(publish(tmp_path, lines))
    page.wait_for_function("() => document.querySelector('#media img')?.naturalWidth === 32")
    page.wait_for_function("() => document.querySelector('video').currentTime > 0")
    page.wait_for_function("() => document.querySelector('audio').duration === 0.5")


def test_histograms_and_graphs_are_shown(tmp_path, page):
    (tmp_path / "graph.pb").touch()
    lines = [histogram("grad", 0, [0, 1, 2], [9, 0], 4), event("graph", "net", path="graph.pb", text="Net\n  Conv2d")]
    page.goto(publish(tmp_path, [*lines, histogram("uneven", 0, [0, 1, 10], [1000, 1000])]))
    captions = ["step 0 · 9 values · 4 not finite", "step 0 · 2,000 values · bins made even"]
    expect(page.locator("#histograms figcaption")).to_have_text(captions)
    even, uneven = (ink(canvas)[100] for canvas in page.locator("#histograms canvas").all())
    assert even[len(even) // 3] and not even[len(even) * 2 // 3]
    assert uneven[: len(uneven) // 3].any() and not uneven[len(uneven) // 3 :].any()
    choose(page, "Text")
    assert page.text_content("#text pre") == "Net\n  Conv2d"


@pytest.mark.parametrize("seed", range(3))
def test_the_page_folds_events_as_read_does(tmp_path, page, seed):
    lines = tangle(seed, 1500)
    (tmp_path / "media/view").mkdir(parents=True)
    for name in (line["path"] for line in lines if "path" in line):
        (tmp_path / name).touch()
    page.goto(publish(tmp_path, lines))
    expect(page.locator("#media .card")).to_have_count(1)
    history = rankcast.read(tmp_path)

    def check(group, key, expected, value_of, in_page="p.value"):
        found = page.evaluate(f"feed.store.groups.{group}.get('{key}').points.map(p => [p.step, p.ranks, {in_page}])")
        assert len(found) > 20
        assert found == [[point.step, point.ranks, value_of(point)] for point in expected]

    for key in ("mean", "sum", "min", "max"):
        check("curves", key, history.scalars(key), lambda point: pytest.approx(point.value, nan_ok=True))
    check("text", "note", history.texts("note"), lambda point: point.text)
    check("media", "view", history.media("view"), lambda point: f"media/view/{point.path.name}", "p.value.url")
    in_page = "[edgesOf(p.value), p.value.counts, p.value.nonfinite]"
    check("histograms", "grad", history.histograms("grad"), lambda h: [h.edges, h.counts, h.nonfinite], in_page)


def test_the_page_folds_a_late_part_as_the_shared_vectors_say(tmp_path, page):
    lines, expected = fold_vectors()
    page.goto(publish(tmp_path, lines))
    page.wait_for_function("() => feed.loaded")
    found = page.evaluate("[...feed.store.groups.curves].map(([key, series]) => [key, series.points[0].value])")
    assert dict(found) == pytest.approx(expected, nan_ok=True)


def test_a_copy_works_beside_the_users_own_index_and_says_what_is_missing(tmp_path, page):
    publish(tmp_path / "a", [picture(tmp_path / "a", key, 0) for key in ("kept", "lost")])
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b", ignore=shutil.ignore_patterns("gallery", "lost"))
    shutil.rmtree(tmp_path / "a")
    (copy / "index.html").write_text("mine")
    assert main(["report", str(copy)]) == 0
    page.goto((copy / "gallery/index.html").as_uri())
    expect(page.locator(".missing:visible")).to_have_text("media/lost/step-000000000.png is missing")
    page.wait_for_function("() => document.querySelector('#media img').naturalWidth === 8")
    (copy / "gallery/rows-000000.js").unlink()
    page.reload()
    expect(page.locator("#trouble")).to_be_visible()


def test_nothing_overflows_a_phone(tmp_path, browser):
    key = "a_very_long_key_without_any_spaces_" * 5
    lines = [picture(tmp_path, key, 0, Image.new("RGB", (3000, 40))), scalar(key, 0, 1), histogram(key, 0, [], [])]
    lines += [event("text", key, text=key), event("config", config={key: key})]
    with offline_page(browser, PHONE, color_scheme="dark", has_touch=True) as page:
        page.goto(publish(tmp_path, lines, counts={"dropped": 10**9}))
        page.tap("#compare")
        for tab in ("Media", "Curves", "Histograms", "Text", "Run"):
            choose(page, tab)
            expect(page.locator(f"#{tab.lower()} .body > *").last).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], tab
