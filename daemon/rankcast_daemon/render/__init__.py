"""Parcels in, encoded bytes out. Rendering is pure: no torch, no GUI, no global state.

A parcel comes off a socket, so nothing in it is trusted. A part that cannot be rendered is named in
`Rendered.failures` and costs the others nothing. When no part is left, `render` raises `ValueError`.
"""

from __future__ import annotations

import importlib

import numpy as np

from rankcast_daemon.render.parts import Parts
from rankcast_daemon.render.result import Rendered

KINDS = ("images", "video", "segmentation", "audio", "graph", "histogram", "text")
"""Each is a module of this package with a `render(parts)`, imported on first use to keep a worker small."""


def render(kind: str, key: str, step: int, parts: Parts) -> Rendered:
    """Render one point. `parts` are (rank, parcel) in rank order."""
    if kind not in KINDS:
        raise ValueError(f"this daemon cannot render the kind {kind!r:.60}; upgrade rankcast where the daemon runs")
    with np.errstate(all="ignore"):  # NaN and overflow are ordinary input here
        rendered: Rendered = importlib.import_module(f"{__name__}.{kind}").render(parts)
    return rendered
