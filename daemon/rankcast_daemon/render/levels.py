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
_MUCH = 0.1
_SLACK = 0.02
_PROBED = 2048


def spans(samples: Sequence[Sample]) -> list[Span]:
    """The range of each sample. A clip has one for all of its frames, and "batch" covers every rank."""
    rules = [_rule(sample) for sample in samples]
    own = {index: _extremes(samples[index]) for index, rule in enumerate(rules) if isinstance(rule, str)}
    shared = _union(span for index, span in own.items() if rules[index] == "batch")
    return [
        shared if rule == "batch" else _union([own[index]]) if isinstance(rule, str) else rule
        for index, rule in enumerate(rules)
    ]


def _rule(sample: Sample) -> Span | str:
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


def _union(found: Iterable[Span]) -> Span:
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


def hints(samples: Sequence[Sample], ranges: Sequence[Span]) -> dict[str, str]:
    """Advice for when much of the picture is clipped, or all of it is nearly black. Judged on a spread of values."""
    fixed = [
        (sample.values, span)
        for sample, span in zip(samples, ranges, strict=True)
        if sample.options.mode in ("rgb", "rgba", "channels", "mask") and not isinstance(_rule(sample), str)
    ]
    if not fixed:
        return {}
    probed = fixed[:: len(fixed) // 64 + 1]
    clipped = 0.0
    for values, (low, high) in probed:
        places = np.arange(min(values.size, _PROBED)) * 2654435761 % values.size
        probe = values[np.unravel_index(places, values.shape)].astype(np.float64)
        slack = _SLACK * (high - low)
        clipped += np.count_nonzero((probe < low - slack) | (probe > high + slack)) / probe.size / len(probed)
    low, high = fixed[0][1]
    may_be_ids = all(values.dtype.kind == "i" and span == (0, 255) for values, span in fixed)
    if clipped <= _MUCH and not may_be_ids:
        return {}
    least, most = _union(finite_range(values) for values, _ in fixed)
    seen = f"its values run from {least:.4g} to {most:.4g} and are read as {low:g} to {high:g}"
    if clipped > _MUCH:
        return {"clipped": f"{seen}, which clips {clipped:.0%} of them; pass value_range=(low, high) or 'image'"}
    if 0 < most < 16:
        return {"dark": f"{seen}, which is nearly black; pass mode='labels' for class ids, or a value_range"}
    return {}
