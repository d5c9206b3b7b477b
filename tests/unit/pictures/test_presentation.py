"""Normalised inputs, the origin, hints about size and range, and each tile's rank."""

import io

import numpy as np
import pytest
import torch

from rankcast_core.errors import InvalidRecord
from tests.support.pictures import Recorder, gif_frames, logged, picture, pixels, tiled

BYTES = np.random.default_rng(0).integers(40, 200, size=(2, 3, 6, 8), dtype=np.uint8)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
INPUTS = ((BYTES / 255 - MEAN[:, None, None]) / STD[:, None, None]).astype(np.float32)
GRID = tiled(BYTES.transpose(0, 2, 3, 1), 2)


@pytest.mark.parametrize(
    "form", [list, tuple, np.array, torch.tensor, lambda it: torch.tensor(it).view(1, 3, 1, 1), lambda it: it * 255]
)
def test_mean_and_std_give_back_the_bytes(form):
    for value in INPUTS, INPUTS.transpose(0, 2, 3, 1), INPUTS.astype(np.float16), list(INPUTS):
        rendered = logged("images", value, mean=form(MEAN), std=form(STD))
        assert np.array_equal(pixels(rendered), GRID) and not rendered.hints


def test_every_call_takes_them():
    undo, run = {"mean": MEAN, "std": STD}, Recorder()
    run.preview("k", [INPUTS], **undo)
    assert np.array_equal(pixels(run.render()), GRID)
    assert logged("video", INPUTS, **undo).file == logged("video", BYTES).file
    masks = {"target": BYTES[:, 0] // 64}
    undone, plain = logged("segmentation", INPUTS, **masks, **undo), logged("segmentation", BYTES, **masks)
    assert np.array_equal(pixels(undone), pixels(plain))


def test_either_alone_one_for_all_channels_and_a_range_after_them():
    ramp = np.array([[-1.0, 0, 1]])
    assert picture(ramp, mean=0.4, std=0.2)[0, :, 0].tolist() == [51, 102, 153]
    assert picture(ramp / 5, mean=0.2)[0, :, 0].tolist() == [0, 51, 102]
    assert picture(ramp, std=100, value_range=(-100, 155))[0, :, 0].tolist() == [0, 100, 200]
    for mean in 0.2, [0.2] * 3:
        assert picture(np.full((4, 1, 1), 0.6), mode="rgba", mean=mean).tolist() == [[[204, 204, 204, 153]]]


def test_hints_about_values():
    assert "mean and std" in logged("images", INPUTS).hints["clipped"]
    assert "check mean and std" in logged("images", INPUTS, std=9).hints["clipped"]
    rendered = logged("images", BYTES, mean=MEAN, std=STD)
    assert np.array_equal(pixels(rendered), GRID) and "uint8" in rendered.hints["mean"]
    assert not logged("images", np.linspace(-1000, 3000, 400).reshape(20, 20), value_range=(-200, 400)).hints


def test_a_tiny_heat_map_keeps_its_size_and_gets_a_hint():
    rendered = logged("images", np.eye(5), mode="heatmap")
    assert pixels(rendered).shape == (5, 5, 3) and "scale=51" in rendered.hints["small"]
    assert not logged("images", np.eye(5), mode="heatmap", scale=2).hints


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": [0.5, 0.5]}, "2 numbers for 3 channels"),
        ({"std": [1, 0, 1]}, "positive"),
        *(({"mean": it}, "finite number") for it in (np.nan, "imagenet", [], np.broadcast_to(0, 10**9))),
        ({"origin": "bottom"}, "'lower'"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(InvalidRecord, match=message):
        Recorder().images("k", INPUTS, 0, **options)


@pytest.mark.parametrize("scale", [1, 2.5])
def test_a_lower_origin_turns_the_image_over_with_its_marks(scale):
    image = np.random.default_rng(1).random((40, 60))
    marks = {"boxes": [[5, 3, 30, 12]], "target_boxes": [[9, 0, 60, 40]], "tracks": [[[4, 4]], [[20, 9]]]}
    marks |= {"keypoints": [[40, 5], [50, 11]], "skeleton": [(0, 1)], "scale": scale}
    rendered = logged("images", image, origin="lower", **marks)
    assert np.array_equal(pixels(rendered), picture(image, **marks)[::-1])
    assert rendered.data["boxes"]["predictions"][0]["box"] == [scale * it for it in (5, 28, 30, 37)]
    upper, lower = (
        gif_frames(logged("video", np.zeros((2, 1, 40, 60)), origin=origin, **marks).file.content)[0].any(axis=-1)
        for origin in ("upper", "lower")
    )
    assert np.array_equal(lower, upper[:, ::-1])


def test_text_stays_upright_and_images_stay_in_order():
    batch = np.random.default_rng(1).random((2, 80, 100))

    def drawn(value, box, **options):
        entry = {"boxes": [box], "labels": ["Fjord"]}
        return picture(value, boxes=[entry, None], captions=["up", "down"], nrow=1, **options)

    assert np.array_equal(drawn(batch, [10, 9, 50, 39], origin="lower"), drawn(batch[:, ::-1], [10, 40, 50, 70]))


def test_masks_turn_over_too():
    ids = BYTES[:, 0] // 64
    found = logged("segmentation", BYTES, target=ids, origin="lower")
    assert np.array_equal(pixels(found), pixels(logged("segmentation", BYTES[:, :, ::-1], target=ids[:, ::-1])))
    assert np.array_equal(np.load(io.BytesIO(found.extras["masks"].content))["target_1"], ids[1, ::-1])


@pytest.mark.parametrize(
    ("call", "shape", "options", "each"),
    [
        ("images", (1, 6, 8), {"nrow": 2, "captions": "a", "scale": 2}, 1),
        ("images", (2, 6, 8), {"mode": "channels"}, 2),
        ("images", (1, 6, 8, 9), {}, 3),
        ("video", (2, 1, 6, 8), {}, 1),
        ("segmentation", (1, 6, 8), {}, 2),
    ],
)
def test_each_tile_of_a_gather_has_its_ranks_pixels(call, shape, options, each):
    run, counts = Recorder(), [2, 0, 1]
    for rank, count in enumerate(counts):
        masks = {"target": np.full((count, 6, 8), -1)} if call == "segmentation" else {}
        batch = np.full((count, *shape), 60 + 60 * rank, np.uint8)
        getattr(run, call)("k", batch, 0, ranks="all", **options, **masks)
    rendered = run.render()
    assert rendered.data["tile_ranks"] == [0] * 2 * each + [2] * each
    found = gif_frames(rendered.file.content)[0][0] if call == "video" else pixels(rendered)
    found = np.pad(found[..., 0], 1)
    for index, (x, y, width, height) in enumerate(rendered.data["tiles"]):
        grey = 60 + 60 * rendered.data["tile_ranks"][index]
        grey = (grey + 200) // 2 if call == "segmentation" and index % 2 else grey  # under the grey of "ignored"
        assert np.array_equal(found[y : y + height + 2, x : x + width + 2], np.pad(np.full((height, width), grey), 1))


def test_a_picture_of_rank_0_alone_lists_no_tiles():
    assert logged("images", BYTES).data.keys() == {"width", "height"}
