"""A run's folder in the state folder. It holds the inbox, and its lock makes a process the run's one writer here."""

import contextlib
import os
import re
from pathlib import Path

from rankcast_core.io import removal
from rankcast_core.io.locks import Lock

DATABASE = "inbox.sqlite"
LOG = "daemon.log"
FILE_NAME = re.compile(r"[0-9a-f]{32}-\d+|spare-[0-9a-f]{16}|render-[0-9a-f]{16}(-\w*\.\w+)?")
"""In `files`: a parcel, a used one to write over, a render order or a rendered file."""

_ID, _RUN = "id", "run"
_OURS = re.compile(rf"{DATABASE}-(wal|shm|journal)|{LOG}|socket|files/({FILE_NAME.pattern})")


def lock(folder: Path, run_dir: Path) -> Lock | None:
    """Make the folder if need be, and lock it. None if another process has."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    held = Lock.take(folder)
    if held is not None and id_of(folder) is None:
        try:
            (folder / _RUN).write_bytes(os.fsencode(run_dir))
            (folder / _ID).write_text(os.urandom(16).hex())
        except OSError:
            held.release()
            raise
    return held


def id_of(folder: Path) -> str | None:
    """The name by which a daemon record points to this host."""
    with contextlib.suppress(FileNotFoundError):
        return (folder / _ID).read_text() or None
    return None


def run_of(folder: Path) -> Path | None:
    with contextlib.suppress(OSError):
        return Path(os.fsdecode((folder / _RUN).read_bytes()))
    return None


def discard(folder: Path) -> None:
    """Remove rankcast's files, and the folder if they were all that it held. Call with its lock held."""
    removal.remove([folder / DATABASE, *removal.matching(folder, _OURS)])
    removal.prune(folder / "files")
    removal.remove([folder / _ID, folder / _RUN])  # last, because they are the proof that the folder is ours
    with contextlib.suppress(OSError):
        folder.rmdir()


def discard_if_unused(folder: Path) -> None:
    if set(os.listdir(folder)) <= {_ID, _RUN}:
        discard(folder)
