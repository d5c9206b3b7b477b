"""wandb's history: one row for each step, which `log` adds to until it is committed.

Numbers go to the run at once, and a second one at a step replaces the first there. So a rank that dies loses no row.
"""

import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from rankcast._api.recorder import ALL
from rankcast._api.run import Run
from rankcast._api.types import Ranks
from rankcast._encode import checks
from rankcast._encode.row_cache import NUMBERS
from rankcast.wandb import _values
from rankcast.wandb._media import Media
from rankcast.wandb._summary import Figures
from rankcast_core.errors import InvalidRecord

_RESERVED = frozenset({"_step", "_runtime", "_timestamp"})
_MOST_FORMS = 1000


class Metric(NamedTuple):
    """What `define_metric` said of a key, or of those that begin alike."""

    name: str
    step_metric: str | None = None
    step_sync: bool | None = None
    summary: list[str] | None = None
    hidden: bool | None = None
    goal: str | None = None


class Rows:
    def __init__(self, run: Run, step: int, *, may_share: bool) -> None:
        self.run, self.step, self.began = run, step, time.time()
        self.figures = Figures(run)
        self.folding: Ranks = ALL if may_share else run.rank
        """Who takes part in a call with a step. A call without one is its rank's own."""
        self.metrics: dict[str, Metric] = {}
        self._axes: dict[tuple[str, ...], list[str]] = {}  # by a call's keys, the keys that they are plotted against
        self._row: dict[str, Any] = {}
        self._held: dict[str, tuple[Media, Ranks]] = {}
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_held": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def define(self, metric: Metric) -> None:
        self.metrics[metric.name], self._axes = metric, {}

    def log(self, data: Mapping[str, Any], step: Any, commit: bool | None) -> None:
        keys = tuple(data) if type(data) is dict else ()
        is_plain = keys and keys in self._axes and NUMBERS.issuperset(map(type, data.values()))
        if not is_plain:
            if not isinstance(data, Mapping):
                raise TypeError(f"wandb.log takes a dictionary, not a {type(data).__name__}")
            if not all(isinstance(key, str) for key in data):
                raise TypeError("the keys of wandb.log must be strings")
        with self._lock:
            if step is not None and not self._move_to(step):
                return
            ranks = self.run.rank if step is None else self.folding
            numbers, keys = (data, keys) if is_plain else self._sort_out(data, ranks)
            if axes := self._axes_of(keys):
                numbers = self._synced(axes) | {**numbers}
            self._row.update(numbers)
            if numbers:
                self.run.scalars(numbers, self.step, ranks=ranks, reduce="last")
            if commit or (commit is None and step is None):
                self.commit()
                self.step += 1

    def _move_to(self, step: Any) -> bool:
        try:
            if (step := checks.step(step)) < self.step:
                raise InvalidRecord(
                    f"its step {step} is below the run's, {self.step}; as in wandb, steps only grow. Log another "
                    "count as a key and name it in define_metric, or go back with init(resume_from=...)"
                )
        except InvalidRecord as error:
            return self.run._recorder.reject("wandb.log", error)
        if step > self.step:
            self.commit()
            self.step = step
        return True

    def _synced(self, axes: list[str]) -> dict[str, Any]:
        """As in wandb, a row that lacks a key's step metric gets its newest value, or 0 before the first."""
        found = {key: self.figures.newest.get(key, 0) for key in axes if key not in self._row}
        return {key: value for key, value in found.items() if not isinstance(value, str | list | dict)}

    def _sort_out(self, data: Mapping[str, Any], ranks: Ranks) -> tuple[dict[str, Any], tuple[str, ...]]:
        """Deals with all but the numbers. Returns those, and every key."""
        numbers, others = _values.sort_out({k: v for k, v in data.items() if k not in _RESERVED}, self.run)
        for key, (media, figure) in others.items():
            if media.adds_up:
                self._held[key] = media, ranks
            else:
                _values.send(self.run, key, media, self.step, ranks)
            if figure is not None:
                self._row[key] = figure
                self.figures.unsent.add(key)
        return numbers, (*numbers, *others)

    def _axes_of(self, keys: tuple[str, ...]) -> list[str]:
        if (axes := self._axes.get(keys)) is None:
            metrics = {key: metric for key in keys if (metric := self._metric_of(key))}
            self.figures.wanted |= {key: metric.summary for key, metric in metrics.items() if metric.summary}
            synced = {it.step_metric for it in metrics.values() if it.step_metric and it.step_sync is not False}
            if len(self._axes) >= _MOST_FORMS:
                self._axes = {}
            axes = self._axes[keys] = sorted(synced - set(keys))
        return axes

    def _metric_of(self, key: str) -> Metric | None:
        fitting = [name for name in self.metrics if name.endswith("*") and key.startswith(name[:-1])]
        return self.metrics.get(key) or self.metrics.get(max(fitting, key=len, default=""))

    def commit(self) -> None:
        with self._lock:
            row, held, self._row, self._held = self._row, self._held, {}, {}
            for key, (media, ranks) in held.items():
                _values.send(self.run, key, media, self.step, ranks)
            if row or held:
                now = time.time()
                row["_step"], row["_timestamp"], row["_runtime"] = self.step, now, now - self.began
                self.figures.add_row(row)
