"""What earlier imports of a log left in a run folder. `events.jsonl` alone says so, which makes a kill harmless.

An `import` event names a file of the log. The points after it in that launch are from that file, and their `seq` says
from where in it. The event is written again with the file's `size` once the whole log is in.
"""

import contextlib
from collections.abc import Collection
from pathlib import Path

import msgspec

from rankcast_core.runfolder import layout
from rankcast_daemon.aggregate.launches import CLOSED, Launch

IMPORT = "import"


class _Line(msgspec.Struct, gc=False):
    kind: str
    launch: int
    time: float
    step: int | None = None
    seq: int = -1
    id: str = ""
    resume_step: int | None = None
    file: str = ""
    size: int | None = None
    outcome: str | None = None


class Earlier:
    """`files` are the identities of the log's files. A part of one has that identity, a dash and more."""

    def __init__(self, run_dir: Path, files: Collection[str]) -> None:
        self.reached: dict[str, int] = {}
        """By file, the highest `seq` that is in."""
        self.sizes: dict[str, int | None] = {}
        """By file, its size when an import last came to its end."""
        self.launches: dict[int, Launch] = {}
        """Those that hold this log."""
        self.newest_launch = 0
        self.has_others = False
        """Whether the run has anything from anywhere else."""
        self._files = files
        self._begun: dict[int, Launch] = {}
        self._file = ""
        decode = msgspec.json.Decoder(_Line).decode
        with contextlib.suppress(FileNotFoundError), open(run_dir / layout.EVENTS, "rb") as lines:
            for line in lines:
                try:
                    found = decode(line)
                except (ValueError, RecursionError, msgspec.DecodeError):
                    continue
                if line.endswith(b"\n"):
                    self._add(found)

    def _add(self, line: _Line) -> None:
        self.newest_launch = max(self.newest_launch, line.launch)
        if line.kind == IMPORT:
            is_ours = line.file.partition("-")[0] in self._files and line.launch in self._begun
            self._file = line.file if is_ours else ""
            if self._file:
                self.sizes[self._file] = line.size
                self.launches.setdefault(line.launch, self._begun[line.launch])
        elif line.kind == "launch":
            self._begun[line.launch] = Launch(line.launch, line.id, line.time, 1, line.resume_step, {0}, CLOSED)
            if self._file and line.id.startswith(layout.IMPORTED) and line.resume_step is not None:
                self.reached[self._file] = max(line.seq, self.reached.get(self._file, -1))
        elif line.step is not None:
            if self._file and (launch := self.launches.get(line.launch)):
                self.reached[self._file] = line.seq
                count_point(launch, line.step)
            else:
                self.has_others = True
        elif line.launch not in self.launches:
            self.has_others |= line.kind in ("config", "about")
        elif line.kind == "end":
            self.launches[line.launch].outcome = line.outcome


def count_point(launch: Launch, step: int) -> None:
    launch.counts["accepted"] += 1
    if launch.last_step is None or step > launch.last_step:
        launch.last_step = step
