"""Histograms, text, audio, figures and overviews."""

import io
import wave

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol.parcel import Parcel
from rankcast_core.schema import pictures
from rankcast_daemon.render.kinds import render
from tests.support.pictures import Recorder, logged, pixels

NORMAL = np.random.default_rng(0).normal(size=100_000).astype(np.float32)


def test_bfloat16_does_not_pass_through_float16():
    data = logged("histogram", torch.tensor([1e-10, 1, 1e5], dtype=torch.bfloat16)).data
    assert (sum(data["counts"]), data["edges"][-1], len(data["counts"])) == (3, 99840, 64)


@pytest.mark.parametrize(
    ("values", "binned", "nonfinite"),
    [
        ([1, 2, np.nan, np.inf], 2, 2),
        (torch.full((3,), torch.nan), 0, 3),
        (torch.empty(0, 3), 0, 0),
        ([], 0, 0),
        (5, 1, 0),
        ([True, False], 2, 0),
        ([1e20] * 3, 3, 0),
        ([-1.7e308, 1.7e308], 2, 0),
        ([1.7976931348623157e308], 1, 0),
        ([1, np.nextafter(1, 2)], 2, 0),
        ([0, 5e-324], 2, 0),
        ([None, torch.ones(2, 2), torch.zeros(3, requires_grad=True)], 7, 0),
        (np.append(NORMAL, 1e30), 100_001, 0),
    ],
)
@pytest.mark.parametrize("bins", [64, "auto", "fd", "doane"])
def test_finite_values_are_binned_and_the_rest_counted(values, binned, nonfinite, bins):
    data = logged("histogram", values, bins=bins).data
    assert (sum(data["counts"]), data["nonfinite"]) == (binned, nonfinite)
    assert len(data["edges"]) == (len(data["counts"]) + 1 if binned else 0)
    assert data["edges"] == sorted(set(data["edges"]))


@pytest.mark.parametrize(
    "bins", [64, np.int64(7), [-9, 0, 1, 9], torch.tensor([-9, 9]), *sorted(set(pictures.BIN_METHODS) - {"stone"})]
)
def test_pooled_parts_agree_with_numpy(bins):
    run = Recorder()
    for part in np.array_split(NORMAL, 3):
        run.histogram("k", part, 0, bins=bins)
    data, wide = run.render().data, NORMAL.astype(np.float64)
    counts, edges = np.histogram(wide, bins)
    assert data["counts"] == counts.tolist() and data["edges"] == pytest.approx(edges)
    assert (data["sum"], data["sum_squares"]) == pytest.approx((wide.sum(), wide @ wide))


def test_values_past_the_given_edges_are_counted_and_hinted_at():
    rendered = logged("histogram", [0, 1, 5], bins=[0, 2])
    assert (rendered.data["counts"], rendered.data["outside"], list(rendered.hints)) == ([2], 1, ["outside"])


def test_texts_are_joined_up_to_the_limit():
    run = Recorder()
    for text in ("猫 <b>", "x" * limits.TEXT_BYTES, ["a", "\ud800"], ""):
        run.text("k", text, 0)
    rendered = run.render()
    assert rendered.data == {"text": "猫 <b>\n\na\n\n\\ud800\n\n"}
    assert len(rendered.failures) == 1 and "rank 1" in rendered.failures[0]


def heard(rendered):
    with wave.open(io.BytesIO(rendered.file.content)) as file:
        found = {"sample_rate": file.getframerate(), "channels": file.getnchannels(), "frames": file.getnframes()}
        assert rendered.data == found
        return np.frombuffer(file.readframes(found["frames"]), "<i2").reshape(-1, found["channels"]).T.tolist()


@pytest.mark.parametrize(
    ("waveform", "expected"),
    [
        ([0, 0.5, -1, 1], [[0, 16384, -32768, 32767]]),
        (torch.tensor([[0.5, 0, 0], [0, 0, -0.5]]).bfloat16(), [[16384, 0, 0], [0, 0, -16384]]),
        (np.array([[1, 2], [3, 4], [5, 6]], np.int16), [[1, 3, 5], [2, 4, 6]]),
        (np.array([128, 0, 192], np.uint8), [[0, -32768, 16384]]),
        (np.array([2**30], np.int32), [[16384]]),
        (np.arange(1, 7, dtype=np.int16).reshape(2, 1, 3), [[1, 2, 3, 0, 0, 4, 5, 6]]),
        ([np.array([1], np.int16), np.array([[2], [3]], np.int16)], [[1, 0, 0, 2], [1, 0, 0, 3]]),
    ],
)
def test_audio(waveform, expected):
    rendered = logged("audio", waveform, sample_rate=8)
    assert heard(rendered) == expected and not rendered.hints


