"""Sealed groups as events."""

from __future__ import annotations

from typing import Any

from rankcast_core.events import json_number
from rankcast_daemon.collect.groups import SCALAR, TIME, Group, Track


def event(launch: int, track: Track, group: Group) -> dict[str, Any]:
    """A scalar's whole event, or the part of another's that does not come from its renderer."""
    ranks = group.ranks()
    # An overview finds its step's lines by the text of `launch` and `step`, so those two stay together.
    fields = {"kind": track.kind, "launch": launch, "step": group.step, "key": track.key}
    fields |= {"time": max([part[TIME] for part in group.parts.values()]), "ranks": ranks}
    if group.revision:
        fields["revision"] = group.revision
    if track.kind == SCALAR:
        value, weight = group.fold()
        fields["value"] = json_number(value)
        if group.reduce != "mean":
            fields["reduce"] = group.reduce
        elif weight != ranks:
            fields["weight"] = min(weight, 1e308)
    return fields


def interleaved(points: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Put a step's keys together, as sinks that make a row per step need, while each key keeps its own order."""
    reached: dict[tuple[str, str], int] = {}
    order = []
    for index, point in enumerate(points):
        track, step = (point["kind"], point["key"]), point["step"]
        reached[track] = step = max(step, reached.get(track, step))
        order.append((step, index))
    return [points[index] for _, index in sorted(order)]
