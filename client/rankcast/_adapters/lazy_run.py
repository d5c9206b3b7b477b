"""A run for the adapters. Frameworks make their loggers before they know the ranks or have read the checkpoint."""

import functools
import os
import threading
from pathlib import Path
from typing import Any

from rankcast._api import init, rank_detection, torch_compile
from rankcast._api.recorder import Recorder
from rankcast._api.run import Run
from rankcast._api.types import Ranks
from rankcast._process.warn import Once
from rankcast._stream.stream import Stats
from rankcast_core import limits, old_names
from rankcast_core.errors import FormatError
from rankcast_core.runfolder import layout
from rankcast_core.schema import sink_specs
from rankcast_core.timeouts import TIMEOUTS

CONTINUING = limits.STEP
"""The `resume_step` of a launch that only adds records, such as an evaluation. No step is so high, so none is hidden.

The folder's last step would not do: ranks would read different ones, and be taken for different launches.
"""

_once = Once()


def check_options(run_dir: str | os.PathLike[str], options: dict[str, Any]) -> Path:
    """Raise now for the usual mistakes in `init`'s arguments, and return the run's folder."""
    idle: dict[str, Any] = options | {"enabled": False}
    folder = init.init(run_dir, **idle).dir
    if init.is_enabled(options.get("enabled")):
        sink_specs.check(sink_specs.parse(options.get("sinks")), installed=folder.is_absolute())
    return folder


@torch_compile.outside_graphs
class LazyRun(Run):
    """A `Run` that opens at its first record, and again after `close`. Hyperparameters alone do not open it.

    Each launch gets a new `Recorder`. The run stays one object, so a reference that the user took keeps working.
    """

    def __init__(self, run_dir: str | os.PathLike[str], options: dict[str, Any]) -> None:
        self.dir = check_options(run_dir, options)
        self._options = dict(options)
        self._configs = [] if (config := self._options.pop("config", None)) is None else [config]
        self.given_step: int | None = self._options.pop("resume_step", None)
        """The user's own `resume_step`, which wins over the framework's until training has begun."""
        self.framework_ranks: tuple[int, int] | None = None
        """The rank and world size from `set_ranks`."""
        self._resume_step = self.given_step
        self._opened: Recorder | None = None
        self._last_stats = Stats()
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), {name: item for name, item in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        run = state.pop("_run", None)  # an older pickle holds a whole `Run`
        old_names.set_state(self, {"_opened": run and run._recorder, **state, "_lock": threading.RLock()})

    @property
    def _recorder(self) -> Recorder:  # type: ignore[override]
        return self._opened or self._open_in_training()

    def _open_in_training(self) -> Recorder:
        """A log call must not raise what `init` does. The next one tries again."""
        try:
            return self.open()
        except (OSError, ValueError, FormatError) as error:
            _once.warn(str(self.dir), str(error), f"records are not being logged: {error}.")
            return Recorder(0, 1, None, strict=False)

    @property
    def is_open(self) -> bool:
        return self._opened is not None

    @property
    def rank(self) -> int:  # type: ignore[override]
        return recorder.rank if (recorder := self._opened) else self._next_ranks()[0]

    @property
    def world_size(self) -> int:  # type: ignore[override]
        return recorder.world_size if (recorder := self._opened) else self._next_ranks()[1]

    def _next_ranks(self) -> tuple[int, int]:
        """The rank and world size of the next launch: the user's, else the framework's, else detected."""
        given = self._options.get("rank"), self._options.get("world_size")
        pairs = zip(given, self.framework_ranks or (None, None), strict=True)
        return rank_detection.settle(*(found if own is None else own for own, found in pairs))

    def set_ranks(self, rank: int, world_size: int) -> None:
        """Take the framework's ranks. If the run is open under others, that launch ends."""
        with self._lock:
            self.framework_ranks = rank, world_size
            if self.is_open and (self.rank, self.world_size) != self._next_ranks():
                super().close()
                self._opened = None

    def only_add(self) -> None:
        """Let the next launch add to the earlier ones, and supersede nothing. Every rank must call this, or none."""
        self._resume_step = CONTINUING

    def begin(self, resume_step: int | None) -> None:
        """Training starts, from a checkpoint if a step is given. Every rank must call this with the same step."""
        with self._lock:
            given, self.given_step = self.given_step, None
            step = resume_step if given is None else given
            if step is not None and (given is None or given != self._resume_step):
                self.close()
                self._resume_step = step
            self.open()

    def begin_afresh(self, resume_step: int | None) -> None:
        """As `begin`, but the user's earlier step is forgotten, and a closed run opens as a new `init` would."""
        self.given_step, self._resume_step = None, self._resume_step if self.is_open else None
        self.begin(resume_step)

    def open(self) -> Recorder:
        """Start a launch, unless one is under way."""
        with self._lock:
            if self._opened is None:
                rank, world_size = self._next_ranks()
                settled: dict[str, Any] = {"rank": rank, "world_size": world_size, "resume_step": self._resume_step}
                recorder = init.init(self.dir, **self._options | settled | self._overrides())._recorder
                configs, self._configs, self._opened = self._configs, [], recorder
                for config in configs:
                    super().update_config(config)
            return self._opened

    def _overrides(self) -> dict[str, Any]:
        """Arguments of `init` that a subclass decides when the run opens."""
        return {}

    def send_config(self) -> None:
        """Open the run if hyperparameters are waiting for that."""
        if self._configs:
            self._open_in_training()

    def takes_part(self, key: str, ranks: Ranks) -> bool:
        return self._recorder.takes_part(key, ranks)

    def reject(self, key: str, error: Exception) -> None:
        """Count and report an error that an adapter met while it prepared a log call."""
        self._recorder.reject(key, error)

    def last_step(self) -> int | None:
        """How far the folder's latest launch has come. None if that is unknown, as when the folder is remote."""
        try:
            launches = layout.read_manifest(self.dir)["launches"] if self.dir.is_absolute() else []
            steps = [launch["last_step"] for launch in launches if type(launch["last_step"]) is int]
        except (OSError, FormatError, LookupError, TypeError):
            return None
        return steps[-1] if steps else None

    @functools.wraps(Run.update_config)
    def update_config(self, mapping: Any) -> None:
        with self._lock:
            if self.is_open:
                super().update_config(mapping)
            else:
                self._configs.append(dict(mapping) if type(mapping) is dict else mapping)

    @functools.wraps(Run.stats)
    def stats(self) -> Stats:
        return recorder.stream.stats() if (recorder := self._opened) and recorder.stream else self._last_stats

    @functools.wraps(Run.flush)
    def flush(self, timeout: float = TIMEOUTS.wait) -> Stats:
        return super().flush(timeout) if self.is_open or self._configs else self._last_stats

    @functools.wraps(Run.close)
    def close(self, timeout: float = TIMEOUTS.wait) -> Stats:
        with self._lock:
            if self.is_open:
                self._last_stats = super().close(timeout)
                self._opened, self.given_step, self._resume_step = None, None, CONTINUING
            return self._last_stats
