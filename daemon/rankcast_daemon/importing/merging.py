"""Which of a file's points a run does not have yet."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from rankcast_core import events
from rankcast_core.history import Ledger, Scalar
from rankcast_daemon.importing.points import Point


def logged(run_dir: Path, keys: Collection[str]) -> dict[str, list[Scalar]]:
    """The run's visible points under these keys."""
    ledger = Ledger()
    for event, _ in events.scan(run_dir):
        if event is not None and (event.kind == "launch" or (event.kind == "scalar" and event.key in keys)):
            with contextlib.suppress(ArithmeticError):
                ledger.add(event)
    return {key: points for (_, key), points in ledger.visible().items()}


def new_points(points: Sequence[Point], present: dict[str, list[Scalar]], *, keep_existing: bool) -> list[Point]:
    """The n-th point of a key and step in the file is the n-th in the run. Raises `ValueError` if they differ."""
    values: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
    for key, scalars in present.items():
        for scalar in reversed(scalars):
            values[key, scalar.step].append(scalar.value)
    new = []
    for point in points:
        if not (waiting := values.get((point.key, point.step))):
            new.append(point)
        elif not _same(old := waiting.pop(), point.value) and not keep_existing:
            raise ValueError(
                f"it has {point.value:g} for {point.key!r} at step {point.step}, where the run has {old:g}; "
                "use another folder, or pass --prefix NAME to keep both, or --keep-existing to add only new steps"
            )
    return new


def _same(a: float, b: float) -> bool:
    # Spreadsheets round when they save.
    return math.isclose(a, b, rel_tol=1e-6) or (math.isnan(a) and math.isnan(b))
