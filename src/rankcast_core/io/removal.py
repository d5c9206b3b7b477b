"""Removing files. rankcast removes a file only if it can prove that it made it, and never removes a tree."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path


def matching(folder: Path, names: re.Pattern[str]) -> list[Path]:
    """The files below `folder` whose path from there is matched whole by `names`. No link is followed."""
    found = (Path(parent, name) for parent, _, files in os.walk(folder) for name in files)
    return [] if folder.is_symlink() else sorted(p for p in found if names.fullmatch(p.relative_to(folder).as_posix()))


def remove(paths: Iterable[Path]) -> None:
    """Unlink each, as far as that is possible."""
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()


def prune(folder: Path) -> None:
    """Remove a folder that rankcast made, with the folders inside it, as far as they hold no file."""
    for parent, _, _ in () if folder.is_symlink() else os.walk(folder, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(parent)
