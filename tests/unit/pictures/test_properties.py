"""Seeded sweeps: a right picture or a clear rejection, never a crash, and the input unchanged."""

import copy
import itertools
import random
from collections import Counter

import numpy as np
import pytest
import torch

from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol.parcel import Parcel
from rankcast_core.schema import pictures
from rankcast_daemon.render.kinds import render
from tests.support.pictures import Recorder, comparable, gif_frames, picture, pixels, tiled

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def some_tensor(chance, shape, dtype):
    """With its axes in any order in memory, and perhaps with gaps."""
    generator = torch.Generator().manual_seed(chance.getrandbits(32))
    order = chance.sample(range(len(shape)), len(shape))
    values = torch.rand([2, *(shape[axis] for axis in order)], generator=generator, dtype=torch.float64)
    if dtype.is_floating_point:
        values = values * 1.4 - 0.2
    else:
        values = (
            values * {torch.bool: 2, torch.int8: 128, torch.uint8: 256, torch.uint16: 65536}.get(dtype, 300)
        ).long()
    values = values.to(dtype)
    values = values[0] if chance.random() < 0.7 else values.movedim(0, -1).contiguous()[..., 0]
    values = values.permute([order.index(axis) for axis in range(len(shape))])
    return values.requires_grad_(dtype.is_floating_point and chance.random() < 0.3)


@pytest.mark.parametrize("seed", range(4))
def test_any_layout_dtype_and_stride_gives_the_right_grid(seed):
    chance = random.Random(seed)
    for _ in range(100):
        sizes = {axis: chance.randint(1, 5) for axis in "NCHW" if axis in "HW" or chance.random() < 0.8}
        layout = "".join(chance.sample(list(sizes), len(sizes)))
        dtype, mode = chance.choice(DTYPES), chance.choice(["rgb", "channels", "mask"])
        value = some_tensor(chance, [sizes[axis] for axis in layout], dtype)
        nrow, padding, scale = chance.randint(1, 4), chance.randint(0, 3), chance.randint(1, 2)
        wide = value.detach().double().numpy().copy()
        found = picture(value, layout=layout, mode=mode, nrow=nrow, padding=padding, scale=scale)
        assert np.array_equal(value.detach().double(), wide)

        batch = np.einsum(f"{layout}->{''.join(axis for axis in 'NHWC' if axis in layout)}", wide)
        batch = batch.reshape([sizes.get(axis, 1) for axis in "NHWC"]).repeat(scale, 1).repeat(scale, 2)
        is_unit = mode == "mask" or dtype.is_floating_point or dtype == torch.bool
        batch = np.clip(batch / (1 if is_unit else 65535 if dtype == torch.uint16 else 255), 0, 1) * 255
        channels = batch.shape[-1]
        if channels == 1 or (mode == "rgb" and (channels == 3 or (channels, dtype) == (4, torch.uint8))):
            expected = tiled(batch[..., :3], min(nrow, len(batch)), padding)
        else:
            expected = tiled([image[..., [c]] for image in batch for c in range(channels)], channels, padding)
        assert found.shape[:2] == expected.shape[:2], (layout, sizes, dtype, mode)
        assert np.abs(found[..., :3] - expected).max() <= 0.5001, (layout, sizes, dtype, mode)


@pytest.mark.parametrize("call", ["images", "video", "segmentation"])
def test_any_shape_dtype_and_mode_is_drawn_or_refused_at_the_call(call):
    chance, outcomes = random.Random(call), Counter()
    for dtype, mode, _ in itertools.product(DTYPES, pictures.MODES, range(6)):
        shape = chance.choices(
            [0, 1, 2, 3, 4, 6], [1, 9, 9, 9, 5, 5], k=chance.choice([0, 1, 2, 3, 3, 3, 4, 4, 4, 5, 6])
        )
        value = some_tensor(chance, shape, dtype).detach()
        if dtype.is_floating_point and value.numel():
            value[(0,) * len(shape)] = chance.choice([torch.nan, torch.inf, -torch.inf, torch.finfo(dtype).max])
        options = {
            "layout": "".join(chance.sample("NKTCHW", len(shape))),
            "value_range": chance.choice(["image", "batch", (-1, 1), (0, 0)]),
            "scale": chance.choice([0.3, 2.5]),
            "max_images": 1,
            "captions": "a",
            "tracks": [[1, 1, 0]],
            "boxes": [[[0, 0, 2, 2]]],
        }
        options = {name: option for name, option in options.items() if chance.random() < 0.2}
        if call == "segmentation":
            options["target"] = some_tensor(chance, shape[:1] + shape[-2:], chance.choice(DTYPES))
        before, run = value.double().numpy().copy(), Recorder()
        try:
            getattr(run, call)("k", list(value) if shape and chance.random() < 0.2 else value, 0, mode=mode, **options)
        except InvalidRecord as error:
            assert "; " in str(error)
            outcomes["refused"] += 1
        else:
            rendered = run.render()
            found = gif_frames(rendered.file.content)[0][0] if call == "video" else pixels(rendered)
            assert found.shape[:2] == (rendered.data["height"], rendered.data["width"]) and not rendered.failures
            outcomes["drawn"] += 1
        assert np.array_equal(value.double(), before, equal_nan=True)
    assert min(outcomes["drawn"], outcomes["refused"]) > 60


