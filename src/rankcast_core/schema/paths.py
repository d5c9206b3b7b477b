"""The paths that a user may name inside a run folder."""

from pathlib import PurePosixPath

RESERVED = frozenset({"run.json", "events.jsonl", ".rankcast", "tensorboard", "wandb", "index.html", "gallery"}) | {
    "rank-values.f32",
    "events.rankcast-index",
}
NAME_BYTES = 200
PATH_BYTES = 1000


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
    if len(name.encode()) > PATH_BYTES or any(len(part.encode()) > NAME_BYTES for part in path.parts):
        raise ValueError(f"path {name[:60]!r}... is too long; keep each name in it under {NAME_BYTES} bytes")
    return path
