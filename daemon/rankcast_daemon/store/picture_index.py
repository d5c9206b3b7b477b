"""Which pictures the run folder has at each step, for overviews and for late parts of confusion matrices.

It reads files, so it runs on the I/O thread.
"""

import os
from pathlib import Path

from rankcast_core.runfolder import events, layout
from rankcast_core.schema.confusion import CONFUSION, COUNTS

_BYTES_BACK = 256 << 20
"""How far back in `events.jsonl` the first overview looks."""
_MOST_STEPS = 50_000


class PictureIndex:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir, self._offset = run_dir, 0
        self._pictures: dict[tuple[int, int], dict[str, str]] = {}
        self._counts: dict[tuple[int, int], dict[str, str]] = {}
        self._newest_counted: dict[tuple[int, str], int] = {}
        """By launch and key, the step of the newest confusion matrix."""

    def at(self, launch: int, step: int) -> dict[str, str]:
        """The latest picture of each key, as a path in the run folder. For a video it is the GIF."""
        self._catch_up()
        return dict(self._pictures.get((launch, step), {}))

    def counts(self, launch: int, step: int, key: str) -> tuple[str | None, bool]:
        """The path of a confusion matrix's latest counts, and whether that matrix is its key's newest."""
        self._catch_up()
        return self._counts.get((launch, step), {}).get(key), self._newest_counted.get((launch, key)) == step

    def _catch_up(self) -> None:
        with open(self._run_dir / layout.EVENTS, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(max(self._offset if self._offset <= size else 0, size - _BYTES_BACK))
            for line in file:
                if b'"path"' in line and (event := events.decode(line, self._run_dir)):
                    self._note(event)
            self._offset = file.tell()

    def _note(self, event: events.Event) -> None:
        place, is_late = (event.launch, event.step), event.revision == events.LATE
        if event.path is not None and events.as_known(event).kind in ("image", "segmentation", "video"):
            found = self._pictures.setdefault(place, {})
            if not is_late or event.key not in found or event.kind == CONFUSION:
                found[event.key] = str(event.files.get("gif", event.path).relative_to(self._run_dir))
        if event.kind == CONFUSION and COUNTS in event.files:
            self._counts.setdefault(place, {})[event.key] = str(event.files[COUNTS].relative_to(self._run_dir))
            if not is_late:
                self._newest_counted[event.launch, event.key] = event.step
        for by_step in (self._pictures, self._counts):
            if len(by_step) > _MOST_STEPS:
                del by_step[next(iter(by_step))]
