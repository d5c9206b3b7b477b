"""Values to bytes: which range each sample is read in, and the conversion."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core import pictures
from rankcast_daemon.render import flow
from rankcast_daemon.render.palettes import Pixels
from rankcast_daemon.render.samples import Sample

Span = tuple[float, float]

_MID_GREY = 128


def spans(samples: Sequence[Sample]) -> list[Span]:
    """The range of each sample. A clip has one for all of its frames, and "batch" covers every rank."""
    rules = [rule_of(sample) for sample in samples]
    own = {index: _extremes(samples[index]) for index, rule in enumerate(rules) if isinstance(rule, str)}
    shared = union(span for index, span in own.items() if rules[index] == "batch")
    return [
        shared if rule == "batch" else union([own[index]]) if isinstance(rule, str) else rule
        for index, rule in enumerate(rules)
    ]


def rule_of(sample: Sample) -> Span | str:
    """A fixed range, "image" or "batch"."""
    mode, given, dtype = sample.options.mode, sample.options.value_range, sample.values.dtype
    if mode in ("labels", "flow"):
        return 0, 1
    if given is not None:
        return given
    if mode in ("heatmap", "flow_middlebury"):
        return "batch"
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
        is_tame = (
            values.dtype == np.float32 and max(abs(low), abs(high)) < 16 * (high - low) and 1e-9 < high - low < 1e9
        )
        work = values.astype(np.float32 if is_tame else np.float64)
        if not np.isfinite(high - low):
            work, low, high = work / 2, low / 2, high / 2
        work -= low
        work /= high - low
        work *= 255
    work += 0.5
    lowest = work.min()
    missing = np.asarray(np.isnan(work).any(axis=-1)) if np.isnan(lowest) else None
    if not (lowest >= 0 and work.max() < 256):
        work.clip(0, 255, out=work)
    return work.astype(np.uint8), missing
