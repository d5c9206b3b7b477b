"""From `confusion`'s arguments to its counts and picture, with no daemon."""

import io
from collections import Counter

import numpy as np
import pytest

from rankcast._encode import confusion as encoder
from rankcast_core.errors import InvalidRecord
from rankcast_daemon.render.draw import matrix
from rankcast_daemon.render.kinds import render
from tests.support.pictures import Recorder, pixels

rng = np.random.default_rng(0)


def summed(*calls, **options):
    recorder = Recorder()
    for prediction, target in calls:
        recorder.confusion("key", prediction, target, 0, **options)
    return recorder.render()


def saved(rendered, name="counts"):
    return np.load(io.BytesIO(rendered.extras["counts"].content))[name].tolist()


def by_hand(prediction, target, classes):
    pairs = Counter(zip(np.ravel(target).tolist(), np.ravel(prediction).tolist(), strict=True))
    return [[pairs[true, said] for said in range(classes)] for true in range(classes)]


@pytest.mark.parametrize("is_large", [False, True])
def test_every_form_gives_the_same_counts(is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(encoder, "_COPIED_SCORES", 0)
    scores, target = rng.normal(size=(6, 5, 3, 4)), rng.integers(0, 5, (6, 3, 4))
    ids, flat = scores.argmax(1), np.moveaxis(scores, 1, -1).reshape(-1, 5)
    forms = [
        *((ids, target), (ids.astype(np.uint8), target[:, None]), (ids.astype(float), target.astype(np.float32))),
        *((scores, target), (scores, target[:, None]), (np.moveaxis(scores, 1, -1), target)),
        *((flat, target.ravel()), (flat, np.eye(5)[target.ravel()]), (ids.ravel().tolist(), target.ravel().tolist())),
    ]
    for form in forms:
        assert saved(summed(form)) == by_hand(ids, target, 5)


def test_calls_are_summed_whatever_their_sizes():
    calls = [(rng.integers(0, n, size), rng.integers(0, n, size)) for n, size in ((3, 50), (40, 1), (2, 0), (30, 900))]
    rendered = summed(*calls, (np.eye(41)[40], 40))
    assert saved(rendered) == by_hand(*(np.concatenate([*it, [40]]) for it in zip(*calls, strict=True)), 41)
    assert (rendered.data["samples"], rendered.data["ranks"], rendered.failures) == (952, 5, [])


def test_binary_scores_are_probabilities_or_logits_as_a_whole():
    unsure = np.array([0.2, 0.7]), [0, 1]
    assert saved(summed(unsure)) == [[1, 0], [0, 1]]
    assert saved(summed(unsure, (np.array([[-3.0]]), [True]))) == [[0, 1], [1, 1]]
    assert saved(summed(unsure, threshold=0.8)) == [[1, 0], [1, 0]]


def test_what_is_ignored_and_what_is_left_out():
    rendered = summed(([0, 1, 1, 1, 7], [0, 255, -100, 9, 1]), num_classes=2, ignore_index=255, class_names={1: "b"})
    assert (saved(rendered), rendered.data["left_out"]) == ([[1, 0], [0, 0]], 2)
    assert saved(rendered, "class_names") == ["0", "b"] and "left out" in rendered.hints["classes"]
    rendered = summed((np.array([[np.nan, 0, 0], [0, 1, 0]]), [0, 1]))
    assert (saved(rendered)[:2], rendered.data["left_out"]) == ([[0, 0, 0], [0, 1, 0]], 1)
    assert "NaN" in rendered.hints["negative"]
    assert "ignore_index" in summed(([0], [255]), class_names=["a", "b"]).hints["classes"]
    assert len(saved(summed(([0], [1]), class_names={0: "a", 1: "b", 255: "void"}, ignore_index=255))) == 2


def test_a_bad_part_costs_only_itself():
    rendered = summed(([0, 1], [1, 1]), ([0], [10**6]), ([0.3, 0.6], [0, 2]), ([0], [0.5]))
    assert saved(rendered) == [[0, 0], [1, 1]]
    for failure, words in zip(rendered.failures, ["4,096", "more than two classes", "fractions"], strict=True):
        assert words in failure


@pytest.mark.parametrize(
    ("prediction", "target", "options", "words"),
    [
        (np.ones((4, 3)), np.ones(5), {}, r"shape \(4, 3\) and its target \(5,\)"),
        (["cat"], ["dog"], {}, "its prediction is not class ids"),
        (np.ones((2, 50_000)), [0, 1], {}, "past the limit of 4,096"),
        ([0], [0], {"num_classes": 10**9}, "past the limit of 4,096"),
        ([0], [0], {"class_names": {10**9: "far"}}, "past the limit of 4,096"),
        ([0], [0], {"class_names": "abc"}, "class_names is not valid"),
    ],
)
def test_bad_calls_are_refused_with_a_cure(prediction, target, options, words):
    with pytest.raises(InvalidRecord, match=words):
        Recorder().confusion("key", prediction, target, 0, **options)


def test_a_late_part_says_so_if_the_earlier_counts_are_damaged(tmp_path):
    (earlier := tmp_path / "counts.npz").write_bytes(
        summed(([0, 1], [0, 0]), class_names=["a", "b"]).extras["counts"].content
    )
    (recorder := Recorder()).confusion("key", [1], [1], 0)
    late = [(3, recorder.records[0][2])]
    whole = render("confusion", "key", 0, late, {"counts": earlier})
    assert (saved(whole), saved(whole, "class_names"), whole.data["ranks"]) == ([[1, 1], [0, 1]], ["a", "b"], 2)
    earlier.write_bytes(earlier.read_bytes()[:100])
    alone = render("confusion", "key", 0, late, {"counts": earlier})
    assert saved(alone, "lacks_earlier") and alone.data["height"] > whole.data["height"]


@pytest.mark.parametrize("classes", [2, 10, 100, 1000])
def test_each_cell_is_drawn_in_its_place(classes):
    """Row 0 is all in the last column, and the last row is three parts right and one part in column 0."""
    last = classes - 1
    picture = pixels(summed(([last, last, last, last, 0], [0, last, last, last, last]), num_classes=classes))
    packed = picture.astype(np.int32) @ (1 << 16, 1 << 8, 1)
    is_whole, is_most, is_least = (
        packed == matrix.colours(np.array(it)) @ (1 << 16, 1 << 8, 1) for it in (1, 0.75, 0.25)
    )
    bar = np.flatnonzero(is_whole.any(0) & is_least.any(0))[0]  # only the colour bar has both
    whole, most, least = (np.argwhere(it[:, :bar]) for it in (is_whole, is_most, is_least))
    top, right = whole[:, 0].min(), whole[:, 1].max()
    cell = np.ptp(whole[:, 0]) + 1
    assert cell >= 2 and max(picture.shape) < 4000
    assert (most[:, 1].max(), most[:, 0].max()) == (right, least[:, 0].max())
    for side in most[:, 0].max() - top + 1, right - least[:, 1].min() + 1:
        assert classes * cell - 1 <= side <= classes * (cell + 1)  # a rule may take a pixel of each cell
