"""Thinning and smoothing, each beside a plain loop that says what it should give."""

import math
from itertools import pairwise

import numpy as np
import pytest

from rankcast_daemon.view.curves_thinning import Buckets, is_scattered, smoothed

NO_STROKES = np.empty(0, np.int64)


def rough_curve(seed, length=3000):
    """Uneven steps with gaps, a relaunch, ties, spikes and values that are not finite."""
    rng = np.random.default_rng(seed)
    x = rng.choice([0, 1, 1, 2, 400], length, p=[0.05, 0.5, 0.3, 0.148, 0.002]).cumsum().astype(float)
    x[2000:] -= x[2000] - x[700]
    y = rng.standard_normal(length).round(1)
    for value in (math.nan, math.inf, -math.inf, 1e308, -1e308, 50):
        y[rng.integers(length, size=6)] = value
    y[900:1000] = math.nan
    return x, y, np.array([2000])


def columns_of(indexes, x, y, strokes, span, count):
    """By stroke and column: the lowest, the highest, the lowest above zero, and whether a value is not finite."""
    found = {}
    for i in indexes:
        if span[0] <= x[i] <= span[1]:
            column = min(int((x[i] - span[0]) / (span[1] - span[0]) * count), count - 1)
            found.setdefault((sum(at <= i for at in strokes), column), []).append(float(y[i]))
    return {
        place: (
            min(finite := [it for it in values if math.isfinite(it)], default=None),
            max(finite, default=None),
            min((it for it in finite if it > 0), default=None),
            len(finite) < len(values),
        )
        for place, values in found.items()
    }


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("span", [None, (1000.5, 2500.25), (1500, 1510), (-9000, -1)])
def test_every_column_keeps_its_extremes_and_its_nan(seed, span):
    x, y, strokes = rough_curve(seed)
    low, high = y - np.random.default_rng(0).random(len(y)), y + np.random.default_rng(1).random(len(y))
    kept = Buckets(x, strokes, span, 64).kept(y, log=True, band=(low, high))
    span = span or (x.min(), x.max())
    assert all(a < b for a, b in pairwise(kept)) and len(kept) < 2 * 64 * 8
    assert {0, 1999, 2000, len(x) - 1} <= set(kept)
    for values, parts in ((y, slice(None)), (low, slice(0, 3, 2)), (high, slice(1, 2))):
        thin, whole = (columns_of(it, x, values, strokes, span, 64) for it in (kept, range(len(x))))
        assert {at: it[parts] for at, it in thin.items()} == {at: it[parts] for at, it in whole.items()}
    crossing = [i for i in range(1, len(x)) for edge in span if x[i - 1] < edge < x[i]]
    assert {at for i in crossing for at in (i - 1, i)} <= set(kept)


def test_a_line_crosses_a_gap_from_the_true_last_point():
    x, y = np.r_[0:100, 5000:5100].astype(float), np.ones(200)
    y[[50, 150]] = 9
    assert Buckets(x, NO_STROKES, None, 10).kept(y).tolist() == [0, 50, 99, 100, 150, 199]


@pytest.mark.parametrize("x", [[7.0], [7.0, 7.0, 7.0], [-1.7e308, 0, 1.7e308]])
def test_odd_axes_are_thinned_too(x):
    assert Buckets(np.array(x), NO_STROKES, None, 100).kept(np.arange(len(x), dtype=float))[-1] == len(x) - 1


def test_an_axis_that_jumps_about_gives_dots_with_the_same_extremes():
    rng = np.random.default_rng(0)
    x, y = rng.random(20_000), rng.standard_normal(20_000)
    y[77] = math.nan
    buckets = Buckets(x, NO_STROKES, (0, 1), 32)
    kept = buckets.kept(y, log=True)
    assert buckets.is_scattered and 32 * 8 < len(kept) < 32 * 16
    assert columns_of(kept, x, y, [], (0, 1), 32) == columns_of(range(len(x)), x, y, [], (0, 1), 32)
    assert not is_scattered(np.r_[0:50, 50:0:-1].repeat(3).astype(float))  # a warm-up and a decay


@pytest.mark.parametrize("weight", [0.0001, 0.1, 0.9, 0.999])
def test_smoothing_is_a_moving_average_that_begins_anew_at_a_relaunch(weight):
    values = np.random.default_rng(0).random(25_000) + 1
    values[[0, 300, 24_990]], values[[5000, 5001]] = math.nan, (1e30, -math.inf)
    expected = []
    for part in (values[:24_000], values[24_000:24_995], values[24_995:]):
        keep, total, share = max(min(weight, 1 - 10 / len(part)), 0), 0, 0
        for value in part.tolist():
            if math.isfinite(value):
                total, share = total * keep + value, share * keep + 1
            expected.append(total / share if math.isfinite(value) else value)
    np.testing.assert_allclose(smoothed(values, weight, [24_000, 24_995]), expected, rtol=1e-9)
