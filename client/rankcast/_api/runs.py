"""Reading several runs at once."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rankcast._api.read import History, import_pandas, read

if TYPE_CHECKING:
    import pandas as pd


class Runs(list[History]):
    """A list of `History`, from `rankcast.read_runs`."""

    def to_pandas(self) -> pd.DataFrame:
        """One row for each run: `name`, `outcome`, `config.<name>` and `summary.<key>`. Dots join nested names.

        runs.to_pandas().groupby("config.lr")["summary.val/loss"].mean()
        """
        from rankcast_core.runfolder.summary import flat

        pandas = import_pandas()
        rows = [flat({"config": run.config, "summary": run.summary}) for run in self]
        columns: dict[str, Any] = {"name": [run.name for run in self], "outcome": [run.outcome for run in self]}
        for name in sorted({name for row in rows for name in row}):
            cells = [row.get(name) for row in rows]
            # Beside a gap or a fraction, pandas would round a seed to a float.
            is_exact = not any(type(cell) is int and abs(cell) > 2**53 for cell in cells)
            columns[name] = pandas.Series(cells, dtype=None if is_exact else object)
        frame: pd.DataFrame = pandas.DataFrame(columns)
        return frame


def read_runs(where: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> Runs:
    """Read every run in a folder, at any depth. `where` may also be a glob, or a list of folders and globs.

    A damaged or foreign folder is skipped, and a warning names it.

    Raises:
        FileNotFoundError: Nothing that `where` names exists.

    Example:
        >>> best = min(rankcast.read_runs("runs"), key=lambda run: run.summary["val/loss"])
        >>> best.name, best.config["lr"]
        ('unet-3', 0.0003)
    """
    from rankcast_core.runfolder.finding import open_runs

    skipped: list[str] = []
    runs = Runs(open_runs([where] if isinstance(where, str | os.PathLike) else list(where), read, skipped.append))
    for reason in skipped:
        warnings.warn(reason, stacklevel=2)
    return runs
