"""How far a sink has got. It is kept in `RUN_DIR/.rankcast`, beside the lock that its one writer holds."""

import json
import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rankcast_core.errors import NewerFormat
from rankcast_core.faults import fault_point
from rankcast_core.io.atomic_write import replace_file
from rankcast_core.io.locks import Lock
from rankcast_core.runfolder import layout
from rankcast_core.runfolder.resumes import Resumes

VERSION = 1
_MARK_BYTES = 512


def private_file(run_dir: Path, sink: str, suffix: str) -> Path:
    return run_dir / layout.PRIVATE / f"{layout.safe_name(sink)}.{suffix}"


def lock_sink(run_dir: Path, sink: str, *, wait: bool) -> Lock:
    (run_dir / layout.PRIVATE).mkdir(exist_ok=True)
    try:
        return Lock.create(private_file(run_dir, sink, "lock"), wait=wait)
    except BlockingIOError:
        raise ValueError(f"sink {sink!r} of {run_dir} is being written now; wait for that to end") from None


def mark(run_dir: Path, offset: int) -> int:
    """A checksum of the bytes before `offset`. Unlike an inode, it tells a new file from a copy of the old one."""
    with open(run_dir / layout.EVENTS, "rb", buffering=0) as file:
        size = min(offset, _MARK_BYTES)
        tail = os.pread(file.fileno(), size, offset - size)
    return zlib.crc32(tail) if len(tail) == size else -1


@dataclass
class Cursor:
    offset: int = 0
    mark: int = 0
    state: Any = None
    """What the sink's last `flush` returned."""
    accepted: dict[str, int] = field(default_factory=dict)
    """By kind, where the last event that the sink took begins."""
    stuck: int = 0
    """Failed attempts at the next event, while it was unclear whether the event or the sink was at fault."""
    resumes: Any = None
    """`Resumes.state` at the offset. It is stored only for a sink with `curve_points_only`."""

    @classmethod
    def load(cls, run_dir: Path, sink: str) -> "Cursor":
        """The stored cursor. A missing or damaged one is the start: a replay loses nothing."""
        path = private_file(run_dir, sink, "cursor")
        try:
            stored = json.loads(path.read_bytes())
            version = stored.pop("version")
            if version > VERSION:
                raise NewerFormat(str(path), version, VERSION)
            cursor = cls(**stored)
            Resumes(cursor.resumes or ())  # Raises if they are damaged.
            numbers = (cursor.offset, cursor.stuck, *cursor.accepted.values())
            return cursor if all(type(n) is int and 0 <= n < 2**62 for n in numbers) else cls()
        except NewerFormat:
            raise
        except (FileNotFoundError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            return cls()

    @fault_point("save a cursor")
    def save(self, run_dir: Path, sink: str) -> None:
        fields = {name: value for name, value in vars(self).items() if value is not None}
        replace_file(private_file(run_dir, sink, "cursor"), json.dumps({"version": VERSION, **fields}).encode())
