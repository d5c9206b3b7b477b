"""Parcels in, encoded bytes out. Each kind is a module with a `render(parts)`, imported on first use.

A parcel comes off a socket, so nothing in it is trusted. A part that cannot be rendered is named in
`Rendered.failures` and costs the others nothing. When no part is left, `render` raises `ValueError`.
"""

import importlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rankcast_core.runfolder.kept import KEPT
from rankcast_core.schema.kinds import KINDS
from rankcast_daemon.render.parts import Parts
from rankcast_daemon.render.result import Rendered


def render(kind: str, key: str, step: int, parts: Parts, pictures: Mapping[str, Path] | None = None) -> Rendered:
    """Render one point. `parts` are (rank, parcel) in rank order. `pictures` are the files that it builds on.

    For an overview, they are its step's pictures. For a late part of a confusion matrix, they are the earlier counts.
    """
    if kind not in KINDS and kind != KEPT:
        raise ValueError(f"this daemon cannot render the kind {kind!r:.60}; upgrade rankcast where the daemon runs")
    more = () if pictures is None else (step, pictures)
    with np.errstate(all="ignore"):  # NaN and overflow are ordinary input here
        rendered: Rendered = importlib.import_module(f"{__name__}.{kind}").render(parts, *more)
    return rendered
