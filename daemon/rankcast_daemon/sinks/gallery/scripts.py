"""The `gallery/` folder, and the form of the scripts in it.

A page opened from disk may not fetch, but it may load scripts. So data is written as calls, each with one JSON string.
"""

import contextlib
import json
import os
import re
from pathlib import Path

from rankcast_core.io.atomic_write import replace_file
from rankcast_core.runfolder import layout

NAME = "gallery"
_OUR_NAMES = re.compile(r"head\.js|cuts\.js|health\.js|rows-\d{6}\.js")


def prepare(run_dir: Path) -> Path:
    """The folder, made if need be. Raises `ValueError` if it leads out of the run, or is another program's."""
    folder = run_dir / NAME
    if folder.is_symlink():
        folder = layout.inside(run_dir, folder)
    folder.mkdir(exist_ok=True)
    if not (folder / "rankcast.js").exists():  # until then, nothing shows that the folder is ours
        for path in filter(lambda path: _OUR_NAMES.fullmatch(path.name), folder.iterdir()):
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                if (start := file.read(1024)) and not start.startswith(b"rankcast."):
                    raise ValueError(f"{path} is not rankcast's, and the gallery needs that name; move it away")
    return folder


def call(function: str, *arguments: int | str) -> bytes:
    """One line of ASCII that calls `rankcast.<function>`. Whatever is in a string stays inside its quotes."""
    return f"rankcast.{function}({json.dumps(arguments)[1:-1]});\n".encode()


def write(gallery: Path, function: str, *arguments: int | str) -> None:
    """Make `<function>.js` hold this one call."""
    publish(gallery / f"{function}.js", call(function, *arguments))


def publish(path: Path, content: bytes) -> None:
    """Each process has its own draft, because `rankcast report` and a daemon may write the same file at once."""
    replace_file(path, content, draft=f".{path.name}.rankcast-draft-{os.getpid()}")
