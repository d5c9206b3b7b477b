"""Masks over images."""

import io

import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot

from rankcast._encode.pictures import segmentation
from rankcast_core.errors import InvalidRecord
from tests.support.pictures import Recorder, logged, picture, pixels

IMAGES = torch.randint(0, 256, (2, 3, 6, 80), generator=torch.Generator().manual_seed(0)).byte()
IDS = torch.randint(0, 5, (2, 6, 80), generator=torch.Generator().manual_seed(1))
SCORES = one_hot(IDS).permute(0, 3, 1, 2) * 3.0 - 7


def stored(rendered):
    return dict(np.load(io.BytesIO(rendered.extras["masks"].content), allow_pickle=False))


def predicted(prediction, images=IMAGES, **options):
    found = stored(logged("segmentation", images, prediction=prediction, **options))
    return np.stack([array for name, array in found.items() if name.startswith("prediction")])


def test_the_sheet_is_a_row_for_each_sample_with_headings_and_a_legend():
    rendered = logged("segmentation", IMAGES, target=IDS, prediction=4 - IDS, class_names={1: "one", 9: "nine"})
    sheet = pixels(rendered)
    (top,) = np.flatnonzero((sheet[:, 2:82] == IMAGES[0, :, 0].T.numpy()).all(axis=(1, 2)))
    for index in range(2):
        image, row = IMAGES[index].permute(1, 2, 0).numpy(), sheet[top + 8 * index :][:6]
        assert np.array_equal(row[:, 2:82], image)
        for left, ids in ((84, IDS[index]), (166, 4 - IDS[index])):
            assert np.abs(row[:, left : left + 80] - (image / 2 + picture(ids, mode="labels") / 2)).max() <= 0.5
    assert all(sheet[:top, left : left + 80].any() for left in (2, 84, 166))
    legend = set(map(tuple, sheet[top + 16 :].reshape(-1, 3)))
    assert [tuple(colour) in legend for colour in picture([list(range(6))], mode="labels")[0]] == [True] * 5 + [False]
    assert rendered.data == {
        "width": 248,
        "height": len(sheet),
        "samples": 2,
        "class_names": {"0": "class 0", "1": "one", "2": "class 2", "3": "class 3", "4": "class 4"},
    }
    arrays = stored(rendered)
    assert np.array_equal(arrays["image_1"], IMAGES[1].permute(1, 2, 0))
    assert np.array_equal(arrays["target_1"], IDS[1]) and arrays["target_1"].dtype == np.int64


@pytest.mark.parametrize(
    "mask",
    [
        IDS,
        IDS[:, None],
        IDS.byte().numpy(),
        list(IDS),
        IDS.tolist(),
        SCORES,
        SCORES.bfloat16(),
        list(SCORES),
        SCORES > -5,
        one_hot(IDS),
    ],
    ids=range(10),
)
@pytest.mark.parametrize("reduced", [False, True])
def test_every_form_of_a_mask(mask, reduced, monkeypatch):
    if reduced:
        monkeypatch.setattr(segmentation, "_COPIED_SCORES", 0)
    assert np.array_equal(predicted(mask), IDS)


def test_one_image_needs_no_batch_axis():
    for mask in (IDS[0], IDS[:1], SCORES[0], SCORES[:1]):
        assert np.array_equal(predicted(mask, IMAGES[0]), IDS[:1])


def test_smaller_scores_are_resized_and_follow_a_channels_last_layout():
    small = SCORES[:, :, ::2, ::2]
    expected = IDS[:, ::2, ::2].repeat_interleave(2, 1).repeat_interleave(2, 2)
    assert np.array_equal(predicted(small), expected)
    assert np.array_equal(predicted(small.permute(0, 2, 3, 1), IMAGES.permute(0, 2, 3, 1), layout="NHWC"), expected)
    assert np.array_equal(predicted(small.permute(0, 2, 3, 1), num_classes=5), expected)


@pytest.mark.parametrize(
    ("scores", "options", "expected"),
    [
        ([0.1, 0.4, 0.6, 1], {}, [0, 0, 1, 1]),
        ([-2, -0.1, 0.1, 0.4], {}, [0, 0, 1, 1]),
        ([0.1, 0.4, 0.6, 1], {"threshold": 0.3}, [0, 1, 1, 1]),
        ([0.1, 0.9, 255, np.nan], {"ignore_index": 255}, [0, 1, -1, -1]),
    ],
)
def test_one_float_channel_is_a_binary_score(scores, options, expected):
    assert predicted(torch.tensor([[[scores]]]), np.zeros((1, 4)), **options).tolist() == [[expected]]


