"""The run folder's names, its manifest `run.json`, and the rules that keep users' text inside it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from rankcast_core.errors import FormatError, NewerFormat

VERSION = 1
MANIFEST = "run.json"
EVENTS = "events.jsonl"
MEDIA = "media"
PRIVATE = ".rankcast"
"""Sinks' cursors, and how ranks find a self-started daemon."""
RESERVED = frozenset({MANIFEST, EVENTS, PRIVATE, "tensorboard", "wandb", "index.html", "gallery"})
COUNTS = ("accepted", "dropped", "rejected", "late", "failed")

_NAME_BYTES = 200
_PATH_BYTES = 1000
_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"\\|?*]|^[. ]|[. ]$')


def relative(name: str) -> PurePosixPath:
    """`name` as a path that stays below whatever it is joined to. Raises `ValueError` if it does not."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise ValueError(f"{name!r} does not name something inside the folder; use a relative path without '..'")
    return path


def media_path(name: str) -> PurePosixPath:
    """Check the `path` option of a log call. Raises `ValueError`."""
    path = relative(name)
    if path.parts[0].lower() in RESERVED:
        raise ValueError(f"path {name!r} is taken by rankcast's own {path.parts[0]!r}; choose another name")
    if len(name.encode()) > _PATH_BYTES or any(len(part.encode()) > _NAME_BYTES for part in path.parts):
        raise ValueError(f"path {name[:60]!r}... is too long; keep each name in it under {_NAME_BYTES} bytes")
    return path


def key_folder(key: str) -> PurePosixPath:
    """`media/<key>`. A part that no file system could hold is cleaned, and a hash keeps it distinct."""
    parts = key.split("/")
    if len(key.encode()) > _PATH_BYTES // 2 or len(parts) > 16:
        parts = [key]
    return PurePosixPath(MEDIA, *map(safe_name, parts))


def safe_name(text: str) -> str:
    """`text` itself if it is a good file name anywhere, else a cleaned form that no other text shares."""
    clean = _UNSAFE.sub("_", text).replace("/", "_")
    if clean == text and 0 < len(text.encode()) <= _NAME_BYTES:
        return text
    short = clean.encode()[:100].decode(errors="ignore")
    return f"{short}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def inside(root: Path, path: Path) -> Path:
    """`path` with links followed. Raises `ValueError` if that is not below `root`."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(root)):
        raise ValueError(f"{path} leads outside {root} through a link; remove the link or choose another name")
    return real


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


def replace_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write so that a reader, or a kill, finds either the old file or the new one. One writer per path."""
    draft = path.with_name(f".{path.name}.tmp")
    with contextlib.suppress(FileNotFoundError):
        draft.unlink()
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
    os.replace(draft, path)
