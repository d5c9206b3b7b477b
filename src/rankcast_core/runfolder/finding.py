"""Finding the runs under a folder."""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rankcast_core.errors import FormatError, NewerFormat
from rankcast_core.runfolder import events, layout

Opened = TypeVar("Opened")
_OUR_FOLDERS = {layout.MEDIA, "kept", "gallery", "tensorboard", "wandb"}


def find_runs(root: Path, on_error: Callable[[OSError], None] | None = None) -> list[Path]:
    """Every folder that looks like a run, `root` included, in order of path. Links and hidden folders are passed over.

    One may still turn out to be damaged, or to be another program's.
    """
    found = []
    for folder, folders, files in os.walk(root, onerror=on_error):
        if is_run := layout.MANIFEST in files or layout.EVENTS in files:
            found.append(Path(folder))
        folders[:] = [name for name in folders if not (name.startswith(".") or (is_run and name in _OUR_FOLDERS))]
    return sorted(found)


def open_runs(
    places: Sequence[str | os.PathLike[str]], open_run: Callable[[Path], Opened], skip: Callable[[str], None]
) -> Iterator[Opened]:
    """The runs in these folders and globs, each once. `skip` is told of whatever else is there.

    Raises `FileNotFoundError` if none of them exists.
    """
    matches = {place: _matches(os.path.expanduser(place)) for place in places}
    if matches and not any(matches.values()):
        raise FileNotFoundError(f"there is no folder at {', '.join(map(str, places))}; name the one that has the runs")
    seen: set[Path] = set()
    for place, roots in matches.items():
        if not roots:
            skip(f"skipped {place}: there is no such folder")
        for folder in (run for root in roots for run in _search(root, skip)):
            if (real := folder.resolve()) not in seen:
                seen.add(real)
                try:
                    manifest_if_whole(folder)
                    yield open_run(folder)
                except (OSError, ValueError) as error:
                    skip(f"skipped {folder}: {error}")


def _matches(place: str) -> list[Path]:
    """A folder's own name wins, since it may have brackets."""
    found = [place] if os.path.exists(place) else sorted(glob.glob(place, recursive=True))
    return [Path(path) for path in found if os.path.isdir(path)]


def _search(root: Path, skip: Callable[[str], None]) -> list[Path]:
    runs = find_runs(root, lambda error: skip(f"skipped {error.filename}: {error.strerror}"))
    if not runs:
        skip(f"skipped {root}: it holds no rankcast run")
    elif root not in runs:
        used = {run.relative_to(root).parts[0] for run in runs}
        for other in sorted(root.glob("[!.]*")):
            if other.name not in used and other.is_dir():
                skip(f"skipped {other}: {'it is a link' if other.is_symlink() else 'it holds no rankcast run'}")
    return runs


def manifest_if_whole(folder: Path) -> dict[str, Any] | None:
    """None for a run whose `run.json` is lost or damaged, which is known by its first events.

    Raises `FormatError` if the folder is no run: other programs use our files' names too.
    """
    try:
        if (folder / layout.MANIFEST).exists():
            return layout.read_manifest(folder)
    except NewerFormat:
        raise
    except FormatError:
        pass
    if not any(event for event, _ in events.scan(folder, end=1 << 16)):
        raise FormatError(f"its {layout.MANIFEST} and {layout.EVENTS} are damaged, or are not rankcast's")
    return None
