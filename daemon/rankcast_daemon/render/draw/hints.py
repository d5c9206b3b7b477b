"""Hints about a picture that is drawn as asked, and is probably not what was meant. They never change a pixel."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_daemon.render.draw import marks, value_range
from rankcast_daemon.render.draw.modes import PLAIN_MODES
from rankcast_daemon.render.draw.samples import Sample
from rankcast_daemon.render.draw.value_range import Span

_MUCH = 0.1  # the share of clipped values that earns a hint
_SLACK = 0.02  # the share of the range by which a value may overshoot and not count as clipped
_PROBED = 2048
_SPECK = 16  # pixels a side
_UNIT = 1.1  # coordinates up to this look like shares of the image


def hints(samples: Sequence[Sample], ranges: Sequence[Span]) -> dict[str, str]:
    first = samples[0]
    found = _about_axes(first) | _about_size(first) | _about_integers(first) | _about_values(samples, ranges)
    return found | _about_boxes(samples) | _about_keypoints(samples)


def _about_size(sample: Sample) -> dict[str, str]:
    width, height = sample.sizes.width, sample.sizes.height
    if sample.options.mode != "heatmap" or sample.options.scale != 1 or max(width, height) >= _SPECK:
        return {}
    cure = f"pass scale={256 // max(width, height)} to enlarge it"
    return {"small": f"it is {width}×{height} pixels, which TensorBoard and W&B may show as a speck; {cure}"}


def _about_integers(sample: Sample) -> dict[str, str]:
    if sample.values.dtype.kind == "f" or (sample.options.mean is None and sample.options.std is None):
        return {}
    return {"mean": f"it is {sample.values.dtype}, and is drawn as it is; mean and std are for normalised floats"}


def _about_boxes(samples: Sequence[Sample]) -> dict[str, str]:
    """Advice for boxes that seem to be in another format or other units than the call says."""
    for role, prefix in marks.BOX_PREFIXES.items():
        found = [(sample.options, sample.boxes[role]) for sample in samples if role in sample.boxes]
        if not found:
            continue
        options, largest = found[0][0], max(_largest(boxes.given) for _, boxes in found)
        if options.box_units == "pixels" and 0 < largest <= _UNIT:
            seen = "all lie in 0 to 1, and are read as pixels"
        elif options.box_units == "relative" and largest > 4:
            seen = f"reach {largest:.4g}, and are read as 0 to 1"
        elif any((boxes.corners[:, :, 1] < boxes.corners[:, :, 0]).any() for _, boxes in found):
            seen = f"are read as {options.box_format!r}, and one then has x1 < x0 or y1 < y0"
        else:
            continue
        cure = "set box_format ('xyxy', 'xywh' or 'cxcywh') and box_units ('pixels', or 'relative' if normalized)"
        return {"boxes": f"its {prefix}boxes {seen}; {cure}"}
    return {}


def _about_keypoints(samples: Sequence[Sample]) -> dict[str, str]:
    found = [sample.keypoints for sample in samples if sample.keypoints is not None]
    if 0 < max((_largest(people.places[people.shown]) for people in found), default=0) <= _UNIT:
        return {"keypoints": "its keypoints all lie in 0 to 1, and are read as pixels; multiply by width and height"}
    return {}


def _largest(values: NDArray[Any]) -> float:
    return value_range.finite_range(values)[1] if values.size else 0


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
    direct = [(s, span) for s, span in zip(samples, ranges, strict=True) if s.options.mode in PLAIN_MODES]
    # A range that was chosen, such as a window on a CT scan, is meant to clip. `SummaryWriter` always gives 0 to 1.
    fixed = [(sample.values, span) for sample, span in direct if sample.options.value_range in (None, (0, 1))]
    if not fixed:
        return {}
    probed = fixed[:: len(fixed) // 64 + 1]
    clipped = 0.0
    for values, (low, high) in probed:
        probe = values.ravel("K").take(_places(values.size)).astype(np.float64)
        slack = _SLACK * (high - low)
        clipped += np.count_nonzero((probe < low - slack) | (probe > high + slack)) / probe.size / len(probed)
    low, high = fixed[0][1]
    may_be_ids = all(values.dtype.kind == "i" and span == (0, 255) for values, span in fixed)
    if clipped <= _MUCH and not may_be_ids:
        return {}
    least, most = value_range.union(value_range.finite_range(values) for values, _ in fixed)
    seen = f"its values run from {least:.4g} to {most:.4g} and are read as {low:g} to {high:g}"
    if clipped > _MUCH:
        cure = f"pass value_range={_likely_range(least, most)} or 'image'"
        if samples[0].options.mean or samples[0].options.std:
            cure = f"check mean and std, or {cure}"
        elif -10 < least < -_UNIT and most < 10:
            cure = f"pass mean and std if it is normalised, or {cure}"
        return {"clipped": f"{seen}, which clips {clipped:.0%} of them; {cure}"}
    if 0 < most < 16:
        return {"dark": f"{seen}, which is nearly black; pass mode='labels' for class ids, or a value_range"}
    return {}


@functools.lru_cache(maxsize=16)
def _places(size: int) -> NDArray[np.int64]:
    """A large prime scatters them. They are in order so that the CPU can fetch ahead."""
    return np.sort(np.arange(min(size, _PROBED)) * 2654435761 % size)


def _likely_range(least: float, most: float) -> str:
    if -1.1 <= least < 0 and most <= 1.1:
        return "(-1, 1)"
    return "(0, 255)" if least >= 0 and 64 < most <= 255 else "(low, high)"
