"""From a value to a pixel."""

import colorsys

import matplotlib
import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.pictures import Recorder, logged, picture, pixels

MAGENTA = [255, 0, 255]


def greys(value, **options):
    found = picture(value, **options)
    assert (found == found[..., :1]).all()
    return found[..., 0].tolist()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.float8_e4m3fn])
def test_every_float_gives_the_pixels_of_float32(dtype):
    batch = torch.full((4, 3, 8, 8), 0.5)
    found = picture(batch.to(dtype))
    assert np.array_equal(found, picture(batch))
    assert found[2, 2].tolist() == [128] * 3


def test_bytes_are_not_scaled_again():
    assert (picture(torch.full((2, 3, 4, 4), 200, dtype=torch.uint8), padding=0) == 200).all()


@pytest.mark.parametrize("kind", [list, np.float32, np.float64, torch.tensor])
def test_floats_are_not_stretched(kind):
    assert greys(kind([[0.5, 0.6]])) == [[128, 153]]


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (np.array([[True, False]]), {}, [255, 0]),
        (np.array([[-5, 7, 300]]), {}, [0, 7, 255]),
        (np.array([[0, 257, 65535]], np.uint16), {}, [0, 1, 255]),
        (np.array([[0, 0.5, 1]], ">f4"), {}, [0, 128, 255]),
        (np.array([[-np.inf, -3, 3e38, np.inf]], np.float32), {}, [0, 0, 255, 255]),
        (np.array([[-1, 0, 0.5, 1]], np.float32), {"value_range": (-1, 1)}, [0, 128, 191, 255]),
        (np.array([[-1, 0, 1]]), {"value_range": torch.tensor([-1, 1])}, [0, 128, 255]),
        (np.array([[0, 5, 10, 20]], np.uint8), {"value_range": (0, 10)}, [0, 128, 255, 255]),
        (np.array([[-128, 0, 127]], np.int8), {"value_range": "image"}, [0, 128, 255]),
        (np.array([[1, 2, 3, np.inf]]), {"value_range": "image"}, [0, 128, 255, 255]),
        (np.array([[-1.7e308, 0, 1.7e308]]), {"value_range": "image"}, [0, 128, 255]),
        (np.array([[0, 1e-44, 2e-44]], np.float32), {"value_range": "image"}, [0, 128, 255]),
        (np.array([[2**30, 2**30 + 1, 2**30 + 2]], np.int32), {"value_range": "image"}, [0, 128, 255]),
        (np.full((1, 2), 7.0), {"value_range": "image"}, [128, 128]),
        (np.full((1, 2), 7, np.uint8), {"value_range": "batch"}, [128, 128]),
        (np.array([[0, 1]]), {"mode": "mask"}, [0, 255]),
        (np.array([[0, 1, 255]], np.uint8), {"mode": "mask"}, [0, 255, 255]),
        (np.array([[0.25]]), {"mode": "mask"}, [64]),
    ],
)
def test_ranges(values, options, expected):
    assert greys(values, **options) == [expected]


def test_image_range_is_each_images_own_and_batch_range_covers_all_ranks():
    batch = np.array([[[[0.0, 1]]], [[[2, 4]]]])
    assert greys(batch, value_range="image", padding=0) == [[0, 255, 0, 255]]
    ranks = Recorder()
    for image in batch:
        ranks.images("k", image, 0, value_range="batch", padding=0)
    assert pixels(ranks.render())[0, :, 0].tolist() == [0, 64, 128, 255]


@pytest.mark.parametrize("value_range", [None, "image", (0, 0)])
@pytest.mark.parametrize(
    ("mode", "channels"),
    [
        ("rgb", 1),
        ("rgb", 3),
        ("rgba", 4),
        ("mask", 1),
        ("labels", 1),
        ("heatmap", 1),
        ("flow", 2),
        ("flow_middlebury", 2),
    ],
)
def test_nan_is_magenta_and_costs_its_neighbour_nothing(mode, channels, value_range):
    image = np.ones((channels, 1, 2), np.float32)
    clean = picture(image, mode=mode, value_range=value_range, layout="CHW")
    image[0, 0, 0] = np.nan
    found = picture(image, mode=mode, value_range=value_range, layout="CHW")
    assert found[0, 0, :3].tolist() == MAGENTA
    assert found[0, 1].tolist() == clean[0, 1].tolist()


def test_all_nan_is_all_magenta():
    assert (picture(np.full((2, 2), np.nan), value_range="image") == MAGENTA).all()


