"""What each built-in sink has written into a run folder. Nothing that a link leads to is counted."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from rankcast_daemon.sinks.tensorboard import files
from rankcast_daemon.sinks.wandb import ledger


def _inside(folder: Path) -> list[Path]:
    if folder.is_symlink():
        raise ValueError(f"{folder} is a link, and links are not followed; remove what it leads to yourself")
    return sorted(folder.iterdir()) if folder.is_dir() else []


def _tensorboard(run_dir: Path) -> list[Path]:
    return [path for path in _inside(run_dir / files.FOLDER) if files.OURS.fullmatch(path.name) and not path.is_dir()]


def _wandb(run_dir: Path) -> list[Path]:
    ours = {folder for entry in ledger.load(run_dir).values() for folder in entry.folders(run_dir)}
    found = [path for path in _inside(run_dir / ledger.FOLDER) if path in ours or path.name == ledger.SCRATCH]
    return found + [path for path in [ledger.path(run_dir)] if path.exists()]


OUTPUTS: Mapping[str, Callable[[Path], list[Path]]] = {"tensorboard": _tensorboard, "wandb": _wandb}
"""By sink, which is also the name of its folder."""
