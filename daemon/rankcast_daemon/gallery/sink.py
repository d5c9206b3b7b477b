"""The sink that keeps a run's gallery fresh. It runs for every run, so it loads neither numpy nor Pillow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rankcast_core.events import Event
from rankcast_daemon.gallery import feed, page
from rankcast_daemon.gallery.health import refresh_health
from rankcast_daemon.gallery.rows import rows_of
from rankcast_daemon.sinks.base import Sink


class GallerySink(Sink):
    """Appends each batch to the page's feed. Its state is the number of rows so far."""

    def __init__(self, run_dir: Path, options: Mapping[str, Any], state: Any) -> None:
        super().__init__(run_dir, options, state)
        self._rows: int = state or 0
        if state is None:
            feed.reset(run_dir)
        if (found := page.install(run_dir)).parent != run_dir:
            print(f"{run_dir / 'index.html'} is not rankcast's, so the gallery is at {found}")
        if state:
            self.write([])

    def write(self, events: Sequence[Event]) -> None:
        rows = rows_of(events, self.run_dir)
        stored = feed.append(self.run_dir, self._rows, rows)
        self._rows += len(rows)
        if not stored:  # The gallery was removed, or a report is rebuilding it.
            page.install(self.run_dir)
            self._rows = min(self._rows, feed.catch_up(self.run_dir))

    def flush(self) -> int:
        return self._rows

    def close(self) -> None:
        refresh_health(self.run_dir)
