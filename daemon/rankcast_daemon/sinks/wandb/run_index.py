"""Which W&B run stands for each launch, and how much of the launch is known to be in it.

It is not part of the sink's state, because an id must be on disk before its run starts, and a run is known to be
complete only after the last flush.
"""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rankcast_core.io.atomic_write import replace_file
from rankcast_core.runfolder import layout
from rankcast_core.schema import sink_specs

FINISHED, RUNNING = "finished", "running"
FOLDER = "wandb"
SCRATCH = "rankcast"
"""Inside `FOLDER`: what the SDK would otherwise stage and cache in the user's home."""
RUN_FILES = re.compile(
    r"run-[\w.+=@-]+\.wandb(\.synced)?|logs/debug(-core|-internal)?\.log|files/(config\.yaml|wandb-\w+\.json)"
    r"|files/media/.+_[0-9a-f]{20}\.[\w.]+",
    re.DOTALL,
)
"""What the SDK writes into one of our runs' folders."""
SCRATCH_FILES = re.compile(r"wandb/logs/core-debug-[\d_]+\.log|artifacts/(staging/tmp|tmp/|obj/\w+/[0-9a-f]{2}/)\w+")


@dataclass
class Entry:
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    options: dict[str, Any] = field(default_factory=dict)
    online: bool = False
    finished: int = 0
    """How many of the launch's events the run held when it was last finished."""
    ending: str = FINISHED
    """What W&B was then told of the launch: an outcome, or "running"."""
    first_row: int | None = 0
    """How many steps the W&B run had before this launch. None until the server has said."""

    def folders(self, run_dir: Path, pattern: str = "*run-*") -> list[Path]:
        return [path for path in (run_dir / FOLDER).glob(f"{pattern}-{self.id}") if not path.is_symlink()]

    def has_log(self, run_dir: Path) -> bool:
        return any((folder / f"run-{self.id}.wandb").exists() for folder in self.folders(run_dir))


def new_entry(entries: Iterable[Entry], options: dict[str, Any], *, may_go_on: bool) -> Entry:
    """A launch that asks for an id gets it. If earlier launches have it, that takes `may_go_on`, and their upload.

    An offline log cannot be added to, and W&B cannot take steps back.
    """
    options = dict(options)
    if (wanted := options.pop("id", None)) is None:
        return Entry(options=options)
    earlier = [entry for entry in entries if entry.id == wanted]
    if earlier and not (may_go_on and all(entry.online for entry in earlier)):
        return Entry(options=options)
    if earlier:
        options["name"] = earlier[0].options.get("name", options["name"])
    return Entry(wanted, options, first_row=None)


def path(run_dir: Path) -> Path:
    return run_dir / layout.PRIVATE / "wandb.runs"


def load(run_dir: Path) -> dict[str, Entry]:
    """Entries by launch. With a damaged run index the launches go to new runs."""
    try:
        entries = {launch: Entry(**entry) for launch, entry in json.loads(path(run_dir).read_bytes()).items()}
        for entry in entries.values():
            sink_specs.check({"wandb": entry.options}, installed=False)
            sink_specs.check({"wandb": {"id": entry.id}}, installed=False)
            if type(entry.finished) is not int or type(entry.first_row or 0) is not int:
                return {}
    except (FileNotFoundError, ValueError, TypeError, AttributeError, RecursionError):
        return {}
    return entries


def save(run_dir: Path, entries: dict[str, Entry]) -> None:
    replace_file(path(run_dir), json.dumps({name: vars(entry) for name, entry in entries.items()}).encode())
