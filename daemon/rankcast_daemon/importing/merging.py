"""Which of a file's points a run does not have yet."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from rankcast_core.runfolder.history import Contents
from rankcast_core.runfolder.points import Scalar
from rankcast_daemon.importing.parse import Point


def logged(run_dir: Path, keys: Collection[str]) -> dict[str, list[Scalar]]:
    """The run's visible points under these keys."""
    curves = Contents(run_dir).curves
    return {key: curves.scalars(curves.select(key)) for key in curves.keys() if key in keys}  # noqa: SIM118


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
            found = f"it has {point.value:g} for {point.key!r} at step {point.step}, where the run has {old:g}"
            cure = "use another folder, or pass --prefix NAME to keep both, or --keep-existing to add only new steps"
            raise ValueError(f"{found}; {cure}")
    return new


def _same(a: float, b: float) -> bool:
    # Spreadsheets round when they save.
    return math.isclose(a, b, rel_tol=1e-6) or (math.isnan(a) and math.isnan(b))
