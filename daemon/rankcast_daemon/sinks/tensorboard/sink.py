"""Writes `RUN_DIR/tensorboard`, so that both of TensorBoard's loaders show the same curves.

The default loader lets a point erase its tag's later ones, and ignores a session's START. The other one keeps every
point, and erases only at a START that is not the first.
"""

from __future__ import annotations

import functools
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rankcast_core import limits
from rankcast_core.events import Event
from rankcast_daemon.sinks.base import Sink
from rankcast_daemon.sinks.replay import Resumes, StartOver
from rankcast_daemon.sinks.tensorboard import files, summaries

FILE_BYTES = 64 << 20


class TensorBoardSink(Sink):
    def __init__(self, run_dir: Path, options: Mapping[str, Any], state: Any) -> None:
        super().__init__(run_dir, options, state)
        self._scalars = summaries.Scalars()
        self._warned = False
        self._series: files.Series | None = None
        try:
            state = state or {"began": 0.0, "config": {}, "resumes": [], "newest": {}, "series": None}
            self._began: float = state["began"]
            self._config: dict[str, Any] = dict(state["config"])
            self._resumes = Resumes(state["resumes"])
            self._newest: dict[str, Sequence[int]] = dict(state["newest"])
            """For each key that a launch after the first has written, that launch and its last step."""
            if state["series"]:
                self._series = self._open(**state["series"])
        except (LookupError, TypeError, ValueError):
            raise StartOver from None

    def write(self, events: Sequence[Event]) -> None:
        for event in events:
            series = self._series or self._begin(event)
            if event.kind == "scalar":
                if self._admits(event):
                    series.append(self._scalars.encode(event), event.step)
            elif event.kind in summaries.SUMMARIES:
                if self._admits(event):
                    series.append(summaries.summary(event), event.step)
            elif event.kind == "graph":
                series.append(summaries.graph(event))
            elif event.kind == "config":
                self._configure(series, event)
            elif event.kind == "launch" and (step := self._resumes.note(event)) is not None:
                self._rewind(series, event, max(-limits.STEP, min(step, limits.STEP)))

    def flush(self) -> Any:
        return {
            "began": self._began,
            "config": self._config,
            "resumes": self._resumes.state(),
            "newest": self._newest,
            "series": self._series and self._series.state(),
        }

    def close(self) -> None:
        if self._series:
            self._series.trim()

    def _open(self, stem: str, tops: list[Any], size: int) -> files.Series:
        file_bytes = self.options.get("file_bytes", FILE_BYTES)
        return files.Series(self.run_dir / files.FOLDER, summaries.header(self._began), file_bytes, stem, tops, size)

    def _begin(self, first: Event) -> files.Series:
        self._began = first.time
        identity = zlib.crc32(ascii((first.time, first.data.get("id"))).encode())
        seconds = min(abs(int(first.time)), 10**10 - 1)
        self._series = self._open(f"events.out.tfevents.{seconds:010d}.rankcast-{identity:08x}", [], 0)
        self._series.append(summaries.start(first.time, 0))
        return self._series

    def _admits(self, event: Event) -> bool:
        if not self._resumes.shows(event):
            return False
        launch, step = self._newest.get(event.key, (1, 0))
        if event.launch >= launch:
            if event.launch > 1:
                self._newest[event.key] = (event.launch, event.step)
        elif event.step <= step:
            if not self._warned:
                self._warned = True
                print(
                    "rankcast: points of an earlier launch arrived behind a later launch's. TensorBoard cannot insert "
                    "them, so they are only in the run folder",
                    file=sys.stderr,
                )
            return False
        return True

    def _configure(self, series: files.Series, event: Event) -> None:
        """Both loaders keep the first hyperparameters that they meet, so the latest go in the file read first."""
        is_first = not self._config
        self._config.update(event.data["config"])
        if self._config:
            record = summaries.hparams(self._began, self._config)
            series.replace_first([record])
            if is_first:
                series.append(record)  # For a TensorBoard that is already past the first file.

    def _rewind(self, series: files.Series, event: Event, step: int) -> None:
        """START is for a TensorBoard that is running. The default loader needs the old points gone from the files."""
        if event.launch > 1:
            series.rotate()
            series.rewrite(step, functools.partial(summaries.voided, step))
            series.append(summaries.start(event.time, step))
