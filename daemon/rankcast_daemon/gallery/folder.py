"""The `gallery/` folder, and the form of the scripts in it.

A page opened from disk may not fetch, but it may load scripts. So data is written as calls, each with one JSON string.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

from rankcast_core import runfolder

NAME = "gallery"


def prepare(run_dir: Path) -> Path:
    """The folder, made if need be. Raises `ValueError` if it is a link that leads out of the run."""
    folder = run_dir / NAME
    if folder.is_symlink():
        return runfolder.inside(run_dir, folder)
    folder.mkdir(exist_ok=True)
    return folder


def call(function: str, *arguments: int | str) -> bytes:
    """One line of ASCII that calls `rankcast.<function>`. Whatever is in a string stays inside its quotes."""
    return f"rankcast.{function}({json.dumps(arguments)[1:-1]});\n".encode()


def publish(path: Path, content: bytes) -> None:
    """Replace a file in one move. Unlike `runfolder.replace_file`, a report and a daemon may both do so at once."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o666), "wb") as file:
            file.write(content)
        os.replace(draft, path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
