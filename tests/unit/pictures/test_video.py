"""Clips as GIF and MP4."""

import io
import sys

import av
import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol import clip_files
from tests.support.pictures import Recorder, gif_frames, logged, picture, tiled

RNG = np.random.default_rng(0)


def frames_of(value, **options):
    return gif_frames(logged("video", value, **options).file.content)[0]


def test_a_grey_clip_is_its_own_frames_exactly():
    clip = RNG.integers(0, 256, (8, 1, 32, 32), np.uint8)
    assert np.array_equal(frames_of(clip), clip.transpose(0, 2, 3, 1).repeat(3, axis=-1))


def test_clips_make_a_grid_with_no_moviepy(monkeypatch):
    monkeypatch.setitem(sys.modules, "moviepy", None)
    clips = RNG.integers(0, 4, (2, 8, 3, 16, 16), np.uint8) * 85
    rendered = logged("video", torch.tensor(clips) / 255)
    assert rendered.data == {"width": 38, "height": 20, "frames": 8, "fps": 4}
    expected = [tiled(clips[:, time].transpose(0, 2, 3, 1), 2) for time in range(8)]
    assert np.array_equal(gif_frames(rendered.file.content)[0], expected)


def test_every_form_of_a_clip():
    clip = RNG.integers(0, 2, (5, 6, 7, 3), np.uint8) * 255
    first = torch.tensor(clip).permute(0, 3, 1, 2)
    for value, options in [
        (clip, {}),
        (first[None], {}),
        (first.transpose(0, 1), {"layout": "CTHW"}),
        (list(first), {}),
        (list(first), {"layout": "TCHW"}),
        ([first], {"layout": "NTCHW"}),
        ([list(first)], {}),
        ([Image.fromarray(frame) for frame in clip], {"max_images": 1}),
    ]:
        assert np.array_equal(frames_of(value, **options), clip)


@pytest.mark.parametrize(
    ("mode", "channels"), [("mask", 1), ("labels", 1), ("heatmap", 1), ("flow", 2), ("channels", 3)]
)
def test_a_frame_is_the_image_in_that_mode(mode, channels):
    clip = RNG.integers(0, 3, (2, channels, 6, 7)) / 2
    assert np.array_equal(frames_of(clip, mode=mode, scale=2)[1], picture(clip[1], mode=mode, scale=2))


def test_a_clip_has_one_range_so_it_does_not_flicker():
    assert frames_of(np.arange(3.0).reshape(3, 1, 1), value_range="image")[:, 0, 0, 0].tolist() == [0, 128, 255]


def test_a_shorter_clip_of_another_rank_holds_its_last_frame():
    run = Recorder()
    run.video("k", np.array([1, 2], np.uint8).reshape(2, 1, 1), 0, padding=0)
    run.video("k", np.array([7, 8, 9], np.uint8).reshape(3, 1, 1), 0)
    assert gif_frames(run.render().file.content)[0][:, 0, :, 0].tolist() == [[1, 7], [2, 8], [2, 9]]


def test_translucent_frames_are_laid_over_the_padding():
    clip = np.broadcast_to(np.array([255, 0, 0, 51], np.uint8), (2, 5, 5, 4))
    assert (frames_of(clip, pad_value=1) == [255, 204, 204]).all()


@pytest.mark.parametrize(("fps", "count"), [(4, 60), (30, 60), (0.5, 60), (50, 60), (120, 25)])
def test_the_duration_is_right_when_frames_repeat(fps, count):
    _, delays = gif_frames(logged("video", np.zeros((60, 4, 5)), fps=fps).file.content)
    assert (len(delays), sum(delays)) == (count, 60_000 / fps)
    assert min(delays) >= 20


def test_mp4_pads_odd_sizes_and_has_a_gif_beside_it():
    clip = np.stack([data.chelsea()[100:163, left : left + 75] for left in range(100, 108)])
    rendered = logged("video", clip, format="mp4", fps=2.5)
    with av.open(io.BytesIO(rendered.file.content)) as container:
        assert (rendered.file.suffix, container.streams.video[0].codec_context.name) == (".mp4", "h264")
        assert container.duration == 3_200_000
        decoded = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
    assert decoded.shape == (8, 64, 76, 3)
    assert np.abs(decoded[:, :63, :75] - clip.astype(int)).mean() < 4
    assert np.abs(gif_frames(rendered.extras["gif"].content)[0] - clip.astype(int)).mean() < 4


def test_mp4_without_pyav_is_a_gif_and_says_why(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    rendered = logged("video", np.zeros((2, 5, 5)), format="mp4")
    assert (rendered.file.suffix, rendered.extras) == (".gif", {})
    assert "rankcast[mp4]" in rendered.hints["mp4"]


def test_mp4_that_h264_refuses_is_a_gif_and_says_why():
    rendered = logged("video", np.zeros((1, 2, 40_000), np.uint8), format="mp4")
    assert rendered.file.suffix == ".gif" and "H.264" in rendered.hints["mp4"]


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (np.zeros((5, 5)), {}, "T,C,H,W"),
        (np.zeros((0, 3, 5, 5)), {}, "no pixels"),
        ([np.zeros((3, 5, 5)), np.zeros((3, 6, 5))], {}, "differ"),
        (np.zeros((2, 5, 5)), {"fps": 0}, "fps=0"),
        (np.zeros((2, 5, 5)), {"format": "webm"}, "'gif' or 'mp4'"),
        (np.zeros((1, 2, 70_000)), {}, "65535"),
        (np.broadcast_to(np.uint8(0), (300, 1000, 1000)), {}, "300 frames"),
    ],
)
def test_mistakes(value, options, message):
    with pytest.raises(InvalidRecord, match=message):
        Recorder().video("k", value, 0, **options)


def test_a_file_that_is_no_video_is_refused_with_its_cure():
    for content in (b"GIF89a damaged", b"ffconcat version 1.0\nfile other.mp4\n", b""):
        with pytest.raises(InvalidRecord, match=r"no readable video.*pass a GIF"):
            clip_files.decode(content)
