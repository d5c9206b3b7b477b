"""A finished point of scalars as one event for its whole row. `store/row_lines.py` makes a line of each key."""

import math
from array import array
from typing import Any

from rankcast_core import limits
from rankcast_core.schema.reductions import WEIGHTED
from rankcast_daemon.aggregate import folding
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.points import PendingPoint
from rankcast_daemon.aggregate.tracks import Track

ROW = "scalars"
_LARGEST_MATRIX = 256 << 20


def complete(event: dict[str, Any], launch: Launch, track: Track, point: PendingPoint) -> dict[str, Any]:
    """Add what was logged to the fields that every point has."""
    width = len(track.keys.keys)
    folded = folding.fold(point, width)
    event |= {"kind": ROW, "keys": track.keys.packed, "values": folded.values}
    if folded.fold != "mean":
        event["reduce"] = folded.fold
    if folded.fold in WEIGHTED and folded.weight != event["ranks"]:
        event["weight"] = min(folded.weight, 1e308)
    if not folded.ranks or (folded.own is None and "order" in event):
        return event  # a lone rank's extremes are its value, and `order` names it
    event["extremes"] = lowest, highest, *_ = folded.extremes()
    track.written += 1
    is_wanted = point.revision or track.written % stride(launch) == 0 or not _are_finite(lowest + highest)
    if folded.own is not None and is_wanted and 4 * width * launch.world_size <= _LARGEST_MATRIX:
        event["rank_values"] = folded.stored(launch.world_size)
        launch.rank_value_bytes += len(event["rank_values"])
    return event


def stride(launch: Launch) -> int:
    """Every how many points each rank's values are stored. Past the budget, it doubles with each further quarter."""
    over = launch.rank_value_bytes - limits.RANK_VALUE_BYTES
    return 1 if over < 0 else 2 << min(4 * over // limits.RANK_VALUE_BYTES, 62)


def _are_finite(packed: bytes) -> bool:
    return all(map(math.isfinite, array("d", packed)))
