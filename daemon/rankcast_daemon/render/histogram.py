"""Histograms of the finite values of all parts, in float64. The first part's `bins` are used."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core import pictures
from rankcast_core.parcel import Parcel
from rankcast_daemon.render.parts import Parts, read_each
from rankcast_daemon.render.result import Rendered

_CHUNK = 1 << 16
_LARGEST = sys.float_info.max


def render(parts: Parts) -> Rendered:
    read, failures = read_each(parts, _read)
    bins = read[0][0]
    arrays = [array for _, group in read for array in group]
    count, low, high, total, squares = 0, np.inf, -np.inf, 0.0, 0.0
    for chunk in _finite_chunks(arrays):
        count += chunk.size
        low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
        total += float(chunk.sum())
        squares += float(np.square(chunk).sum())
    data: dict[str, Any] = {"edges": [], "counts": [], "nonfinite": sum(array.size for array in arrays) - count}
    data["sum"], data["sum_squares"] = np.nan_to_num([total, squares]).tolist()  # strict JSON has no infinity
    hints = {}
    if not arrays:
        hints["none"] = "all of its tensors are None; log gradients after backward() and before zero_grad()"
    if count:
        if isinstance(bins, str):
            bins = _bins_by_method(np.concatenate(list(_finite_chunks(arrays))), bins)
        edges = np.array(bins) if isinstance(bins, list) else _even_edges(low, high, bins)
        counts = np.zeros(len(edges) - 1, np.int64)
        for chunk in _finite_chunks(arrays):
            counts += np.histogram(chunk, edges)[0]
        data.update(edges=edges.tolist(), counts=counts.tolist(), min=low, max=high)
        if outside := count - int(counts.sum()):
            data["outside"] = outside
            hints["outside"] = f"its values run from {low:.4g} to {high:.4g}, past the edges given; widen bins"
    return Rendered("histogram", data, hints=hints, failures=failures)


def _read(parcel: Parcel) -> tuple[int | str | list[float], list[NDArray[Any]]]:
    return pictures.check("bins", parcel.options.get("bins", pictures.DEFAULT_BINS)), parcel.arrays["values"]


def _finite_chunks(arrays: list[NDArray[Any]]) -> Iterator[NDArray[np.float64]]:
    for array in arrays:
        flat = array.ravel("K")
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK].astype(np.float64)
            finite = np.isfinite(chunk)
            if finite.all():
                yield chunk
            elif finite.any():
                yield chunk[finite]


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
