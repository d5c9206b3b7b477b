"""Hints about a picture that is drawn as asked, and is probably not what was meant. They never change a pixel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rankcast_daemon.render import levels
from rankcast_daemon.render.levels import Span
from rankcast_daemon.render.samples import Sample

_MUCH = 0.1
_SLACK = 0.02
_PROBED = 2048


def hints(samples: Sequence[Sample], ranges: Sequence[Span]) -> dict[str, str]:
    return _about_axes(samples[0]) | _about_values(samples, ranges)


def _about_axes(sample: Sample) -> dict[str, str]:
    """Advice for when many channels are tiled while another axis has the length of a colour's."""
    sizes = sample.sizes
    if sample.options.mode != "rgb" or sizes.channels <= 4:
        return {}
    if sizes.frames == 3:
        seen, usual = f"3 frames of {sizes.channels} channels", "'CTHW' or 'NCTHW'"
    elif (sizes.height in (1, 3)) != (sizes.width in (1, 3)):
        seen, usual = f"{sizes.channels} channels of {sizes.width}×{sizes.height} pixels", "'NCHW' or 'NHWC'"
    else:
        return {}
    cure = f"pass a layout that names its axes in order, such as {usual}, or mode='channels' if that is meant"
    return {"layout": f"it is read as {seen}; {cure}"}


def _about_values(samples: Sequence[Sample], ranges: Sequence[Span]) -> dict[str, str]:
    """Advice for when much of the picture is clipped, or all of it is nearly black. Judged on a spread of values."""
    fixed = [
        (sample.values, span)
        for sample, span in zip(samples, ranges, strict=True)
        if sample.options.mode in ("rgb", "rgba", "channels", "mask") and not isinstance(levels.rule_of(sample), str)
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
    least, most = levels.union(levels.finite_range(values) for values, _ in fixed)
    seen = f"its values run from {least:.4g} to {most:.4g} and are read as {low:g} to {high:g}"
    if clipped > _MUCH:
        cure = f"pass value_range={_likely_range(least, most)} or 'image'"
        return {"clipped": f"{seen}, which clips {clipped:.0%} of them; {cure}"}
    if 0 < most < 16:
        return {"dark": f"{seen}, which is nearly black; pass mode='labels' for class ids, or a value_range"}
    return {}


def _likely_range(least: float, most: float) -> str:
    if -1.1 <= least < 0 and most <= 1.1:
        return "(-1, 1)"
    return "(0, 255)" if least >= 0 and 64 < most <= 255 else "(low, high)"
