"""The part of `run.json` that the page shows, in a form that it can load."""

import contextlib
import time
from pathlib import Path
from typing import Any

from rankcast_core.runfolder import layout, outcomes
from rankcast_daemon.sinks.gallery import scripts
from rankcast_daemon.sinks.gallery.rows import strict_json


def write_health(run_dir: Path, manifest: dict[str, Any], updated: float | None = None) -> None:
    """Show this manifest's launches, counts and sinks in the gallery. Raises `OSError` or `ValueError`."""
    scripts.write(scripts.prepare(run_dir), "health", strict_json(health_of(manifest, updated)))


def health_of(manifest: dict[str, Any], updated: float | None = None) -> dict[str, Any]:
    health = {name: manifest[name] for name in ("launches", "counts", "sinks")}
    return health | {"updated": time.time() if updated is None else updated, "deciding": _deciding(health["launches"])}


def _deciding(launches: list[Any]) -> int:
    """The index of the launch whose ending is the run's."""
    with contextlib.suppress(TypeError, AttributeError, IndexError):  # A damaged run.json must not stop the page.
        return launches.index(outcomes.deciding(launches))
    return len(launches) - 1


def refresh_health(run_dir: Path) -> None:
    """Catch up with `run.json`, for when no daemon does. The page is told how old that file is."""
    with contextlib.suppress(FileNotFoundError):
        changed = (run_dir / layout.MANIFEST).stat().st_mtime
        manifest = outcomes.judged(layout.read_manifest(run_dir), time.time())
        write_health(run_dir, manifest, manifest.get("updated", changed))
