"""The example, and some awkward values, through a real run into every sink and a real TensorBoard page."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import rankcast
from tests.support import tensorboard, wandb_log
from tests.support.browser import chromium
from tests.support.pictures import gif_frames, picture

EXAMPLE = Path(__file__).parents[2] / "examples" / "pictures.py"
STILLS = [
    *("grid", "mixed", "channels", "views", "mask", "loader_batch0", "disparity", "flow", "flow_middlebury", "tracks"),
    *("labels", "boxes", "figure", "overview", "segmentation", "half", "six"),
    *("normalised", "detection", "pose", "volume", "organs", "spectrogram"),
]
CLIPS = torch.linspace(0, 1, 8).reshape(1, 8, 1, 1, 1).expand(2, 8, 3, 16, 16)


def test_every_kind_reaches_every_sink(tmp_path):
    with rankcast.init(tmp_path, sinks=["files", "tensorboard", "wandb"], strict=True) as run:
        runpy.run_path(str(EXAMPLE))["log_everything"](run)
        with pytest.raises(rankcast.InvalidRecord, match=r"'bad'.*one of 'rgb'"):
            run.images("bad", torch.zeros(2, 2), 1, mode="depth")
        run.images("half", [[0.5, 0.6]], 1, path="own/half.png")
        run.images("six", six := torch.rand(4, 6, 64, 64), 1)
        run.video("clips", CLIPS, 1)
    found, board, log = rankcast.read(tmp_path), tensorboard.Reader(tmp_path), wandb_log.log(tmp_path)
    assert (found.counts["rejected"], found.counts["failed"]) == (1, 0)

    def file(key):
        (item,) = found.media(key)
        return item.path

    for key in [*STILLS, "pan", "clips"]:
        assert board.images(key) == [(1, file(key).read_bytes())], key
        assert key in ("boxes", "detection") or log.media(key) == board.images(key), key  # W&B draws boxes itself
    events = map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines())
    (event,) = (it for it in events if it.get("key") == "detection")
    assert np.array_equal(Image.open(tmp_path / event["files"]["plain"]), data.coffee())
    assert not np.array_equal(Image.open(file("detection")), data.coffee())
    assert np.asarray(Image.open(tmp_path / "own" / "half.png"))[0, :, 0].tolist() == [128, 153]
    assert np.array_equal(Image.open(file("six")), picture(six))
    assert len(gif_frames(file("clips").read_bytes())[0]) == 8
    assert file("stereo").suffix == ".mp4" and log.media("stereo") == [(1, file("stereo").read_bytes())]
    assert board.images("stereo")[0][1].startswith(b"GIF")
    assert board.audio("chime") == log.media("chime") == [(1, file("chime").read_bytes())]
    assert b"BatchNorm2d" in log.media("graph")[0][1]
    ((_, table),) = log.media("segmentation_masks")
    assert "Image" in json.loads(table)["columns"]
    see_in_a_browser(tmp_path, sorted([*STILLS, "pan", "clips", "stereo"]))


def see_in_a_browser(run_dir, tags):
    with tensorboard.serve(run_dir) as server, chromium() as browser:
        server.images("clips")
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(120_000)
        page.goto(f"{server.url}#images&tagFilter=.")
        for index, tag in enumerate(tags):
            if index and not index % 12:
                page.locator("paper-button:visible", has_text="Next page").first.click()
            card = page.locator("tf-image-loader", has=page.get_by_text(f"tag: {tag}", exact=True)).first
            page.wait_for_function("image => image.naturalWidth > 0", arg=card.locator("img").element_handle())
        page.goto(f"{server.url}#audio")
        page.wait_for_function("a => a.duration === 1.5", arg=page.locator("tf-audio-loader audio").element_handle())
        page.goto(f"{server.url}#graphs&run=tensorboard")
        page.locator("g.node[data-name='Sequential']").first.wait_for()
