"""Keypoints and skeletons."""

import numpy as np
import pytest

from rankcast_core.errors import InvalidRecord
from tests.support.pictures import Recorder, gif_frames, logged, picture

BLACK = np.zeros((40, 60))
PEOPLE = np.array([[[10, 5, 2], [10, 30, 2], [25, 30, 2]], [[40, 5, 2], [40, 30, 2], [55, 30, 2]]])
BONES = [(0, 1), (1, 2)]


def inked(**options):
    return picture(BLACK, **options).any(axis=-1)


def test_each_person_has_a_colour_and_only_the_skeleton_joins_joints():
    found = picture(BLACK, keypoints=PEOPLE, skeleton=BONES)
    y, x = np.indices(BLACK.shape)
    distance = np.min([np.hypot(x - at_x, y - at_y) for at_x, at_y, _ in PEOPLE.reshape(-1, 3)], axis=0)
    bones = np.zeros(BLACK.shape, bool)
    bones[5:31, [10, 40]] = bones[30, 10:26] = bones[30, 40:56] = True
    assert found[distance <= 2].any(axis=-1).all()
    assert np.array_equal(found.any(axis=-1)[distance > 3], bones[distance > 3])
    left, right = ({tuple(pixel) for pixel in half[half.any(axis=-1)]} for half in (found[:, :30], found[:, 30:]))
    assert len(left) == len(right) == 1 and left != right
    assert not inked(keypoints=PEOPLE)[distance > 3].any()
    assert np.argwhere(inked(keypoints=[[10, 20]], scale=3)).mean(axis=0).tolist() == [61, 31]


@pytest.mark.parametrize(
    ("other", "own", "ring", "centre", "bone"),
    [(2, 2, 1, 1, 1), (2, 1, 1, 0, 1), (2, 0, 0, 0, 0), (1, 1, 1, 1, 1), (0.9, 0.3, 1, 0, 0), (1, np.nan, 0, 0, 0)],
)
def test_visibility_is_a_flag_or_a_confidence(other, own, ring, centre, bone):
    found = inked(keypoints=[[10, 5, other], [10, 30, own]], skeleton=[(0, 1)])
    assert (found[30, 12], found[30, 11], found[18, 10]) == (ring, centre, bone)


def test_a_bone_runs_to_a_joint_outside_the_image_and_wild_joints_do_no_harm():
    joints = [[10, 20], [90, 20], [np.nan, 5], [1e30, -np.inf], [-1e9, 20]]
    found = picture(np.zeros((2, 40, 60)), keypoints=[joints, None], skeleton=[(0, n) for n in range(1, 5)], padding=0)
    assert np.flatnonzero(found.any(axis=-1)[20]).tolist() == list(range(8, 60)) and not found[:, 13:][:20].any()


def test_every_form_gives_the_same_picture():
    one = picture(BLACK, keypoints=PEOPLE)
    for form in (PEOPLE[None], [PEOPLE], PEOPLE.tolist(), PEOPLE[..., :2], {"keypoints": PEOPLE}):
        assert np.array_equal(picture(BLACK, keypoints=form), one)
    batch = np.zeros((2, 40, 60))
    for nobody in None, [], np.zeros((0, 3, 3)), {"keypoints": np.zeros((0, 3, 3))}:
        assert np.array_equal(picture(batch, keypoints=[nobody, PEOPLE], padding=0), np.hstack([0 * one, one]))
        assert not inked(keypoints=nobody, skeleton=BONES).any()
    each = np.hstack([picture(BLACK, keypoints=person) for person in PEOPLE])
    assert np.array_equal(picture(batch, keypoints=PEOPLE, padding=0), each)
    assert np.array_equal(picture(batch, keypoints=PEOPLE, max_images=1), each[:, :60])


@pytest.mark.parametrize("people", [PEOPLE, PEOPLE[0]], ids=["two", "one"])
def test_people_move_in_video_and_leave_no_trail(people):
    moving = np.stack([people + np.array([0, shift, 0]) for shift in range(4)])
    frames, _ = gif_frames(logged("video", np.zeros((4, 1, 40, 60)), keypoints=moving, skeleton=BONES).file.content)
    assert np.array_equal(frames.any(axis=-1), [inked(keypoints=now, skeleton=BONES) for now in moving])


def test_joints_in_0_to_1_get_a_hint():
    assert "multiply" in logged("images", BLACK, keypoints=[[0.2, 0.9, 2]]).hints["keypoints"]
    assert not logged("images", BLACK, keypoints=PEOPLE).hints


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        ("images", {"keypoints": PEOPLE, "skeleton": [(1, 3)]}, "subtract 1"),
        ("images", {"keypoints": PEOPLE, "skeleton": [0, 1]}, "pairs of joints"),
        ("images", {"keypoints": PEOPLE[0]}, "which of the 2"),
        ("images", {"keypoints": np.zeros((3, 5, 3))}, "3 entries for 2"),
        ("images", {"keypoints": np.zeros((2, 1, 51))}, "P,J,3"),
        ("images", {"keypoints": [{"boxes": []}] * 2}, "no 'keypoints'"),
        ("images", {"keypoints": np.broadcast_to(0.0, (2, 10**7, 17, 3))}, "limit"),
        ("video", {"keypoints": np.zeros((7, 2, 5, 3))}, "7 time steps for 2"),
    ],
)
def test_mistakes(call, options, message):
    with pytest.raises(InvalidRecord, match=message):
        getattr(Recorder(), call)("k", np.zeros((2, 3, 9, 9)), 0, **options)