def test_hints():
    ramp = np.linspace(-1, 1, 3 * 64 * 64).reshape(3, 64, 64)
    assert "from -1 to 1" in (hint := logged("images", ramp).hints["clipped"]) and "value_range" in hint
    assert "to 255 and" in logged("images", np.abs(ramp) * 255).hints["clipped"]
    assert "labels" in logged("images", np.eye(8, dtype=int)).hints["dark"]
    assert not logged("images", ramp, value_range=(-1, 1)).hints
    assert not logged("images", np.abs(ramp) * 1.05).hints


def test_four_bytes_are_rgba_and_four_floats_are_tiles_unless_told():
    image = np.broadcast_to(np.array([255, 0, 51, 102], np.uint8)[:, None, None], (4, 5, 6))
    assert (picture(image) == [255, 0, 51, 102]).all()
    assert (picture(image / 255, mode="rgba") == [255, 0, 51, 102]).all()
    assert greys(image / 255, padding=0)[0][::6] == [255, 0, 51, 102]
    assert picture(np.stack([image, image]))[0, 0].tolist() == [0, 0, 0, 255]


def test_class_ids_keep_their_colours_whatever_else_is_there():
    small = picture(torch.tensor([[0, 1]]), mode="labels")[0].tolist()
    large = picture(torch.tensor([[-100, 255, 300, 44, 0, 1, -1, 2**40]]), mode="labels")[0].tolist()
    assert large[4:6] == small
    assert large[0] == large[6]
    assert len(set(map(tuple, large))) == 7
    assert picture(np.array([[300.0, 1.0]]), mode="labels")[0].tolist() == [large[2], small[1]]
    assert picture(np.array([[255]], np.uint8), mode="labels")[0].tolist() == [large[1]]
    thousand = picture(np.arange(1000)[None], mode="labels")[0]
    assert len(np.unique(thousand, axis=0)) == 1000
    assert np.abs(np.diff(thousand.astype(int), axis=0)).sum(axis=1).min() > 60


def test_a_palette_image_is_its_colours_or_its_ids():
    image = Image.fromarray(np.array([[0, 1]], np.uint8))
    image.putpalette([9, 8, 7, 1, 2, 3])
    assert picture(image).tolist() == [[[9, 8, 7], [1, 2, 3]]]
    assert np.array_equal(picture(image, mode="labels"), picture([[0, 1]], mode="labels"))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "RGB", "RGBA", "CMYK", "YCbCr", "I"])
def test_pil_modes(mode):
    image = Image.fromarray(np.array([[0, 255, 0]], np.uint8)).convert(mode)
    assert picture(image)[0, :, :3].tolist() == [[0] * 3, [255] * 3, [0] * 3]


def test_heatmap_is_viridis_over_the_finite_range():
    expected = np.rint(matplotlib.colormaps["viridis"](np.arange(256))[:, :3] * 255)
    assert np.array_equal(picture([[*np.linspace(3, 40, 256), np.inf]], mode="heatmap")[0], [*expected, expected[-1]])
    assert np.array_equal(picture([[5.0]], mode="heatmap", value_range=(0, 25))[0, 0], expected[51])


def test_flow_colours():
    field = np.array([[[9, 0], [-9, 0], [0, 9], [0, -9], [0, 0]]], np.float32)
    expected = [[[128, 0, 255], [128, 255, 0], [0, 255, 255], [255, 0, 0], [0, 0, 0]]]
    assert picture(field, mode="flow").tolist() == expected
    assert picture(field.transpose(2, 0, 1)[None], mode="flow").tolist() == expected


def test_flow_agrees_with_colorsys():
    field = np.random.default_rng(0).normal(0, 1.5, (30, 40, 2))
    expected = [
        [
            colorsys.hsv_to_rgb((np.arctan2(u, v) + np.pi) / (2 * np.pi), 1, min(1, np.hypot(u, v) * 20 / 50))
            for u, v in row
        ]
        for row in field
    ]
    assert np.abs(picture(field, mode="flow") - np.array(expected) * 255).max() <= 0.501


def test_middlebury_colours():
    """Worked out by hand from the wheel's 55 colours: right is entry 0, down 13.5, left 27 and up 40.5."""
    field = np.array([[[4, 0], [0, 4], [-4, 0], [0, -4], [0, 0], [2, 0], [1e10, 0]]], np.float32)
    expected = [[255, 0, 0], [255, 229.5, 0], [0, 208.6, 255], [88.3, 0, 255], [255] * 3, [255, 127.5, 127.5], [0] * 3]
    assert np.abs(picture(field, mode="flow_middlebury")[0] - expected).max() <= 0.6
    assert (picture(np.zeros((3, 3, 2)), mode="flow_middlebury") == 255).all()
