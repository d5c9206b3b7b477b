"""How far a sink has got. It is kept in `RUN_DIR/.rankcast`."""

from __future__ import annotations

import json
import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rankcast_core import runfolder
from rankcast_core.errors import NewerFormat

VERSION = 1
_MARK_BYTES = 512


def private_file(run_dir: Path, sink: str, suffix: str) -> Path:
    return run_dir / runfolder.PRIVATE / f"{runfolder.safe_name(sink)}.{suffix}"


def mark(run_dir: Path, offset: int) -> int:
    """A checksum of the bytes before `offset`. Unlike an inode, it tells a new file from a copy of the old one."""
    with open(run_dir / runfolder.EVENTS, "rb", buffering=0) as file:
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
    """How many attempts have failed at the next event, with no telling whose fault it was."""

    @classmethod
    def load(cls, run_dir: Path, sink: str) -> Cursor:
        """The stored cursor. A missing or damaged one is the start: a replay loses nothing."""
        path = private_file(run_dir, sink, "cursor")
        try:
            stored = json.loads(path.read_bytes())
            version = stored.pop("version")
            if version > VERSION:
                raise NewerFormat(str(path), version, VERSION)
            cursor = cls(**stored)
            numbers = (cursor.offset, cursor.stuck, *cursor.accepted.values())
            return cursor if all(type(n) is int and 0 <= n < 2**62 for n in numbers) else cls()
        except NewerFormat:
            raise
        except (FileNotFoundError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return cls()

    def save(self, run_dir: Path, sink: str) -> None:
        content = json.dumps({"version": VERSION, **vars(self)}).encode()
        runfolder.replace_file(private_file(run_dir, sink, "cursor"), content)
