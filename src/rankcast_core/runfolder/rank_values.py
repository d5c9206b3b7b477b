"""`rank-values.f32`: every rank's own value in each point of several ranks.

It is nothing but little-endian float32. A line's `values_at` counts floats up to the point's own, one for each rank of
the launch. All 32 bits are set for a rank that logged nothing. A finite value that is too large is stored as the
largest float32.
"""

import math
from pathlib import Path
from typing import Any

from rankcast_core.runfolder import layout

ABSENT = 0xFFFFFFFF
_LARGEST = 3.4028234663852886e38


def pack(ranks: list[int], values: list[float], world_size: int) -> bytes:
    stored = memoryview(bytearray(b"\xff" * 4 * world_size)).cast("f")
    for rank, value in zip(ranks, values, strict=True):
        if not -_LARGEST <= value <= _LARGEST:
            value = math.nan if value != value else value if math.isinf(value) else math.copysign(_LARGEST, value)  # noqa: PLW2901
        stored[rank] = value
    return stored.tobytes()


def pack_matrix(ranks: list[int], values: Any, world_size: int) -> bytes:
    """`pack` for each column of a numpy array."""
    import numpy as np

    stored = np.full((values.shape[1], world_size), ABSENT, "<u4").view("<f4")
    stored[:, ranks if len(ranks) < world_size else slice(None)] = narrowed(values).T
    return stored.tobytes()


def narrowed(values: Any) -> Any:
    """A numpy array as it is stored."""
    import numpy as np

    with np.errstate(all="ignore"):
        narrow = values.astype("<f4")
        if not (is_finite := np.isfinite(narrow)).all():
            odd = values[~is_finite]
            narrow[~is_finite] = np.where(np.isinf(odd), odd, np.where(np.isnan(odd), np.nan, np.sign(odd) * _LARGEST))
    return narrow


def mapped(run_dir: Path) -> Any:
    """The file as a numpy array. Empty if it is missing."""
    import numpy as np

    path = run_dir / layout.RANK_VALUES
    count = path.stat().st_size // 4 if path.is_file() else 0
    return np.memmap(path, "<f4", "r", shape=count) if count else np.empty(0, "<f4")
