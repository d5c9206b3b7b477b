"""Reading a run folder, with no daemon."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from rankcast_core.errors import FormatError, NewerFormat
from rankcast_core.runfolder import layout, outcomes
from rankcast_core.runfolder.layout import require_run

if TYPE_CHECKING:
    import pandas as pd

    from rankcast_core.runfolder.about import About
    from rankcast_core.runfolder.alerts import Alert
    from rankcast_core.runfolder.curves import Curves
    from rankcast_core.runfolder.kept import Kept
    from rankcast_core.runfolder.points import Histogram, Media, Scalar, Text
    from rankcast_core.runfolder.system import StoredFigures
    from rankcast_core.runfolder.tables import Table


class Curve(NamedTuple):
    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    times: NDArray[np.float64]


class RankValues(NamedTuple):
    steps: NDArray[np.int64]
    values: np.ma.MaskedArray[Any, np.dtype[np.float64]]
    """Steps × world size, masked where a rank logged nothing."""


class SystemCurve(NamedTuple):
    host: str
    rank: int | None
    """None for a figure of the whole host."""
    times: NDArray[np.float64]
    values: NDArray[np.float64]


class History:
    """A run as it was when `rankcast.read` was called. Lists are in the order logged, and empty for an unknown key."""

    config: dict[str, Any]
    """The hyperparameters."""
    counts: dict[str, int]
    """How many records were `accepted`, `dropped`, `rejected`, `late` and `failed`."""
    outcome: str | None = None
    """How the newest launch stands: "running", "finished", "failed" (an exception or a non-zero exit), "interrupted"
    (Ctrl-C) or "lost" (it ended with no word, as after a kill). None if the folder does not say."""
    dir: Path = Path()
    """The run folder."""
    _about: About | None = None
    _figures: StoredFigures | None = None
    _environment: dict[str, Any] | None = None
    _curves: Curves | None = None  # an older pickle has its scalars among the other points
    _alerts: tuple[Alert, ...] = ()
    _kept: dict[str, list[Kept]] | None = None

    def __init__(
        self, points: dict[tuple[str, str], list[Any]], config: dict[str, Any], counts: dict[str, int]
    ) -> None:
        self._points, self.config, self.counts = points, config, counts

    @property
    def name(self) -> str:
        """As given to `init`, or else the folder's: `history.name`."""
        return (self._about and self._about.name) or self.dir.name

    @property
    def group(self) -> str | None:
        """As given to `init`: `history.group`."""
        return self._about.group if self._about else None

    @property
    def tags(self) -> list[str]:
        """As given to `init`: `"baseline" in history.tags`."""
        return self._about.tags if self._about else []

    @property
    def notes(self) -> str | None:
        """As given to `init`: `history.notes`."""
        return self._about.notes if self._about else None

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Each scalar key's last value, or what `define_metric` chose, and the figures of `update_summary`.

        history.summary["val/loss"]
        """
        from rankcast_core.runfolder.summary import summarise

        if self._curves is None or self._about is None:
            return {key: points[-1].value for key in self.keys() if (points := self.scalars(key))}
        return summarise(self._curves, self._about)

    @property
    def alerts(self) -> list[Alert]:
        """What went wrong, first cause first: `history.alerts[0].message`.

        Each has `.kind`, `.level`, `.ranks` (those at fault; empty if that cannot be told), `.step`, `.key`,
        `.message`, `.detail` (the evidence, as text), `.time`, `.resolved` and `.launch`.
        """
        return list(self._alerts)

    def keys(self) -> list[str]:
        """Every key that has something to show, sorted, such as `["train/input", "train/loss"]`."""
        return sorted({key for _, key in self._points}.union(self._curves.keys() if self._curves else ()))

    def scalars(self, key: str) -> list[Scalar]:
        """Points with `.step`, `.value`, `.time` and `.ranks`: `history.scalars("train/loss")[-1].value`.

        `.min` and `.max` are the extremes of the ranks' own values, and `.min_rank` and `.max_rank` say who had them.
        """
        if self._curves is None:
            return list(self._points.get(("scalar", key), ()))
        return self._curves.scalars(self._curves.select(key))

    def curve(self, key: str) -> Curve:
        """The points as the numpy arrays `.steps`, `.values` and `.times`: `history.curve("loss").values.min()`."""
        if self._curves is None:
            points = self.scalars(key)
            return Curve(*(np.array([getattr(point, name) for point in points]) for name in ("step", "value", "time")))
        found = self._curves.select(key)
        return Curve(*(self._curves.column(found, name) for name in ("step", "value", "time")))

    def by_rank(self, key: str) -> RankValues:
        """Each rank's own value: `.steps`, and `.values`, a masked array of steps × world size.

            history.by_rank("train/loss").values[:, 3]      # rank 3's curve

        The values have float32's precision, and are read from the folder now. A very large run has only some steps.
        """
        if self._curves is None:
            return RankValues(np.empty(0, np.int64), np.ma.MaskedArray(np.empty((0, 0))))
        return RankValues(*self._curves.by_rank(self._curves.select(key)))

    def to_pandas(self, keys: str | Iterable[str] | None = None) -> pd.DataFrame:
        """One row for each scalar point of these keys, or of all, with the columns `key`, `step`, `value` and `time`.

            history.to_pandas().pivot_table(index="step", columns="key", values="value")

        It needs pandas: `pip install 'rankcast[pandas]'`.
        """
        pandas = import_pandas()
        asked = dict.fromkeys(self.keys() if keys is None else [keys] if isinstance(keys, str) else keys)
        # Counted first, so that each curve can go straight into its place.
        count = (lambda key: len(self.scalars(key))) if self._curves is None else self._curves.count
        sizes = {key: size for key in asked if (size := count(key))}
        columns = Curve(np.empty(total := sum(sizes.values()), np.int64), np.empty(total), np.empty(total))
        end = 0
        for key, size in sizes.items():
            end += size
            for column, part in zip(columns, self.curve(key), strict=True):
                column[end - size : end] = part
        codes = np.arange(len(sizes), dtype=np.int32).repeat(list(sizes.values()))
        names = pandas.Categorical.from_codes(codes, pandas.Index(list(sizes), dtype=object))
        frame: pd.DataFrame = pandas.DataFrame(
            {"key": names, "step": columns.steps, "value": columns.values, "time": columns.times}, copy=False
        )
        return frame

    def media(self, key: str) -> list[Media]:
        """Pictures, clips, sounds and graphs, with `.step`, `.path` and `.ranks`: `history.media("input")[0].path`.

        A gather of several ranks has `.tile_ranks`, and a confusion matrix `.counts`, by target and then prediction.
        """
        return list(self._points.get(("media", key), ()))

    def texts(self, key: str) -> list[Text]:
        """Items with `.step` and `.text`: `history.texts("sample")[-1].text`. A table's text is Markdown."""
        from rankcast_core.runfolder.points import Text

        found = self._points.get(("text", key), ())
        return [it if isinstance(it, Text) else Text(it.step, it.text, it.time, it.ranks) for it in found]

    def tables(self, key: str) -> list[Table]:
        """Items with `.step`, `.columns`, `.rows` and `.row_ranks`: `history.tables("samples")[-1].rows[0]`.

        A row is a list of cells, in which a picture is the path of a PNG. Rows are read from the folder at first use.
        """
        from rankcast_core.runfolder.tables import Table

        return [item for item in self._points.get(("text", key), ()) if isinstance(item, Table)]

    def histograms(self, key: str) -> list[Histogram]:
        """Items with `.step`, n + 1 `.edges`, n `.counts` and `.nonfinite`: `history.histograms("grad")[0].counts`."""
        return list(self._points.get(("histogram", key), ()))

    def kept(self, key: str) -> list[Kept]:
        """The batches that `run.keep` stored, by launch, step and rank: `numpy.load(history.kept("batch")[0].path)`.

        Each has `.step`, `.rank`, `.path`, `.picture` (a PNG, or None), `.time` and `.launch`. A resume hides none.
        """
        return sorted((self._kept or {}).get(key, ()), key=lambda item: (item.launch, item.step, item.rank))

    @overload
    def system(self) -> list[str]: ...

    @overload
    def system(self, name: str) -> list[SystemCurve]: ...

    def system(self, name: str | None = None) -> list[str] | list[SystemCurve]:
        """A system figure's curve for each rank or host, with `.host`, `.rank`, and the arrays `.times` and `.values`.

            {curve.rank: curve.values.max() for curve in history.system("process/memory_bytes")}

        With no name, it gives the names. The first call reads the figures from the folder.
        """
        by_name = self._figures.by_name if self._figures else {}
        if name is None:
            return sorted(by_name)
        curves = [SystemCurve(*source, *np.array(it).reshape(-1, 2).T) for source, it in by_name.get(name, {}).items()]
        return sorted(curves, key=lambda curve: (curve.rank or 0, curve.host))

    @property
    def environment(self) -> dict[str, Any]:
        """The newest launch's `command`, `hosts`, `versions`, `gpus`, `git_commit` and `git_dirty`, if recorded."""
        return dict(self._environment or {})

    def __repr__(self) -> str:
        return f"<History of {len(self.keys())} keys>"


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError(f"to_pandas needs pandas ({error}); pip install 'rankcast[pandas]'") from error
    return pandas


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
        manifest = layout.read_manifest(folder)
    except FormatError as error:
        if isinstance(error, NewerFormat) or not (folder / layout.EVENTS).is_file():
            raise
        warnings.warn(f"{folder / layout.MANIFEST} is damaged, so the run's counts read as 0", stacklevel=2)
        manifest = {"config": {}, "counts": {}, "launches": []}

    from rankcast_core.runfolder import alerts  # not at the top, because training never needs them
    from rankcast_core.runfolder.history import Contents

    contents = Contents(folder)
    if contents.damaged:
        warnings.warn(f"skipped {contents.damaged} damaged line(s) in {folder / layout.EVENTS}", stacklevel=2)
    counts = {name: count if type(count := manifest["counts"].get(name)) is int else 0 for name in layout.COUNTS}
    history = History(contents.points, manifest["config"] | contents.config, counts)
    history.dir, history._about, history._kept = Path(os.path.normpath(folder)), contents.about, contents.kept
    history._figures, history._environment = contents.figures, contents.environment
    history._curves, history.outcome = contents.curves, outcomes.newest(manifest, time.time(), contents.outcome)
    history._alerts = tuple(alerts.in_order(contents.alerts))
    return history
