"""The sink that keeps a run's gallery and index fresh. It runs for every run, so it loads neither numpy nor Pillow."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rankcast_core.runfolder.cuts import FolderCuts, Table
from rankcast_core.runfolder.events import Event
from rankcast_core.schema.sink_specs import BUILT_IN
from rankcast_daemon.sinks.base import Sink, has_rows
from rankcast_daemon.sinks.gallery import feed, page
from rankcast_daemon.sinks.gallery.indexer import Indexer
from rankcast_daemon.sinks.gallery.rows import KNOWN_KINDS, rows_of
from rankcast_daemon.sinks.gallery.status_feed import refresh_health


class GallerySink(Sink):
    """Appends each batch to the page's feed. Its state is the number of rows so far."""

    option_checks = BUILT_IN["gallery"].options
    known_kinds = KNOWN_KINDS
    _takes_rows = True

    def __init__(self, run_dir: Path, options: Mapping[str, Any], state: Any) -> None:
        super().__init__(run_dir, options, state)
        self._rows: int = state or 0
        self._folder_cuts, self._indexer = FolderCuts(run_dir), Indexer(run_dir)
        self._table: Table | None = None
        if state is None:
            feed.reset(run_dir)
        if (found := page.install(run_dir)).parent != run_dir:
            print(f"{run_dir / 'index.html'} is not rankcast's, so the gallery is at {found}")
        self.write([])

    def write(self, events: Sequence[Event]) -> None:
        if (table := self._folder_cuts.table(events)) != self._table:
            feed.write_cuts(self.run_dir, table)
        self._table, rows = table, rows_of(events, self.run_dir)
        stored = feed.append(self.run_dir, self._rows, rows)
        self._rows += len(rows)
        if not stored:  # The gallery was removed, or a report is rebuilding it.
            page.install(self.run_dir)
            feed.write_cuts(self.run_dir, table)
            self._rows = min(self._rows, feed.catch_up(self.run_dir, self._indexer))
        with contextlib.suppress(OSError):  # The run is whole without its index.
            for event in filter(has_rows, events):
                self._indexer.add(**event.data)

    def flush(self) -> int:
        return self._rows

    def close(self) -> None:
        refresh_health(self.run_dir)
        with contextlib.suppress(OSError):
            self._indexer.finish()
