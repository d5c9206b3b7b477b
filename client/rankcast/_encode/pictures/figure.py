"""matplotlib figures as pixels. A figure cannot be sent to the daemon, so it is drawn on the calling thread."""

import math
import sys
from typing import Any

import numpy as np

from rankcast._encode import checks
from rankcast._encode.arrays import Array, Payload, as_array
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import pictures


def encode_figure(value: Any, path: Any) -> Payload:
    options = {"nrow": "square", "pad_value": 1} | checks.options(path=path)
    figures = [_figure_of(item) for item in (value if isinstance(value, list | tuple) and value else [value])]
    options["layouts"] = ["HWC"] * len(figures)
    return Payload(options, {"batch": [_drawn(figure) for figure in figures]})


def _figure_of(value: Any) -> Any:
    """The figure itself, or the one that an axes or a seaborn grid belongs to."""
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