def test_audio_hints_and_a_rank_with_another_rate():
    run = Recorder()
    run.audio("k", [np.nan, 30, -np.inf], 0, path="a.wav")
    run.audio("k", [0.0], 0, sample_rate=16e3)
    rendered = run.render()
    assert heard(rendered) == [[0, 32767, -32768]]
    assert (set(rendered.hints), rendered.path) == ({"nan", "clipped"}, "a.wav")
    assert "16000" in rendered.failures[0]


def test_a_figure_is_its_own_pixels_and_stays_usable():
    figure = Figure(figsize=(2, 1), dpi=50, facecolor="#102030")
    axes, canvas = figure.add_axes((0.5, 0, 0.5, 1), facecolor="#ff0000", xticks=[], yticks=[]), figure.canvas
    found = pixels(logged("figure", figure))
    assert found.shape[:2] == (50, 100)
    assert found[25, [25, 75], :3].tolist() == [[16, 32, 48], [255, 0, 0]]
    assert figure.canvas is canvas and figure.axes == [axes]
    assert pixels(logged("figure", [figure, axes])).shape[:2] == (54, 206)


def test_an_overview_fits_pictures_of_any_size_and_survives_a_bad_file(tmp_path):
    files = {
        "wide 猫": logged("images", np.full((100, 2000), 50, np.uint8)).file.content,
        "tiny/" + "x" * 500: logged("images", np.full((4, 2), 100, np.uint8)).file.content,
        "clip": logged("video", np.full((2, 9, 9), 150, np.uint8)).file.content,
        "torn": logged("images", NORMAL.reshape(100, -1)).file.content[:999],
    }
    for index, content in enumerate(files.values()):
        (tmp_path / str(index)).write_bytes(content)
    found = {key: tmp_path / str(index) for index, key in enumerate(files)}

    def overview(step, keys, **options):
        return render("overview", "", step, [(0, Parcel({"keys": keys, **options}, {}))], found)

    rendered = overview(7, list(found), path="overview_0000007.png")
    sheet = pixels(rendered)
    assert sheet.shape[1] == 3 * 520 + 8
    areas = [np.count_nonzero((sheet == grey).all(axis=-1)) for grey in (50, 100, 150)]
    assert areas == pytest.approx([512 * 26, 256 * 512, 512 * 512], abs=1000)  # the text has greys too
    assert (rendered.data["keys"], rendered.path) == (list(files)[:3], "overview_0000007.png")
    assert "torn" in rendered.hints["unreadable"]
    assert not np.array_equal(pixels(overview(8, list(found))), sheet)
    with pytest.raises(ValueError, match="at the same step"):
        overview(7, ["absent"])
    with pytest.raises(ValueError, match="limit"):
        overview(7, list(found) * 250)


@pytest.mark.parametrize(
    ("call", "value", "options", "message"),
    [
        ("histogram", [1], {"bins": 0}, "bins=0"),
        ("histogram", [1], {"bins": 10**9}, "65536"),
        ("histogram", [1], {"bins": [2, 1]}, "rising"),
        ("histogram", [1], {"bins": "best"}, "'auto'"),
        ("histogram", "abc", {}, "not numbers"),
        ("histogram", torch.ones(2, dtype=torch.complex64), {}, "complex"),
        ("text", 3, {}, "pass a str"),
        pytest.param("text", "é" * (limits.TEXT_BYTES // 2 + 1), {}, "16 MiB", id="long text"),
        ("audio", [], {}, "empty"),
        ("audio", np.zeros((5, 5, 5)), {}, "one or two channels"),
        ("audio", np.zeros((5000, 1, 3)), {}, "limit of 4096"),
        ("audio", [0.0], {"sample_rate": 0}, "sample_rate=0"),
        ("figure", np.zeros((5, 5)), {}, "matplotlib Figure"),
        ("figure", Figure(figsize=(200, 200)), {}, "limit of 256"),
    ],
)
def test_mistakes(call, value, options, message):
    with pytest.raises(InvalidRecord, match=message):
        getattr(Recorder(), call)("k", value, 0, **options)
