"""matplotlib figures as pixels. A figure can only be drawn where it lives, so this runs on the caller."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from rankcast._arrays import Array, Cargo, as_array
from rankcast_core import pictures
from rankcast_core.errors import InvalidRecord


def cargo(value: Any, path: Any) -> Cargo:
    options: dict[str, Any] = {"nrow": "square", "pad_value": 1}
    if path is not None:
        options["path"] = pictures.check("path", path)
    figures = [_figure_of(item) for item in (value if isinstance(value, list | tuple) and value else [value])]
    options["layouts"] = ["HWC"] * len(figures)
    return options, {"batch": [_drawn(figure) for figure in figures]}


def _figure_of(value: Any) -> Any:
    """Also that of an axes, or of a seaborn grid."""
    module = sys.modules.get("matplotlib.figure")
    figure = getattr(value, "figure", value)
    if module is None or not isinstance(figure, module.Figure):
        raise InvalidRecord(f"it is a {type(value).__name__}; pass a matplotlib Figure, such as plt.gcf()")
    pictures.check_extent(math.ceil(figure.bbox.height), math.ceil(figure.bbox.width), 1)
    return figure


def _drawn(figure: Any) -> Array:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    original = figure.canvas
    try:
        canvas: Any = FigureCanvasAgg(figure)  # takes the figure over, but loads no GUI
        canvas.draw()
        return as_array(np.asarray(canvas.buffer_rgba()))
    finally:
        figure.set_canvas(original)
