"""Histograms of the finite values of all parts, in float64. The first part's `bins` are used.

A part may come counted already. Its values are then taken to lie evenly inside their bins.
"""

import math
import sys
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rankcast_core.protocol.parcel import Parcel
from rankcast_core.schema import pictures
from rankcast_daemon.render.parts import Parts, read_each
from rankcast_daemon.render.result import Rendered

_CHUNK = 1 << 16
_LARGEST = sys.float_info.max


class _Part(NamedTuple):
    bins: int | str | list[float]
    values: list[NDArray[Any]]
    counted: list[tuple[NDArray[np.int64], NDArray[np.float64]]]
    """Counts, and their edges."""


def render(parts: Parts) -> Rendered:
    read, failures = read_each(parts, _read)
    bins = read[0].bins
    arrays = [array for part in read for array in part.values]
    counted = [pair for part in read for pair in part.counted]
    count, low, high, total, squares = 0, np.inf, -np.inf, 0.0, 0.0
    for chunk, least, most in _finite_chunks(arrays):
        count += chunk.size
        low, high = min(low, least), max(high, most)
        wide = chunk.astype(np.float64)
        total += float(wide.sum())
        squares += float(np.square(wide, out=wide).sum())
    data: dict[str, Any] = {"edges": [], "counts": [], "nonfinite": sum(array.size for array in arrays) - count}
    for counts, edges in counted:
        count += int(counts.sum())
        low, high = min(low, float(edges[0])), max(high, float(edges[-1]))
        middles = edges[:-1] / 2 + edges[1:] / 2
        total += float((counts * middles).sum())
        squares += float((counts * middles * middles).sum())
    data["sum"], data["sum_squares"] = _finite(total), _finite(squares)
    hints = {}
    if not arrays and not counted:
        hints["none"] = "all of its tensors are None; log gradients after backward() and before zero_grad()"
    if count or counted:
        if counted:
            first = counted[0][1]
            are_alike = (first[0], first[-1]) == (low, high) and all(np.array_equal(first, e) for _, e in counted)
            bins = first.tolist() if are_alike else max(len(counts) for counts, _ in counted)
            if not are_alike:
                hints["edges"] = "its parts have different edges, so its counts are estimates; give each the same edges"
        elif isinstance(bins, str):
            bins = _bins_by_method(np.concatenate([chunk for chunk, *_ in _finite_chunks(arrays)], dtype=float), bins)
        edges = np.array(bins) if isinstance(bins, list) else _even_edges(low, high, bins)
        counts = np.zeros(len(edges) - 1, np.int64)
        for chunk, *_ in _finite_chunks(arrays):
            counts += _count(chunk, edges)
        for own, own_edges in counted:
            # Rounding the running total, not each bin, keeps the number of values exact.
            counts += np.diff(np.rint(np.interp(edges, own_edges, np.append(0, own.cumsum())))).astype(np.int64)
        data.update(edges=edges.tolist(), counts=counts.tolist(), min=low, max=high)
        if outside := count - int(counts.sum()):
            data["outside"] = outside
            hints["outside"] = f"its values run from {low:.4g} to {high:.4g}, past the edges given; widen bins"
    return Rendered("histogram", data, hints=hints, failures=failures)


def _finite(number: float) -> float:
    """Strict JSON has no infinity."""
    return number if math.isfinite(number) else float(np.nan_to_num(number))


def _read(parcel: Parcel) -> _Part:
    if "counts" not in parcel.arrays:
        return _Part(
            pictures.check("bins", parcel.options.get("bins", pictures.DEFAULT_BINS)), parcel.arrays["values"], []
        )
    (counts,), (edges,) = parcel.arrays["counts"], parcel.arrays["edges"]
    if counts.dtype != np.int64 or counts.ndim != 1 or edges.shape != (len(counts) + 1,) or counts.min() < 0:
        raise ValueError("the counts do not fit the edges")
    bins = pictures.check("bins", edges)
    return _Part(bins, [], [(counts, np.array(bins))])


def _finite_chunks(arrays: list[NDArray[Any]]) -> Iterator[tuple[NDArray[np.floating], float, float]]:
    """Each with its extremes. A chunk is float32 where that loses nothing, since half the bytes are twice as quick."""
    for array in arrays:
        flat, dtype = array.ravel("K"), np.promote_types(array.dtype, np.float32)
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK].astype(dtype, copy=False)
            low, high = float(chunk.min()), float(chunk.max())
            if not (low and high and math.isfinite(high - low)):
                # Which of 0.0 and -0.0 numpy takes for an extreme depends on the dtype.
                wide = chunk.astype(np.float64)
                if not (finite := np.isfinite(wide)).all():
                    chunk, wide = chunk[finite], wide[finite]
                if not chunk.size:
                    continue
                low, high = float(wide.min()), float(wide.max())
            yield chunk, low, high


def _count(chunk: NDArray[np.floating], edges: NDArray[np.float64]) -> NDArray[np.intp]:
    """What `np.histogram` gives for the chunk in float64, from a sort in the chunk's own dtype."""
    # No value lies between an edge and the next number of that dtype, so the latter can stand in for it.
    limits = np.append(edges[:-1], np.nextafter(edges[-1], np.inf))  # the last bin includes its right edge
    narrow = limits.astype(chunk.dtype)
    np.nextafter(narrow, np.inf, out=narrow, where=narrow < limits)
    below = np.sort(chunk).searchsorted(narrow)
    return below[1:] - below[:-1]


def _even_edges(low: float, high: float, bins: int) -> NDArray[np.float64]:
    if low == high:
        margin = max(0.5, abs(low) * 1e-6)
        low, high = max(low - margin, -_LARGEST), min(high + margin, _LARGEST)
    # Halves, because high - low can overflow. Values a few floats apart leave room for fewer bins.
    edges = np.linspace(low / 2, high / 2, bins + 1) * 2
    edges[0], edges[-1] = low, high
    return np.unique(edges.clip(low, high))


def _bins_by_method(values: NDArray[np.float64], method: str) -> int:
    values = values / (np.abs(values).max() or 1)
    values -= values.min()
    if method in ("fd", "auto"):  # one outlier makes numpy allocate billions of bins
        upper, lower = np.percentile(values, [75, 25])
        if upper > lower and values.max() * values.size ** (1 / 3) > 2 * (upper - lower) * pictures.BINS:
            method = "sqrt"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return min(len(np.histogram_bin_edges(values, method)) - 1, pictures.BINS)
