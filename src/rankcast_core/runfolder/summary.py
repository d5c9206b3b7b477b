"""One figure for each key. It is worked out from the visible points, so a resume corrects it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankcast_core.runfolder.about import About
from rankcast_core.runfolder.curves import Curves


def summarise(curves: Curves, about: About) -> dict[str, Any]:
    """For every scalar key, with what `update_summary` gave over that."""
    return of_curves(curves, about, curves.keys()) | dict(about.summary)


def of_curves(curves: Curves, about: About, keys: Iterable[str]) -> dict[str, Any]:
    found = ((key, curves.column(curves.select(key), "value")) for key in sorted(keys))
    return {key: _figure(values, about.summary_of(key)) for key, values in found if len(values)}


def _figure(values: NDArray[np.float64], how: str) -> float:
    """A NaN is nobody's best value, but it does spoil a mean."""
    if how in ("min", "max"):
        return float((np.fmin if how == "min" else np.fmax).reduce(values))
    with np.errstate(all="ignore"):
        return float(values.mean() if how == "mean" else values[-1])


def flat(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Hyperparameters or final figures as columns, with nested names joined by dots."""
    found: dict[str, Any] = {}
    for name, value in nested.items():
        is_nested = isinstance(value, Mapping) and (value or not prefix)
        found |= flat(value, f"{prefix}{name}.") if is_nested else {prefix + name: value}
    return found
