"""Where a run's pictures, tables, histograms and texts are in its events. What they hold stays on disk."""

import contextlib
import os
import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import msgspec

from rankcast_core import limits
from rankcast_core.runfolder import cuts, events, index, layout
from rankcast_core.runfolder.events import Event
from rankcast_core.schema.kinds import FALLBACKS
from rankcast_daemon.sinks.gallery import rows

TABS = dict.fromkeys(events.MEDIA_KINDS, "media") | {
    "graph": "text",
    "text": "text",
    "histogram": "histograms",
    "table": "tables",
}
"""By event kind, as `GROUPS` in `assets/store.js`."""
_BLOCK_BYTES = 1 << 20
_MARK_BYTES = 256
_OTHER_LINE = re.compile(rb'\n(?!\{"kind":"(?:scalar|system)",)([^\n]+)')


class _Heading(msgspec.Struct, gc=False):
    kind: str
    launch: int
    key: str = ""
    step: Annotated[int, msgspec.Meta(ge=-limits.STEP, le=limits.STEP)] = 0
    resume_step: Any = None
    path: Any = None


_heading = msgspec.json.Decoder(_Heading).decode


class Catalog:
    """It follows a growing run, reading each line once. One thread at a time may use it."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._start_over()

    def _start_over(self) -> None:
        self.count = 0
        self._offset = 0
        self._mark: tuple[object, ...] = ()
        self._places: dict[tuple[str, str], dict[tuple[int, str], array[int]]] = {}
        """By tab and key, then by launch and the group that resumes cut: each line's step and offset in turn."""
        self._is_resumed = False
        self._folder_cuts: cuts.FolderCuts | None = None
        self._cuts: cuts.Table = {}

    def catch_up(self) -> None:
        try:
            file = open(self._run_dir / layout.EVENTS, "rb")  # noqa: SIM115
        except FileNotFoundError:
            return self._start_over()
        with file:
            if self._mark != self._mark_of(file):
                self._start_over()
                self._read_indexed(file)
            self._offset = self._read(file, self._offset, os.fstat(file.fileno()).st_size)
            self._mark = self._mark_of(file)
        if self._is_resumed and self._places:
            self._folder_cuts = self._folder_cuts or cuts.FolderCuts(self._run_dir)
            self._cuts = self._folder_cuts.table()

    def listing(self) -> dict[str, list[Any]]:
        """For each key its tab, a version that changes with its lines, and which of the lists of steps it has."""
        series, lists = [], dict[tuple[int, ...], int]()
        for tab, key in self._places:
            if places := self._shown(tab, key):
                steps = tuple(sorted({step for step, _ in places}))
                series.append((tab, key, f"{len(places)}.{places[-1][1]}", lists.setdefault(steps, len(lists))))
        return {"series": series, "steps": list(lists)}

    def offsets(self, tab: str, key: str, step: float) -> list[int]:
        """Of the lines at a step, which is a float because JavaScript has rounded it to one."""
        return sorted(offset for own, offset in self._shown(tab, key) if float(own) == step)

    def _shown(self, tab: str, key: str) -> list[tuple[int, int]]:
        found: list[tuple[int, int]] = []
        for (launch, group), places in self._places.get((tab, key), {}).items():
            pairs, cut = zip(places[::2], places[1::2], strict=True), self._cuts.get((launch, group, key))
            found += pairs if cut is None else (pair for pair in pairs if pair[0] < cut)
        return found

    def _mark_of(self, file: BinaryIO) -> tuple[object, ...]:
        """Differs if what was read is no longer there, as when the folder is deleted and the script run again."""
        size, fd = min(self._offset, _MARK_BYTES), file.fileno()
        return os.fstat(fd).st_ino, os.pread(fd, size, 0), os.pread(fd, size, self._offset - size)

    def _read_indexed(self, file: BinaryIO) -> None:
        """The index says where the lines are that are not scalars, so most of the events need not be read."""
        with contextlib.suppress(OSError, msgspec.DecodeError), open(self._run_dir / layout.INDEX, "rb") as stored:
            for _, header, body in index.intact(stored, file):
                for _, start, end in msgspec.msgpack.decode(body[: header.meta_bytes], type=index.Meta).gaps:
                    self._read(file, start, end)
                self._offset = header.end

    def _read(self, file: BinaryIO, start: int, end: int) -> int:
        """Take the whole lines between two offsets, and return where they end."""
        size = _BLOCK_BYTES
        while start < end:
            block = b"\n" + os.pread(file.fileno(), min(size, end - start), start)
            whole = block.rfind(b"\n")
            if not whole and len(block) <= size:
                break
            for found in _OTHER_LINE.finditer(block, 0, whole):
                self._add(found[1], start + found.start())
            start, size = start + whole, _BLOCK_BYTES if whole else size * 4
        return start

    def _add(self, line: bytes, offset: int) -> None:
        try:
            it = _heading(line)
        except (msgspec.DecodeError, ValueError, RecursionError):  # It refuses some that are sound: a lone surrogate.
            if (event := events.decode(line, self._run_dir)) is None:
                return
            it = _Heading(event.kind, event.launch, event.key, event.step, event.data.get("resume_step"), event.path)
        if it.kind == "launch" and it.resume_step not in (None, limits.STEP):
            self._is_resumed = True
        known = FALLBACKS.get(it.kind, it.kind)
        if tab := TABS.get(it.kind if it.kind in rows.KNOWN_KINDS and it.path else known):
            group = cuts.GROUPS.get(it.kind) or cuts.GROUPS.get(known, "")
            launches = self._places.setdefault((tab, it.key), {})
            launches.setdefault((it.launch, group), array("q")).extend((it.step, offset))
            self.count += 1


def events_at(run_dir: Path, offsets: list[int]) -> Iterator[tuple[Event | None, int]]:
    """The event of each of these lines as the page shows it, or None if it is damaged, and the line's size."""
    for offset in offsets:
        event, end = next(events.scan(run_dir, offset), (None, offset))
        yield event and rows.as_shown(event), end - offset
