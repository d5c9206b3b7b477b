"""Values to bytes: which range each sample is read in, and the conversion."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core.schema import pictures
from rankcast_daemon.render.draw import flow
from rankcast_daemon.render.draw.palettes import Pixels
from rankcast_daemon.render.draw.samples import Sample

Span = tuple[float, float]

_MID_GREY = 128
_OF_BYTES = 10
"""A `mean` or `std` above this is that of images in 0 to 255."""


def spans(samples: Sequence[Sample]) -> list[Span]:
    """The range of each sample. A clip's frames share one, as do a volume's planes, and "batch" covers every rank."""
    rules = [rule_of(sample) for sample in samples]
    pools: defaultdict[int, list[Span]] = defaultdict(list)  # under the index of an image's first plane, or -1
    keys = [-1 if rules[index] == "batch" else index - sample.plane for index, sample in enumerate(samples)]
    for sample, rule, key in zip(samples, rules, keys, strict=True):
        if isinstance(rule, str):
            pools[key].append(_extremes(sample))
    found = {key: union(extremes) for key, extremes in pools.items()}
    return [found[key] if isinstance(rule, str) else rule for rule, key in zip(rules, keys, strict=True)]


def rule_of(sample: Sample) -> Span | str:
    """A fixed range, "image" or "batch"."""
    mode, given, dtype = sample.options.mode, sample.options.value_range, sample.values.dtype
    if mode in ("labels", "flow"):
        return 0, 1
    if given is not None:
        return given
    if mode in ("heatmap", "flow_middlebury"):
        return "batch"
    if dtype.kind == "f" and max((sample.options.mean or (0,)) + (sample.options.std or ())) > _OF_BYTES:
        return 0, 255
    if mode == "mask" or dtype.kind in "fb":
        return 0, 1
    return 0, 65535 if dtype == np.uint16 else 255


def _extremes(sample: Sample) -> Span:
    values = sample.values
    if sample.options.mode in pictures.FLOW_MODES:
        values = flow.length(values)
    elif sample.has_alpha:
        values = values[..., :3]
    return finite_range(values)


def finite_range(values: NDArray[Any]) -> Span:
    """(inf, -inf) if no value is finite."""
    low, high = float(values.min()), float(values.max())
    if np.isfinite(low) and np.isfinite(high):
        return low, high
    finite = np.isfinite(values)
    return float(values.min(initial=np.inf, where=finite)), float(values.max(initial=-np.inf, where=finite))


def union(found: Iterable[Span]) -> Span:
    lows, highs = zip((np.inf, -np.inf), *found, strict=True)
    return (min(lows), max(highs)) if min(lows) <= max(highs) else (0, 1)


def to_bytes(values: NDArray[Any], span: Span) -> tuple[Pixels, NDArray[np.bool_] | None]:
    """H,W,C values as bytes, and which pixels hold a NaN, if any do. Call it on one tile, which stays in cache."""
    low, high = span
    if values.dtype == np.uint8 and span == (0, 255):
        return values, None
    if low == high:
        work = np.where(values > high, 255.0, np.where(values < low, 0.0, _MID_GREY))
        work[np.isnan(values)] = np.nan
    elif span == (0, 1):
        work = np.multiply(values, 255, dtype=np.float64 if values.itemsize == 8 else np.float32)
    else:
        fits_float32 = max(abs(low), abs(high)) < 16 * (high - low) and 1e-9 < high - low < 1e9
        work = values.astype(np.float32 if values.dtype == np.float32 and fits_float32 else np.float64)
        if not np.isfinite(high - low):
            work, low, high = work / 2, low / 2, high / 2
        work -= low
        work /= high - low
        work *= 255
    work += 0.5
    # As unsigned integers, negative floats and NaN lie above 256.0, so one pass shows that all of them fit a byte.
    bits = f"u{work.itemsize}"
    if work.view(bits).max() < work.dtype.type(256).view(bits):
        return work.astype(np.uint8), None
    missing = np.asarray(np.isnan(work).any(axis=-1)) if np.isnan(work.min()) else None
    return work.clip(0, 255, out=work).astype(np.uint8), missing
