"""The pictures example, in a real TensorBoard page in a real browser and in W&B's log."""

import importlib.util
import json
import re
from pathlib import Path

import rankcast
from tests.support import wandb_log
from tests.support.browser import chromium
from tests.support.tensorboard import serve

EXAMPLE = Path(__file__).parents[2] / "examples" / "pictures.py"


def log_example(run_dir):
    spec = importlib.util.spec_from_file_location("pictures_example", EXAMPLE)
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    sinks = {"tensorboard": {}, "wandb": {"mode": "offline"}}
    with rankcast.init(run_dir, sinks=sinks, config={"optimizer": {"name": "adamw"}}, strict=True) as run:
        example.log_everything(run)
        for step in range(20):
            run.scalar("loss", 1 / (step + 1), step)
        assert run.close(timeout=150).pending == 0
    return [json.loads(line) for line in (run_dir / "events.jsonl").read_text().splitlines()]


def test_every_kind_shows_in_tensorboard_and_is_in_the_wandb_log(tmp_path):
    run_dir = tmp_path / "run"
    events = log_example(run_dir)
    pictures = {event["key"]: event for event in events if event["kind"] in ("image", "video", "segmentation")}
    assert len(pictures) > 15

    log = wandb_log.log(run_dir)
    for event in events:
        if "path" in event and event["kind"] != "graph":
            path = event.get("files", {}).get("plain", event["path"])  # W&B draws the boxes itself.
            assert log.media(event["key"]) == [(event["step"], (run_dir / path).read_bytes())]
    assert log.series("segmentation_masks")[0][1]["nrows"] == 2
    assert b"Conv2d" in log.media("graph")[0][1] and b"Middlebury" in log.media("credits")[0][1]
    assert log.series("levels")[0][1]["_type"] == "histogram" and len(log.series("loss")) == 20

    with serve(run_dir) as server, chromium() as browser:
        server.scalars("loss")
        server.images("overview")
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(40_000)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.goto(f"{server.url}#images", wait_until="commit")

        def tab(name):
            page.screenshot(path=tmp_path / f"{page.url.partition('#')[2].partition('&')[0]}.png")
            page.evaluate(f"location.hash = '{name}'")

        for start in range(0, len(pictures), 12):  # A page holds twelve.
            keys = list(pictures)[start : start + 12]
            page.locator("tf-image-dashboard tf-tag-filterer input").fill(f"^({'|'.join(keys)})$")
            for key in keys:
                card = page.locator("tf-image-loader:visible", has=page.get_by_text(key, exact=True))
                image, width = card.locator("img").first, pictures[key]["width"]
                server.wait(lambda image=image, width=width: image.evaluate("i => i.naturalWidth") == width)
        tab("audio")
        server.wait(lambda: page.locator("tf-audio-loader audio").evaluate("a => a.duration") == 1.5)
        tab("text")
        page.get_by_text("Middlebury 2014").wait_for()
        tab("histograms")
        page.locator("vz-histogram-timeseries g.histogram").first.wait_for(state="attached")
        tab("graphs")
        page.locator("tf-graph-scene g.node", has_text="Sequential").first.wait_for()
        tab("hparams")
        page.locator("tf-hparams-table-view").get_by_text("adamw").wait_for()
        tab("scalars")
        page.locator("tf-scalar-dashboard tf-scalar-card", has_text="loss").first.wait_for()
