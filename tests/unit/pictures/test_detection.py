"""Boxes in every format, the truth beside them, and what the event says of both."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from rankcast_core.errors import InvalidRecord
from tests.support.pictures import Recorder, logged, picture, pixels

BLACK = np.zeros((80, 100))
FORMS = {"xyxy": [10, 20, 50, 60], "xywh": [10, 20, 40, 40], "cxcywh": [30, 40, 40, 40]}
BOX = FORMS["xyxy"]


def outline(left, top, right, bottom, shape=BLACK.shape):
    found = np.zeros(shape, bool)
    found[top : bottom + 1, left : right + 1] = True
    found[top + 1 : bottom, left + 1 : right] = False
    return found


def plain(rendered):
    return np.asarray(Image.open(io.BytesIO(rendered.extras["plain"].content)))


@pytest.fixture
def texts(monkeypatch):
    """What has been written on pictures."""
    written, write = [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(
        ImageDraw.ImageDraw, "text", lambda pen, at, text, *more: written.append(text) or write(pen, at, text, *more)
    )
    return written


@pytest.mark.parametrize("name", ["boxes", "target_boxes"])
@pytest.mark.parametrize("units", ["pixels", "relative"])
@pytest.mark.parametrize("form", FORMS)
def test_every_format_in_either_unit_is_the_same_outline(form, units, name):
    box = np.divide([FORMS[form]], [100, 80, 100, 80] if units == "relative" else 1)
    rendered = logged("images", BLACK, box_format=form, box_units=units, **{name: box})
    assert np.array_equal(pixels(rendered).any(axis=-1), outline(*BOX)) and not rendered.hints
    layer = "predictions" if name == "boxes" else "ground_truth"
    assert rendered.data["boxes"] == {layer: [{"box": BOX, "class": None, "score": None}]}


def test_relative_boxes_follow_each_images_own_size():
    rendered = logged("images", [BLACK, BLACK[:40, :20]], boxes=[[[0.5, 0.25, 1, 0.5]]] * 2, box_units="relative")
    assert [it["box"] for it in rendered.data["boxes"]["predictions"]] == [[52, 22, 102, 42], [114, 12, 124, 22]]


def test_the_truth_is_striped_and_tagged_below_and_a_prediction_solid_and_tagged_above():
    entry, line = {"boxes": [BOX], "labels": [3]}, outline(*BOX)
    predicted, true = picture(BLACK, boxes=entry), picture(BLACK, target_boxes=entry)
    (colour,) = {tuple(pixel) for pixel in predicted[line]}
    assert {tuple(pixel) for pixel in true[line]} == {colour, (255, 255, 255)}
    assert predicted[:20].any() and not predicted[61:].any() and true[61:].any() and not true[:20].any()
    assert np.array_equal(picture(BLACK, boxes=entry, target_boxes=entry), np.maximum(predicted, true))


@pytest.mark.parametrize(
    ("label", "names", "text"),
    [
        (1, None, "1 (0.90)"),
        ("car2", None, "car2 (0.90)"),
        ("cat", None, "cat 0.90"),
        (1, ["cat", "dog"], "dog 0.90"),
        (1.0, {1: "dog"}, "dog 0.90"),
        (7, ["cat"], "7 (0.90)"),
    ],
)
def test_a_label_and_its_score_do_not_read_as_one_number(texts, label, names, text):
    picture(BLACK, boxes={"boxes": [BOX], "labels": [label], "scores": [0.9]}, class_names=names)
    assert texts == [text]


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({"boxes": [[0.1, 0.2, 0.5, 0.6]]}, "boxes all lie in 0 to 1"),
        ({"boxes": [[50, 20, 10, 30]]}, "x1 < x0"),
        ({"boxes": [BOX], "target_boxes": [[0.1, 0.2, 0.5, 0.6], [np.nan] * 4]}, "target_boxes all lie"),
        ({"boxes": [BOX], "box_units": "relative"}, "reach 60"),
    ],
)
def test_boxes_that_seem_to_be_in_another_form_get_a_hint(options, seen):
    hint = logged("images", BLACK, **options).hints["boxes"]
    assert all(word in hint for word in (seen, "box_format", "box_units", "normalized"))


def test_boxes_that_only_pad_a_batch_get_none():
    assert not logged("images", BLACK, boxes=[[0, 0, 0, 0], [np.nan] * 4], target_boxes=[]).hints


def test_the_event_has_the_boxes_in_the_pictures_pixels_and_a_picture_without_them():
    batch = np.random.default_rng(0).random((3, 40, 60, 1))
    first = {"boxes": [[5, 6, 70, 20], [np.nan] * 4, [61, 0, 70, 9]], "labels": [1, 0, 0], "scores": [0.5, 0, 0]}
    last = {"boxes": [[1, 2, 3, 4]], "labels": ["fox"], "scores": [np.nan]}
    rest = {"nrow": 2, "scale": 2, "keypoints": [[[9, 9]]] * 3}
    truth = [None, {"boxes": [[8, 9, 2, 3]], "labels": [5]}, None]
    rendered = logged("images", batch, boxes=[first, None, last], target_boxes=truth, class_names=["a", "b"], **rest)
    fox = rendered.data["boxes"]["predictions"][1]["class"]
    assert rendered.data["boxes"] == {
        "predictions": [
            {"box": [12, 14, 122, 42], "class": 1, "score": 0.5},
            {"box": [4, 88, 8, 92], "class": fox, "score": None},
        ],
        "ground_truth": [{"box": [128, 8, 140, 20], "class": 5, "score": None}],
    }
    assert rendered.data["class_names"] == {"1": "b", "5": "class 5", str(fox): "fox"}
    assert logged("images", BLACK, boxes=last).data["class_names"] == {str(fox): "fox"}
    assert np.array_equal(plain(rendered), picture(batch, **rest))


def test_no_boxes_or_too_many_leave_the_event_as_it_was():
    for boxes in [], np.tile([[200, 200, 300, 300]], (10_001, 1)):
        rendered = logged("images", BLACK, boxes=boxes)
        assert rendered.data == {"width": 100, "height": 80} and not rendered.extras


def test_each_mask_of_a_segmentation_has_its_own_boxes(texts):
    masks = {"target": BLACK.astype(int), "prediction": BLACK.astype(int), "class_names": ["sky", "dog"]}
    true = [60, 10, 90, 30]
    rendered = logged("segmentation", BLACK, boxes=[BOX], target_boxes=[true], **masks)
    assert np.array_equal(plain(rendered), pixels(logged("segmentation", BLACK, **masks)))
    listed = {name: [it["box"] for it in layer] for name, layer in rendered.data["boxes"].items()}
    assert {name: [box[0] for box in layer] for name, layer in listed.items()} == {
        "predictions": [12, 216],
        "ground_truth": [62, 164],
    }
    changed = (pixels(rendered) != plain(rendered)).any(axis=-1)
    expected = [outline(*map(int, box), changed.shape) for layer in listed.values() for box in layer]
    assert np.array_equal(changed, np.any(expected, axis=0))

    entry = {"boxes": [BOX], "labels": [1]}
    logged("segmentation", BLACK, boxes=entry, **masks)
    assert "1" in texts and "dog" not in texts
    logged("segmentation", BLACK, boxes=entry | {"scores": [0.5]}, target_boxes=entry, **masks)
    assert {"dog", "dog 0.50"} <= set(texts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"box_format": "yolo"}, "'cxcywh'"),
        ({"box_units": "normalized"}, "'relative'"),
        ({"target_boxes": [[1, 2, 3]]}, "target_boxes has the shape"),
        ({"boxes": [BOX], "class_names": "cat"}, "list of names"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(InvalidRecord, match=message):
        Recorder().images("k", BLACK, 0, **options)
