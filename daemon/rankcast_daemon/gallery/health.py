"""The part of `run.json` that the page shows, in a form that it can load."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import Any

from rankcast_core import runfolder
from rankcast_daemon.gallery import folder
from rankcast_daemon.gallery.rows import strict_json

HEALTH = "health.js"


def write_health(run_dir: Path, manifest: dict[str, Any]) -> None:
    """Show this manifest's launches, counts and sinks in the gallery. Raises `OSError` or `ValueError`."""
    _write(run_dir, manifest, time.time())


def refresh_health(run_dir: Path) -> None:
    """Catch up with `run.json`, for when no daemon does. The page is told how old that file is."""
    with contextlib.suppress(FileNotFoundError):
        updated = (run_dir / runfolder.MANIFEST).stat().st_mtime
        _write(run_dir, runfolder.read_manifest(run_dir), updated)


def _write(run_dir: Path, manifest: dict[str, Any], updated: float) -> None:
    health = {name: manifest[name] for name in ("launches", "counts", "sinks")} | {"updated": updated}
    folder.publish(folder.prepare(run_dir) / HEALTH, folder.call("health", strict_json(health)))
