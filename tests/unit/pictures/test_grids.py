"""Shapes, geometry, captions and gathers."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from rankcast._api.media_calls import MediaCalls
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import pictures
from rankcast_daemon.render.draw import fonts
from tests.support.pictures import Recorder, logged, picture, pixels, tiled

RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(("count", "nrow", "columns"), [(1, 8, 1), (3, 8, 3), (11, 8, 8), (5, "square", 3), (2, 1, 1)])
@pytest.mark.parametrize(("padding", "pad_value", "grey"), [(2, 0, 0), (0, 1, 255), (3, 0.5, 128), (1, 200, 200)])
def test_geometry(count, nrow, columns, padding, pad_value, grey):
    batch = noise(count, 5, 7, 3)
    found = picture(batch.transpose(0, 3, 1, 2), nrow=nrow, padding=padding, pad_value=pad_value)
    assert np.array_equal(found, tiled(batch, columns, padding, grey))


def test_a_wide_channels_last_image_is_one_colour_picture():
    image = noise(300, 1200, 3)
    assert np.array_equal(picture(image), image)


def test_six_channels_are_a_row_of_tiles_for_each_sample():
    batch = noise(4, 6, 64, 64)
    assert np.array_equal(picture(batch), tiled(batch.reshape(24, 64, 64, 1), 6))


def test_256_images_are_256_tiles():
    batch = noise(256, 1, 7, 7)
    assert np.array_equal(picture(batch), tiled(batch.reshape(256, 7, 7, 1), 8))


def test_a_list_of_mixed_sizes_is_one_padded_grid():
    items = [noise(3, 32, 48), noise(1, 64, 16), noise(4, 8, 8)]
    found = picture([torch.from_numpy(item) for item in items])
    assert found.shape == (68, 152, 4)
    assert np.array_equal(found[2:34, 2:50, :3], items[0].transpose(1, 2, 0))
    assert np.array_equal(found[2:66, 52:68, 1], items[1][0])
    assert np.array_equal(found[2:10, 102:110], items[2].transpose(1, 2, 0))
    assert (found[34:, :52] == [0, 0, 0, 255]).all()


def test_a_list_takes_a_layout_with_or_without_n_and_may_hold_batches():
    batch = noise(4, 3, 3, 3)
    expected = tiled(batch, 4)
    assert np.array_equal(picture(list(batch), layout="NHWC"), expected)
    assert np.array_equal(picture(list(batch), layout="HWC"), expected)
    assert np.array_equal(picture([batch[:1], batch[1:]], layout="NHWC"), expected)
    assert np.array_equal(picture([Image.fromarray(image) for image in batch]), expected)


@pytest.mark.parametrize(
    ("shape", "options", "layout"),
    [
        ((5, 6), {}, "HW"),
        ((3, 6, 3), {}, "CHW"),
        ((5, 6, 1), {}, "HWC"),
        ((5, 6, 7), {}, "NHW"),
        ((2, 3, 6, 3), {}, "NCHW"),
        ((2, 5, 6, 4), {}, "NHWC"),
        ((5, 6, 7), {"mode": "channels"}, "CHW"),
        ((3, 6, 7), {"mode": "mask"}, "NHW"),
        ((2, 6, 7, 1), {"mode": "labels"}, "NHWC"),
        ((4, 6, 2), {"mode": "flow"}, "HWC"),
    ],
)
def test_inference(shape, options, layout):
    value = noise(*shape)
    assert np.array_equal(picture(value, **options), picture(value, layout=layout, **options))


def test_a_key_keeps_its_layout_while_it_fits():
    run = Recorder()

    def size(key, *shape):
        run.images(key, noise(*shape), 0, padding=0)
        return pixels(run.render()).shape[:2]

    assert size("digits", 8, 10, 10) == (10, 80)
    assert size("digits", 3, 10, 10) == (10, 30)
    assert size("other", 3, 10, 10) == (10, 10)
    assert size("digits", 20, 10, 3) == (20, 10)


def test_views_are_tiled_within_each_sample():
    batch = noise(2, 4, 5, 3, 3)
    cells = [tiled(sample.transpose(2, 0, 1, 3), 2, 0, 255) for sample in batch]
    assert np.array_equal(picture(batch, layout="NHWKC", pad_value=1), tiled(cells, 2, 2, 255))


@pytest.mark.parametrize("scale", [3, 0.5, 1.5, 0.01])
def test_scale_is_nearest_neighbour(scale):
    image = noise(8, 12, 3)
    size = max(1, int(12 * scale)), max(1, int(8 * scale))
    expected = torch.nn.functional.interpolate(
        torch.tensor(image).permute(2, 0, 1)[None], size[::-1], mode="nearest-exact"
    )
    assert np.array_equal(picture(image, scale=scale), expected[0].permute(1, 2, 0))


def test_max_images_is_applied_before_the_copy():
    run, batch = Recorder(), noise(5, 6, 3, 9)
    run.images("k", batch, 0, layout="HWCN", max_images=2, captions=range(9))
    assert run.records[0][2].arrays["batch"][0].size == batch[..., :2].size
    assert run.render().data["captions"] == ["0", "1"]
    assert picture([batch[..., 0], noise(4, 5, 6, 3)], max_images=3, padding=0).shape == (5, 18, 3)
    assert picture(torch.zeros(1).expand(10**9, 3, 5, 6), max_images=1).shape == (5, 6, 3)


def test_ranks_are_gathered_in_order_under_the_first_ones_options():
    run, batch = Recorder(), noise(8, 8, 8, 3)
    run.images("k", batch[:0], 0, ranks="all")
    run.images("k", [], 0, ranks="all")
    for rank in range(4):
        part = batch[2 * rank : 2 * rank + 2]
        run.images("k", part / 255 if rank % 2 else part, 0, ranks="all", nrow=3 + rank, path=f"{rank}.png")
    rendered = run.render()
    assert np.array_equal(pixels(rendered), tiled(batch, 3))
    assert (rendered.path, rendered.failures) == ("0.png", [])
    run.images("k", batch[:0], 0, ranks="all")
    with pytest.raises(ValueError, match="empty"):
        run.render()


@pytest.mark.parametrize("pad_value", [0, 1])
def test_captions_go_under_the_images(pad_value):
    batch = noise(3, 40, 100, 3)
    found = picture(batch, captions=["a cat", None, torch.tensor(0.25)], pad_value=pad_value)
    assert found.shape[1] == 3 * 102 + 2
    assert np.array_equal(found[:42], tiled(batch, 3, 2, 255 * pad_value)[:42])
    inked = [(found[42:, left : left + 100] != 255 * pad_value).any() for left in (2, 104, 206)]
    assert inked == [True, False, True]


def test_a_tiny_image_gets_room_for_its_caption():
    small, large = (picture(np.zeros((side, side)), captions="automobile") for side in (8, 200))
    assert np.count_nonzero(small) == np.count_nonzero(large) > 0


@pytest.mark.parametrize(
    "text",
    ["猫の写真", "Привет", "قطة", "बिल्ली", "🐈", "a\0b\tc", "\ud800", "\n" * 9, "e" + "\u0301" * 900, "x" * 10**6],
    ids=range(10),
)
def test_no_caption_breaks_a_picture(text):
    image = noise(40, 200, 3)
    found = picture(image, captions=[text], boxes={"boxes": np.zeros((0, 4))})
    assert np.array_equal(found[:40], image)
    assert found.shape[0] < 120


def test_a_script_is_drawn_with_a_system_font_or_hinted_at():
    first, second = (logged("images", np.zeros((9, 90)), captions=text) for text in ("кот", "пёс"))
    if any("DejaVuSans" in path for path in fonts._installed()):
        assert not np.array_equal(pixels(first), pixels(second)) and not first.hints
    assert "install" in logged("images", np.zeros((9, 90)), captions="\U00016e97").hints["font"]


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (np.zeros(5), {}, r"shape is \(5,\)"),
        (7, {}, "second argument"),
        ("cat.png", {}, "holds str"),
        (None, {}, "NoneType"),
        (np.zeros((1, 2, 3, 4, 5)), {}, "run.video"),
        (np.zeros((0, 3, 4, 4)), {}, "empty"),
        (np.zeros((3, 0, 4)), {}, "no pixels"),
        (np.zeros((4, 4)), {"mode": "depth"}, "'heatmap', 'flow'"),
        (np.zeros((3, 4, 4)), {"mode": "flow"}, "2 channels"),
        (np.zeros((2, 3, 4, 4)), {"mode": "labels"}, "argmax"),
        (np.zeros((4, 4)), {"layout": "NHW"}, "one letter for each axis"),
        (np.zeros((4, 4)), {"layout": "HH"}, "each axis once"),
        (np.zeros((4, 4)), {"value_range": (1, 0)}, "low <= high"),
        (np.zeros((4, 4)), {"value_range": "auto"}, "'image' or 'batch'"),
        (np.zeros((4, 4)), {"nrow": 0}, "nrow=0"),
        (np.zeros((4, 4)), {"padding": 1.5}, "padding=1.5"),
        (np.zeros((4, 4)), {"scale": float("nan")}, "scale=nan"),
        (np.zeros((4, 4)), {"path": "../x.png"}, "inside the folder"),
        (np.zeros((4, 4)), {"path": "run.json"}, "taken"),
        (np.zeros((2, 5, 5)), {"captions": ["one"]}, "one for each image"),
        (np.zeros((4, 4)), {"scale": 4001}, "limit of 256"),
        (np.broadcast_to(np.uint8(0), (16001, 16000)), {}, "limit of 256"),
        (np.broadcast_to(np.uint8(0), (10**6, 1, 1, 1)), {}, "tiles"),
    ],
)
def test_mistakes_are_refused_at_the_call(value, options, message):
    with pytest.raises(InvalidRecord, match=message):
        Recorder().images("k", value, 0, **options)


def test_signatures_have_the_declared_defaults():
    for call in (MediaCalls.images, MediaCalls.video, MediaCalls.segmentation):
        defaults = {name: parameter.default for name, parameter in inspect.signature(call).parameters.items()}
        declared = pictures.Options._field_defaults | ({"nrow": 1} if call is MediaCalls.segmentation else {})
        assert all(defaults[name] == value for name, value in declared.items() if name in defaults)


def test_rendering_loads_no_gui_and_a_plain_grid_not_even_pillow():
    script = """
import sys, numpy as np
from rankcast_core.protocol.parcel import Parcel
from rankcast_daemon.render.kinds import render
def loaded(**options):
    render("images", "k", 0, [(0, Parcel({"layouts": ["HW"], **options}, {"batch": [np.ones((4, 4))]}))])
    return sorted({"PIL", "torch", "matplotlib", "tkinter", "av", "tensorboard"} & set(sys.modules))
print(loaded(), loaded(captions=["one"]))
"""
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | {"DISPLAY": ":99"}, capture_output=True)
    assert done.stdout == b"[] ['PIL']\n", done.stderr
