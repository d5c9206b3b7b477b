"""`define_metric` and `update_summary` in a W&B run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rankcast_core.runfolder.about import About
from rankcast_core.runfolder.events import Event
from rankcast_daemon.sinks.wandb import values


def _column(key: str) -> str:
    return values.column(Event("scalar", 0, 0, key))


class Metrics:
    """Each key is defined by its own name. W&B knows only a `*` at the end, and picks any of several that fit."""

    def __init__(self, run: Any, about: About) -> None:
        self._run, self._about = run, about
        self._defined: dict[str, tuple[str | None, str]] = {}

    def define(self, key: str) -> None:
        """Call before the key is logged."""
        if key not in self._defined:
            self._defined[key] = None, "last"
            self._redefine(key)

    def _redefine(self, key: str) -> None:
        x, summary = rule = self._about.x_of(key), self._about.summary_of(key)
        if rule != self._defined[key] and "*" not in key:
            self._defined[key], axis = rule, values.STEP if x is None else _column(x)
            self._run.define_metric(_column(key), axis, summary=None if summary == "last" else summary, overwrite=True)

    def update(self, news: About) -> None:
        for key in self._defined if news.metrics else ():
            self._redefine(key)
        self._set(news.summary)

    def settle(self, run_dir: Path, *, is_whole: bool) -> None:
        """Call last, since a logged value takes the place of one that was set.

        W&B has only this launch's points, so unless that is the whole run, the best ones come from the run folder.
        """
        best = {key: how for key, (_, how) in self._defined.items() if how != "last"}
        if best and not is_whole:
            from rankcast_core.runfolder import history, summary

            found = summary.of_curves(history.Contents(run_dir).curves, self._about, best)
            self._set({key: {best[key]: value} for key, value in found.items()})
        self._set(self._about.summary)

    def _set(self, figures: Mapping[str, Any]) -> None:
        if figures:
            self._run.summary.update(values.config({_column(key): value for key, value in figures.items()}))