def good_parcels():
    run, x = Recorder(), np.zeros((2, 3, 5, 6), np.float32)
    notes = {"captions": "a", "tracks": [[1, 1]], "scale": 2, "nrow": 1, "path": "a", "value_range": (0, 1)}
    boxes = {"boxes": [[0, 0, 2, 2]], "labels": ["a"], "scores": [1]}
    run.images("k", x, 0, boxes=[boxes] * 2, **notes)
    run.video("k", list(x), 0, boxes=boxes, fps=2, **notes)
    run.segmentation("k", x, 0, target=x[:, 0], prediction=x, class_names=["a"], ignore_index=1, threshold=1, **notes)
    newer = {"mean": [0.5] * 3, "std": 2, "origin": "lower", "box_format": "xywh", "class_names": ["a"]}
    run.images("k", x[0], 0, target_boxes=boxes, keypoints=[[1, 1], [2, 2]], skeleton=[(0, 1)], **newer)
    run.images("k", x, 0, planes=[0, 1], value_range="image")
    run.audio("k", x[0, 0, 0], 0)
    run.histogram("k", x, 0, bins=3)
    run.text("k", "a", 0)
    run.graph(torch.nn.Linear(6, 1), torch.zeros(6))
    return [pytest.param(kind, parcel, id=kind) for kind, _, parcel in run.records]


JUNK = [
    None,
    True,
    -1,
    0,
    2**63,
    1e308,
    float("nan"),
    "",
    "HW",
    b"x",
    [],
    [[]],
    [None],
    ["x", 1],
    [[1, 2, 3, 4]],
    {},
    {1: 2},
]
JUNK_ARRAYS = [
    [],
    *(
        [np.zeros(shape, np.int8)] * 2
        for shape in [(), (0,), (3,), (1, 1), (0, 1, 4), (1, 0, 2), (2, 2, 4), (10**9, 0, 1, 1)]
    ),
]


@pytest.mark.parametrize(("kind", "good"), good_parcels())
def test_a_damaged_part_costs_only_itself(kind, good):
    damaged = [Parcel({}, {})]
    damaged += [Parcel(good.options | {name: junk}, good.arrays) for name in good.options for junk in JUNK]
    damaged += [Parcel(good.options, good.arrays | {name: junk}) for name in good.arrays for junk in JUNK_ARRAYS]
    for name, group in good.options.items():
        for junk in JUNK if isinstance(group, list) and isinstance(group[0], list) else ():
            for place in range(len(group[0])):
                options = copy.deepcopy(good.options)
                options[name][0][place] = junk
                damaged.append(Parcel(options, good.arrays))
    alone, failed = render(kind, "k", 0, [(1, good)]), 0
    for parcel in damaged:
        rendered = render(kind, "k", 0, [(0, parcel), (1, good)])
        if rendered.failures and "sample_rate is" not in rendered.failures[0]:  # the first valid rate wins
            failed += 1
            assert rendered.failures[0].startswith("rank 0: ")
            found, expected = (it.file and comparable(it.file.content) for it in (rendered, alone))
            assert (found, rendered.data) == (expected, alone.data)
    assert failed >= 2
    with pytest.raises(ValueError, match="malformed"):
        render(kind, "k", 0, [(0, damaged[0])])


def test_the_renderer_checks_limits_and_paths_itself():
    def parcel(shape, **options):
        return Parcel({"layouts": ["HW"], **options}, {"batch": [np.zeros(shape)]})

    for options, message in [({"scale": 1e6}, "limit of 256"), ({"path": "/etc/x"}, "inside the folder")]:
        with pytest.raises(ValueError, match=message):
            render("images", "k", 0, [(0, parcel((4, 4), **options))])
    rendered = render("images", "k", 0, [(0, parcel((1, 20_000))), (1, parcel((20_000, 1)))])
    assert np.array_equal(pixels(rendered), picture(np.zeros((1, 20_000))))
    assert "limit of 256" in rendered.failures[0]
    with pytest.raises(ValueError, match="upgrade"):
        render("png", "k", 0, [])