def test_ignored_and_large_ids_are_kept_apart_and_the_target_is_not_changed():
    target = torch.tensor([[[-100, 255, 300, 0, 70_000]]])
    rendered = logged("segmentation", np.zeros((1, 5)), target=target, ignore_index=255, num_classes=301, scale=2)
    assert stored(rendered)["target_0"].tolist() == [[-1, -1, 300, 0, 70_000]]
    assert list(stored(rendered)) == ["image_0", "target_0"]
    assert list(rendered.data["class_names"]) == ["0", "300", "70000"]
    assert "70000" in rendered.hints["classes"]
    assert target.tolist() == [[[-100, 255, 300, 0, 70_000]]]


@pytest.mark.parametrize("convert", [torch.Tensor.numpy, torch.Tensor.bfloat16])
def test_large_scores_are_reduced_before_the_copy_to_the_same_picture(convert, monkeypatch):
    scores = SCORES.clone()
    scores[0, 2, 3, 4] = torch.nan
    copied = logged("segmentation", IMAGES, prediction=convert(scores))
    monkeypatch.setattr(segmentation, "_COPIED_SCORES", 100)
    run = Recorder()
    run.segmentation("k", IMAGES, 0, prediction=convert(scores))
    assert run.records[0][2].arrays["prediction"][0].shape == (1, 6, 80)
    assert np.array_equal(pixels(run.render()), pixels(copied))
    assert (pixels(copied) == [255, 0, 255]).all(axis=-1).any()


def test_float_ids_get_a_hint():
    assert "integers" in logged("segmentation", IMAGES, target=IDS.float()).hints["ids"]
    assert not logged("segmentation", IMAGES, target=(IDS > 2).float()).hints


@pytest.mark.parametrize("role", ["target", "prediction"])
@pytest.mark.parametrize("told", [{"class_names": ["a", "b", "c"]}, {"class_names": {2: "c"}}, {"num_classes": 3}])
@pytest.mark.parametrize("row", [[0, 1, 2, 2], [0, 2, 0, 2], [-100, 1, 2, 0]])
def test_whole_floats_are_ids_among_more_than_two_classes(role, told, row):
    mask = np.tile(np.float32(row), (1, 4, 1))
    rendered = logged("segmentation", np.zeros((1, 3, 4, 4)), **{role: mask}, **told)
    assert (stored(rendered)[f"{role}_0"] == np.maximum(mask[0], -1)).all()
    assert "ids" not in rendered.hints


def test_other_floats_stay_binary_scores():
    for row, names in ([0, 255, 255, 0], ["a", "b"]), ([0.1, 0.9, 0.8, 0.2], ["a", "b", "c"]):
        mask = np.tile(np.float32(row), (1, 4, 1))
        rendered = logged("segmentation", np.zeros((1, 3, 4, 4)), target=mask, class_names=names)
        assert stored(rendered)["target_0"][0].tolist() == [0, 1, 1, 0]


def test_ranks_may_differ_in_size_and_in_roles():
    run = Recorder()
    run.segmentation("k", IMAGES, 0, prediction=SCORES, max_images=1, captions=["a", "b"], ranks="all")
    run.segmentation("k", IMAGES[:0], 0, prediction=SCORES[:0], ranks="all")
    run.segmentation("k", [IMAGES[0, :1, :5, :9], IMAGES[1]], 0, target=[IDS[0, :5, :9], IDS[1]], ranks="all")
    rendered = run.render()
    assert list(stored(rendered)) == ["image_0", "prediction_0", "image_1", "target_1", "image_2", "target_2"]
    assert (rendered.data["captions"], rendered.failures) == (["a", "", ""], [])


def test_thousands_of_classes_keep_the_legend_short():
    rendered = logged("segmentation", np.zeros((50, 200)), target=np.arange(10_000).reshape(50, 200))
    assert len(rendered.data["class_names"]) == 10_000
    assert rendered.data["height"] < 400


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (IMAGES, {}, "prediction, target or both"),
        (IMAGES, {"target": IDS[:1]}, "1 masks for 2"),
        (IMAGES, {"target": torch.tensor([1, 2])}, "N,H,W"),
        (IMAGES, {"target": IDS, "class_names": "cat"}, "list of names"),
        (SCORES, {"target": IDS}, "grey or RGB"),
    ],
)
def test_mistakes(images, options, message):
    with pytest.raises(InvalidRecord, match=message):
        Recorder().segmentation("k", images, 0, **options)
