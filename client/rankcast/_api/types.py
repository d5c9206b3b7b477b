"""Names for what the public calls accept."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

Ranks = int | Sequence[int] | Literal["all"]
Mode = Literal["rgb", "rgba", "channels", "mask", "labels", "heatmap", "flow", "flow_middlebury"]
ValueRange = tuple[float, float] | Literal["image", "batch"] | None
Across = int | Literal["square"]
FileName = str | os.PathLike[str] | None
ClassNames = Sequence[str] | Mapping[int, str] | None
PerChannel = float | Sequence[float] | Any
"""Also an array or a tensor."""
Origin = Literal["upper", "lower"]
BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
BoxUnits = Literal["pixels", "relative"]
Planes = Literal["middle"] | int | Sequence[int] | Mapping[str, int | Sequence[int]] | None
BatchKey = int | str | Callable[[Any], Any]


class LeftOut(int):
    """A default that can be told from the same number given by the user."""
