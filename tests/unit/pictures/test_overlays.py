"""Tracks and boxes."""

import numpy as np
import pytest
import torch

from rankcast_core.errors import InvalidRecord
from tests.support.pictures import Recorder, gif_frames, logged, picture

BLACK = np.zeros((40, 60))


def inked(value=BLACK, **options):
    return picture(value, padding=0, **options).any(axis=-1)


def test_a_visible_point_is_a_dot_and_a_hidden_one_a_ring():
    found = picture(BLACK, tracks=torch.tensor([[10, 20, 1], [40, 20, 0]]))
    assert found[20, 10].any() and found[20, 12].any()
    assert not found[20, 40].any() and found[20, 42].any()
    assert found[20, 12].tolist() != found[20, 42].tolist()
    assert np.argwhere(inked(tracks=[[10, 20]])).mean(axis=0).tolist() == [20, 10]


def test_points_outside_the_frame_are_left_out_and_do_not_reach_the_next_tile():
    tracks = np.array([[-2, 5], [61, 5], [5, 41], [np.nan, 5], [1e30, np.inf]])
    assert not inked(tracks=tracks).any()
    found = inked(np.zeros((2, 40, 60)), tracks=[np.array([[59, 5]]), np.zeros((0, 2))])
    assert found[:, :60].any() and not found[:, 60:].any()


def test_overlays_follow_the_scale():
    assert np.argwhere(inked(tracks=[[10, 20]], scale=3)).mean(axis=0).tolist() == [61, 31]
    assert np.argwhere(inked(boxes=[[10, 5, 20, 15]], scale=2))[[0, -1]].tolist() == [[10, 20], [30, 40]]


def test_in_video_a_point_trails_its_path_so_far_and_keeps_its_colour():
    state = np.random.get_state()[1].copy()
    tracks = np.array([[[10, 20]], [[30, 20]], [[50, 20]]])
    frames, _ = gif_frames(logged("video", np.zeros((3, 1, 40, 60)), tracks=tracks).file.content)
    assert frames[:, 20, [20, 40]].any(axis=-1).tolist() == [[False, False], [True, False], [True, True]]
    assert frames[0, 20, 10].tolist() == frames[1, 20, 30].tolist() == frames[2, 20, 50].tolist()
    assert np.array_equal(picture(BLACK, tracks=tracks), frames[2])
    assert np.array_equal(np.random.get_state()[1], state)


@pytest.mark.parametrize("box", [[10, 5, 30, 25], [30, 25, 10, 5]])
def test_a_box_is_its_outline(box):
    expected = np.zeros((40, 60), bool)
    expected[5:26, 10:31] = True
    expected[6:25, 11:30] = False
    assert np.array_equal(inked(boxes=torch.tensor([box])), expected)


def test_a_box_around_the_whole_image_has_four_sides_and_wild_ones_do_no_harm():
    found = inked(boxes=[[0, 0, 60, 40], [np.nan] * 4, [-1e30, -1e30, 1e30, 1e30], [70, 70, 90, 90]])
    assert found[[0, -1]].all() and found[:, [0, -1]].all() and not found[1:-1, 1:-1].any()


def test_every_form_of_boxes_gives_the_same_picture():
    batch, corners = np.zeros((2, 40, 60)), torch.tensor([[[5.0, 20, 30, 30]], [[9, 22, 50, 35]]])
    labels, scores = torch.tensor([[3], [4]]), torch.tensor([[0.5], [0.25]])
    plain = picture(batch, boxes=corners)
    for form in (list(corners), corners.tolist(), {"boxes": corners}, [{"boxes": one} for one in corners]):
        assert np.array_equal(picture(batch, boxes=form), plain)
    each = [{"boxes": corners[i], "labels": labels[i], "scores": scores[i]} for i in range(2)]
    labelled = picture(batch, boxes=each)
    assert np.array_equal(picture(batch, boxes={"boxes": corners, "labels": labels, "scores": scores}), labelled)
    assert labelled[:20].any() and not plain[:20].any()
    assert np.array_equal(picture(batch, boxes=each, max_images=1), picture(BLACK, boxes=each[0]))
    assert np.array_equal(picture(batch[:1], boxes=each[:1]), picture(BLACK, boxes=each[0]))
    for empty in (None, [], torch.zeros(0, 4), torch.zeros(0), {"boxes": [], "labels": [], "scores": []}):
        assert np.array_equal(picture(batch, boxes=[corners[0], empty])[:, :62], plain[:, :62])
        assert not inked(batch, boxes=[empty, empty]).any()
        assert not inked(boxes=empty).any()


def test_names_get_distinct_colours():
    names = ["cat", "dog", "S", "L", "person", "猫"]
    found = picture(
        np.zeros((60, 200)), boxes={"boxes": [[30 * i, 30, 30 * i + 9, 50] for i in range(6)], "labels": names}
    )
    assert len({tuple(found[50, 30 * i + 4]) for i in range(6)}) == 6


def test_boxes_move_in_video():
    boxes = np.array([[[5, 5, 9, 9]], [[25, 5, 29, 9]]])
    frames, _ = gif_frames(logged("video", np.zeros((2, 1, 40, 60)), boxes=boxes).file.content)
    assert frames[:, 5, [5, 25]].any(axis=-1).tolist() == [[True, False], [False, True]]


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        ("images", {"tracks": np.zeros((5, 4))}, "x, y"),
        ("images", {"tracks": np.zeros((3, 5, 2))}, "3 entries for 2"),
        ("video", {"tracks": np.zeros((7, 5, 2))}, "7"),
        ("video", {"tracks": np.zeros((1, 7, 5, 2))}, "7 time steps for 2"),
        ("images", {"tracks": np.broadcast_to(0.0, (10**8, 2))}, "limit"),
        ("images", {"boxes": np.zeros((5, 4))}, "which of the 2"),
        ("images", {"boxes": np.zeros((2, 1, 5))}, "x0, y0"),
        ("images", {"boxes": [{"labels": [1]}] * 2}, "no 'boxes'"),
        ("images", {"boxes": [{"boxes": np.zeros((1, 4)), "labels": [1, 2]}] * 2}, "one for each box"),
    ],
)
def test_mistakes(call, options, message):
    with pytest.raises(InvalidRecord, match=message):
        getattr(Recorder(), call)("k", np.zeros((2, 3, 9, 9)), 0, **options)
