"""Sealed groups as events."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from rankcast_core.events import json_number
from rankcast_daemon.collect.groups import SCALAR, Group, Track, combine


def event(launch: int, track: Track, group: Group) -> dict[str, Any]:
    """A scalar's whole event, or the part of another's that does not come from its renderer."""
    contents, weights, _, times, members = zip(*group.ordered_parts(), strict=True)
    ranks = len(set(members).difference(group.repeaters))
    # An overview finds its step's lines by the text of `launch` and `step`, so those two stay together.
    fields = {"kind": track.kind, "launch": launch, "step": group.step, "key": track.key}
    fields |= {"time": max(times), "ranks": ranks}
    if group.revision:
        fields["revision"] = group.revision
    if track.kind == SCALAR:
        # Not `sum`, whose rounding differs between Python versions.
        step = operator.add if group.reduce in ("mean", "sum") else functools.partial(combine, group.reduce)
        value, weight = functools.reduce(step, contents), functools.reduce(operator.add, weights)
        if group.reduce == "mean":
            value = value / weight if weight else math.nan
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
