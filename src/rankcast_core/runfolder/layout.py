"""The run folder's names, its manifest `run.json`, and the rules that keep users' text inside it."""

import errno
import hashlib
import json
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from rankcast_core.errors import FormatError, NewerFormat
from rankcast_core.io.atomic_write import replace_file
from rankcast_core.schema.paths import NAME_BYTES, PATH_BYTES

VERSION = 1
MANIFEST = "run.json"
EVENTS = "events.jsonl"
RANK_VALUES = "rank-values.f32"
INDEX = "events.rankcast-index"
MEDIA = "media"
PRIVATE = ".rankcast"
"""Sinks' cursors, and how ranks find a self-started daemon."""
IMPORTED = "import"
"""How the id of a launch that `rankcast import` made begins."""
COUNTS = ("accepted", "dropped", "rejected", "late", "failed")

_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"\\|?*]|^[. ]|[. ]$')


def key_folder(key: str) -> PurePosixPath:
    """`media/<key>`. A part that no file system could hold is cleaned, and a hash keeps it distinct."""
    parts = key.split("/")
    if len(key.encode()) > PATH_BYTES // 2 or len(parts) > 16:
        parts = [key]
    return PurePosixPath(MEDIA, *map(safe_name, parts))


def safe_name(text: str) -> str:
    """`text` itself if it is a good file name anywhere, else a cleaned form that no other text shares."""
    clean = _UNSAFE.sub("_", text).replace("/", "_")
    if clean == text and 0 < len(text.encode()) <= NAME_BYTES:
        return text
    return hashed_name(clean, text)


def hashed_name(clean: str, text: str) -> str:
    short = clean.encode()[:100].decode(errors="ignore")
    return f"{short}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def inside(root: Path, path: Path) -> Path:
    """`path` with links followed. Raises `ValueError` if that is not below `root`."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(root)):
        raise ValueError(f"{path} leads outside {root} through a link; remove the link or choose another name")
    return real


def refuse_link(run_dir: Path) -> None:
    """Raises `OSError` if this path, which had no link in it when the run was opened, has one now."""
    if os.path.realpath(run_dir) != str(run_dir):
        raise OSError(errno.ELOOP, "the run folder has been replaced by a link", str(run_dir))


def read_manifest(run_dir: Path) -> dict[str, Any]:
    """`run.json`, or an empty manifest if there is none yet. Raises `FormatError`.

    It holds `version`, `config`, `counts`, `sinks` (by name: `backlog` in bytes and the last `error`) and `launches`,
    each with `number`, `id`, `started`, `world_size`, `resume_step`, `ranks`, `status`, `last_step` and `counts`.
    """
    path = run_dir / MANIFEST
    empty: dict[str, Any] = {
        "version": VERSION,
        "config": {},
        "launches": [],
        "counts": dict.fromkeys(COUNTS, 0),
        "sinks": {},
    }
    try:
        found = json.loads(path.read_bytes())
        version = found["version"]
        if type(version) is int and version > VERSION:
            raise NewerFormat(f"the run folder {run_dir}", version, VERSION)
        manifest: dict[str, Any] = empty | found
        if any(type(manifest[name]) is not type(value) for name, value in empty.items()):
            raise TypeError("a field has the wrong type")
    except FileNotFoundError:
        return empty
    except NewerFormat:
        raise
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FormatError(
            f"{path} is damaged or is not rankcast's ({error!r}); move it away, or use another folder"
        ) from error
    return manifest


def write_manifest(run_dir: Path, manifest: dict[str, Any]) -> None:
    replace_file(run_dir / MANIFEST, json.dumps(manifest, indent=1, allow_nan=False).encode() + b"\n")


def require_run(folder: Path) -> None:
    """Raise `FileNotFoundError` or `FormatError` unless this is a run. An empty folder is one that has just begun."""
    cure = "name the folder that was given to rankcast.init"
    if not folder.exists():
        raise FileNotFoundError(f"there is no run folder at {folder}; {cure}")
    if not folder.is_dir():
        raise FormatError(f"{folder} is a file, not a run folder; {cure}")
    if any((folder / name).exists() for name in (MANIFEST, EVENTS, PRIVATE)):
        return
    if any(folder.iterdir()):
        if runs := sorted(folder.glob(f"*/{MANIFEST}")):
            cure = f"name one of the runs inside it, such as {runs[-1].parent}"
        raise FormatError(f"{folder} is not a rankcast run, as it has no {MANIFEST}; {cure}")
