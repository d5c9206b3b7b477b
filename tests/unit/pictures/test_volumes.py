"""Volumes: which planes are shown, and that only those are copied."""

import io
import itertools

import numpy as np
import pytest
import torch

from rankcast_core.errors import InvalidRecord
from tests.support.pictures import Recorder, logged, picture, pixels, tiled

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(256, size=(2, 1, 6, 8, 10), dtype=np.uint8)
IDS = RANDOM.integers(3, size=(2, 6, 8, 10))


def middle(volume):
    depth, height, width = volume.shape
    return [volume[depth // 2], volume[:, height // 2], volume[:, :, width // 2]]


def sheet(planes, columns):
    cells = [np.pad(plane, ((0, 8 - plane.shape[0]), (0, 10 - plane.shape[1]))) for plane in planes]
    return tiled([cell[..., None] for cell in cells], columns)


def stored(rendered, role):
    with np.load(io.BytesIO(rendered.extras["masks"].content)) as file:
        return [file[f"{role}_{index}"].tolist() for index in range(rendered.data["samples"])]


def test_the_three_middle_planes_in_every_order_of_axes():
    expected = sheet([plane for volume in X[:, 0] for plane in middle(volume)], 3)
    for layout in map("".join, itertools.permutations("NCDHW")):
        assert np.array_equal(picture(np.einsum(f"NCDHW->{layout}", X), layout=layout), expected), layout
    for value, options in (X, {}), (torch.tensor(X), {}), (list(X), {"layout": "NCDHW"}), (X, {"planes": "middle"}):
        assert np.array_equal(picture(value, **options), expected)


def test_chosen_planes():
    assert np.array_equal(picture(X, planes=[4, -1]), sheet([X[n, 0, d] for n in (0, 1) for d in (4, 5)], 2))
    assert np.array_equal(picture(X, planes=np.int64(0)), sheet(X[:, 0, 0], 2))
    assert np.array_equal(picture(X[0, 0], planes=range(6), nrow=3), sheet(X[0, 0], 3))
    found = picture(X, planes={"W": torch.tensor([1, 2]), "D": 3}, max_images=1)
    assert np.array_equal(found, sheet([X[0, 0, :, :, 1], X[0, 0, :, :, 2], X[0, 0, 3]], 3))


def test_volumes_of_different_sizes_and_in_colour():
    small = X[1, 0, :3, :4, :5]
    assert np.array_equal(picture([X[0, 0], small], layout="DHW"), sheet(middle(X[0, 0]) + middle(small), 3))
    colour = RANDOM.integers(256, size=(3, 6, 8, 10), dtype=np.uint8)
    assert np.array_equal(picture(colour, planes={"H": 2}), np.moveaxis(colour[:, :, 2], 0, -1))


def test_a_volumes_planes_share_its_range_and_its_caption():
    depth = np.arange(6.0)[:, None, None] * np.ones((2, 1, 6, 8, 10)) * np.reshape([1, 7], (2, 1, 1, 1, 1))
    found = picture(depth, planes=[0, 1, 5], value_range="image", padding=0)
    assert found[::8, ::10, 0].tolist() == [[0, 51, 255]] * 2
    assert logged("images", X, planes=[1, -1], captions=["a", "b"]).data["captions"] == [
        f"{name} (D={index})" for name in "ab" for index in (1, 5)
    ]


def test_only_the_planes_are_copied():
    run, huge = Recorder(), np.broadcast_to(np.float32(0), (4, 1, 900, 800, 700))
    run.segmentation("k", huge, 0, prediction=np.broadcast_to(np.int8(0), (4, 2, 900, 800, 700)), max_images=1)
    arrays = run.records[0][2].arrays
    assert [array.shape for array in arrays["batch"]] == [(1, 800, 700), (1, 900, 700), (1, 900, 800)]
    assert [array.shape for array in arrays["prediction"]] == [(2, 800, 700), (2, 900, 700), (2, 900, 800)]


@pytest.mark.parametrize("layout", ["NCDHW", "NCHWD", "NDHWC", "NCWHD"])
@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_masks_are_cut_where_the_volume_is(layout, kind):
    scores = RANDOM.random((2, 4, 6, 8, 10))
    rendered = logged(
        "segmentation",
        kind(np.einsum(f"NCDHW->{layout}", X)),
        layout=layout,
        target=kind(np.einsum(f"NDHW->{layout.replace('C', '')}", IDS)),
        prediction=kind(np.einsum(f"NCDHW->{layout}", scores)),
    )
    images = X[:, 0]
    for role, volumes in ("target", IDS), ("prediction", scores.argmax(axis=1)):
        assert stored(rendered, role) == [plane.tolist() for volume in volumes for plane in middle(volume)]
    shown = [np.array(image)[..., 0].tolist() for image in stored(rendered, "image")]
    assert shown == [plane.tolist() for volume in images for plane in middle(volume)]


def test_a_mask_of_another_size_or_without_a_batch_axis():
    coarse = IDS[:, ::2, ::2, ::2]
    fine = coarse.repeat(2, 1).repeat(2, 2).repeat(2, 3)
    planes = {"D": [0, 3, 5], "H": 5, "W": 9}
    expected = pixels(logged("segmentation", X[:1], target=fine[:1], planes=planes))
    for mask in coarse[:1], coarse[0], coarse[:1, None], [coarse[0]]:
        assert np.array_equal(pixels(logged("segmentation", X[:1], target=mask, planes=planes)), expected)


@pytest.mark.parametrize(
    ("call", "value", "options", "message"),
    [
        ("images", X, {"planes": [6]}, "0 to 5"),
        ("images", X, {"planes": {"H": -9}}, "8 along H"),
        *(("images", X, {"planes": it}, "pass 'middle'") for it in ([], "axial", 0.5, {"Z": 1}, [[1]])),
        ("images", X, {"planes": range(10**9)}, "limit"),
        ("images", X, {"layout": "CDHW"}, "not a volume"),
        ("images", X[0], {"layout": "NCHW", "planes": 0}, "not a volume"),
        ("images", X[:, :, :0], {"layout": "NCDHW"}, "no pixels"),
        ("images", X[:0], {}, "empty"),
        ("images", X, {"boxes": [None, None]}, "on a volume"),
        ("images", np.zeros((2, 8, 3, 9, 9)), {}, "'NCDHW' for a volume"),
        ("video", X, {"layout": "NCDHW"}, "'NTCHW'"),
        ("segmentation", X, {"target": IDS[0, 0]}, "N,D,H,W"),
        ("segmentation", X, {"target": IDS[0]}, "masks for 2 images"),
    ],
)
def test_mistakes(call, value, options, message):
    with pytest.raises(InvalidRecord, match=message):
        getattr(Recorder(), call)("k", value, 0, **options)
