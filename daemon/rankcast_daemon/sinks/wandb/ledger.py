"""Which W&B run stands for each launch, and how much of the launch is known to be in it.

It is not part of the sink's state, because an id must be on disk before its run starts, and a run is known to be
complete only after the last flush.
"""

from __future__ import annotations

import json
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rankcast_core import runfolder, sinks

FOLDER = "wandb"
SCRATCH = "rankcast"
"""Inside `FOLDER`: what the SDK would otherwise stage and cache in the user's home."""


@dataclass
class Entry:
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    options: dict[str, Any] = field(default_factory=dict)
    online: bool = False
    finished: int = 0
    """How many of the launch's events the run held when it was last finished."""

    def folders(self, run_dir: Path, pattern: str = "*run-*") -> list[Path]:
        return [path for path in (run_dir / FOLDER).glob(f"{pattern}-{self.id}") if not path.is_symlink()]


def path(run_dir: Path) -> Path:
    return run_dir / runfolder.PRIVATE / "wandb.runs"


def load(run_dir: Path) -> dict[str, Entry]:
    """Entries by launch. With a damaged ledger the launches go to new runs."""
    try:
        entries = {launch: Entry(**entry) for launch, entry in json.loads(path(run_dir).read_bytes()).items()}
        for entry in entries.values():
            sinks.check({"wandb": entry.options}, installed=False)
            if not re.fullmatch("[0-9a-f]{12}", entry.id) or type(entry.finished) is not int:
                return {}
    except (FileNotFoundError, ValueError, TypeError, AttributeError, RecursionError):
        return {}
    return entries


def save(run_dir: Path, entries: dict[str, Entry]) -> None:
    runfolder.replace_file(path(run_dir), json.dumps({name: vars(entry) for name, entry in entries.items()}).encode())
