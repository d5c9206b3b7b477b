"""A run for the adapters. Frameworks make their loggers before they know the ranks or have read the checkpoint."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rankcast import _compile, _init, _launcher
from rankcast._channel import TIMEOUT_SECONDS, Stats
from rankcast._run import Run
from rankcast_core import limits, runfolder, sinks
from rankcast_core.errors import FormatError

CONTINUING = limits.STEP
"""The `resume_step` of a launch that only adds, such as an evaluation. It supersedes nothing and is no restart.

Ranks that differ in `resume_step` are taken for different launches, so it cannot come from the folder, which changes.
"""


def check_options(run_dir: str | os.PathLike[str], options: dict[str, Any]) -> Path:
    """Raise now for the usual mistakes in `init`'s arguments, and return the run's folder."""
    idle: dict[str, Any] = options | {"enabled": False}
    folder = _init.init(run_dir, **idle).dir
    if _init.is_enabled(options.get("enabled")):
        sinks.check(sinks.parse(options.get("sinks")), installed=folder.is_absolute())
    return folder


class LateRun(Run):
    """A `Run` that opens at its first record, and again after `close`. Hyperparameters alone do not open it.

    It stays one object across launches, so a reference that the user took earlier keeps working.
    """

    def __init__(self, run_dir: str | os.PathLike[str], options: dict[str, Any]) -> None:
        self.dir = check_options(run_dir, options)
        self._options = dict(options)
        self._configs = [] if (config := self._options.pop("config", None)) is None else [config]
        self._first_step: int | None = self._options.pop("resume_step", None)
        """The user's own `resume_step`, which wins over the framework's until training has begun."""
        self._resume_step = self._first_step
        self._place: tuple[int, int] | None = None
        self._run: Run | None = None
        self._last_stats = Stats()
        self._lock = threading.RLock()
        _compile.keep_out_of_graphs(LateRun, sys.modules.get("torch"))

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), {name: item for name, item in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @property
    def rank(self) -> int:  # type: ignore[override]
        return self._ranks()[0]

    @property
    def world_size(self) -> int:  # type: ignore[override]
        return self._ranks()[1]

    def _ranks(self) -> tuple[int, int]:
        if self._run is not None:
            return self._run.rank, self._run.world_size
        given = self._options.get("rank"), self._options.get("world_size")
        found = self._place or (None, None)
        return _launcher.settle(*(theirs if ours is None else ours for ours, theirs in zip(given, found, strict=True)))

    def _settle(self, rank: int, world_size: int) -> None:
        """Take the framework's ranks. What was logged under others stays, as a launch of its own."""
        with self._lock:
            self._place, run, self._run = (rank, world_size), self._run, None
            if run is not None and (run.rank, run.world_size) != self._ranks():
                run.close()
            else:
                self._run = run

    def _only_add(self) -> None:
        """The next launch is no restart. Every rank must call this, or none."""
        self._resume_step = CONTINUING

    def _begin(self, resume_step: int | None) -> None:
        """Training starts. Every rank must call this with the same step."""
        with self._lock:
            given, self._first_step = self._first_step, None
            step = resume_step if given is None else given
            if step is not None and (given is None or given != self._resume_step):
                self.close()
                self._resume_step = step
            self._open()

    def _open(self) -> Run:
        with self._lock:
            if self._run is None:
                rank, world_size = self._ranks()
                settled: dict[str, Any] = {"rank": rank, "world_size": world_size, "resume_step": self._resume_step}
                run = _init.init(self.dir, **self._options | settled | self._overrides())
                configs, self._configs, self._run = self._configs, [], run
                for config in configs:
                    run.update_config(config)
            return self._run

    def _overrides(self) -> dict[str, Any]:
        return {}

    def _reject(self, key: Any, error: Exception) -> bool:
        return self._open()._reject(key, error)

    def _last_step(self) -> int | None:
        """How far the folder's latest launch has come, if the folder is on this host and says."""
        try:
            launches = runfolder.read_manifest(self.dir)["launches"] if self.dir.is_absolute() else []
            steps = [launch["last_step"] for launch in launches if type(launch["last_step"]) is int]
        except (OSError, FormatError, LookupError, TypeError):
            return None
        return steps[-1] if steps else None

    @functools.wraps(Run.update_config)
    def update_config(self, mapping: Any) -> None:
        with self._lock:
            if self._run is None:
                self._configs.append(dict(mapping) if type(mapping) is dict else mapping)
            else:
                self._run.update_config(mapping)

    @functools.wraps(Run.stats)
    def stats(self) -> Stats:
        return self._last_stats if (run := self._run) is None else run.stats()

    @functools.wraps(Run.flush)
    def flush(self, timeout: float = TIMEOUT_SECONDS) -> Stats:
        return self._open().flush(timeout) if self._run is not None or self._configs else self._last_stats

    @functools.wraps(Run.close)
    def close(self, timeout: float = TIMEOUT_SECONDS) -> Stats:
        with self._lock:
            if self._run is not None:
                self._last_stats = self._run.close(timeout)
                self._run, self._first_step, self._resume_step = None, None, CONTINUING
            return self._last_stats


def _forwarded(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(Run, name))
    def call(self: LateRun, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._run or self._open(), name)(*args, **kwargs)

    return call


for _name, _ in inspect.getmembers(Run, inspect.isfunction):
    if not _name.startswith("_") and _name not in vars(LateRun):
        setattr(LateRun, _name, _forwarded(_name))
