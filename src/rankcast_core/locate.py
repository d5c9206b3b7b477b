"""Telling a run folder from the folders that people name by mistake."""

from __future__ import annotations

from pathlib import Path

from rankcast_core import runfolder
from rankcast_core.errors import FormatError


def require_run(folder: Path) -> None:
    """Raise `FileNotFoundError` or `FormatError` unless this is a run. An empty folder is one that has just begun."""
    cure = "name the folder that was given to rankcast.init"
    if not folder.exists():
        raise FileNotFoundError(f"there is no run folder at {folder}; {cure}")
    if not folder.is_dir():
        raise FormatError(f"{folder} is a file, not a run folder; {cure}")
    if any((folder / name).exists() for name in (runfolder.MANIFEST, runfolder.EVENTS, runfolder.PRIVATE)):
        return
    if any(folder.iterdir()):
        if runs := sorted(folder.glob(f"*/{runfolder.MANIFEST}")):
            cure = f"name one of the runs inside it, such as {runs[-1].parent}"
        raise FormatError(f"{folder} is not a rankcast run, as it has no {runfolder.MANIFEST}; {cure}")
