"""Reading a run folder, with no daemon."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

from rankcast_core import events, runfolder
from rankcast_core.errors import FormatError, NewerFormat
from rankcast_core.history import Histogram, Ledger, Media, Scalar, Text
from rankcast_core.locate import require_run


class History:
    """A run as it was when `rankcast.read` was called. Lists are in the order logged, and empty for an unknown key."""

    config: dict[str, Any]
    """The hyperparameters."""
    counts: dict[str, int]
    """How many records were `accepted`, `dropped`, `rejected`, `late` and `failed`."""

    def __init__(self, points: dict[tuple[str, str], list[Any]], config: dict[str, Any], counts: dict[str, int]):
        self._points = points
        self.config = config
        self.counts = counts

    def keys(self) -> list[str]:
        """Every key that has something to show, sorted, such as `["train/input", "train/loss"]`."""
        return sorted({key for _, key in self._points})

    def scalars(self, key: str) -> list[Scalar]:
        """Points with `.step`, `.value`, `.time` and `.ranks`: `history.scalars("train/loss")[-1].value`."""
        return list(self._points.get(("scalar", key), ()))

    def media(self, key: str) -> list[Media]:
        """Pictures, clips, sounds and graphs, with `.step`, `.path` and `.ranks`: `history.media("input")[0].path`."""
        return list(self._points.get(("media", key), ()))

    def texts(self, key: str) -> list[Text]:
        """Items with `.step` and `.text`: `history.texts("sample")[-1].text`."""
        return list(self._points.get(("text", key), ()))

    def histograms(self, key: str) -> list[Histogram]:
        """Items with `.step`, n + 1 `.edges`, n `.counts` and `.nonfinite`: `history.histograms("grad")[0].counts`."""
        return list(self._points.get(("histogram", key), ()))

    def __repr__(self) -> str:
        return f"<History of {len(self.keys())} keys>"


def read(run_dir: str | os.PathLike[str]) -> History:
    """Read a live, finished or copied run folder. Records that a resumed launch superseded are hidden.

    The result is a snapshot: read again to see more. Damaged lines are skipped, with one warning.

    Raises:
        FileNotFoundError: There is no such folder.
        ValueError: The folder is not a run, or was written by a newer rankcast.

    Example:
        >>> history = rankcast.read("runs/unet")
        >>> best = min(history.scalars("val/loss"), key=lambda point: point.value)
        >>> best.step
        1200
    """
    if not isinstance(run_dir, str | os.PathLike):
        raise TypeError(f"run_dir is a {type(run_dir).__name__}; give the run's folder, such as run.dir")
    folder = Path(run_dir).expanduser().absolute()
    require_run(folder)
    try:
        manifest = runfolder.read_manifest(folder)
    except FormatError as error:
        if isinstance(error, NewerFormat) or not (folder / runfolder.EVENTS).is_file():
            raise
        warnings.warn(f"{folder / runfolder.MANIFEST} is damaged, so the run's counts read as 0", stacklevel=2)
        manifest = {"config": {}, "counts": {}}

    ledger, damaged = Ledger(), 0
    for event, _ in events.scan(folder):
        try:
            if event is None:
                damaged += 1
            else:
                ledger.add(event)
        except (ValueError, ArithmeticError):
            damaged += 1
    if damaged:
        warnings.warn(f"skipped {damaged} damaged line(s) in {folder / runfolder.EVENTS}", stacklevel=2)
    counts = {name: count if type(count := manifest["counts"].get(name)) is int else 0 for name in runfolder.COUNTS}
    return History(ledger.visible(), manifest["config"] | ledger.config, counts)
