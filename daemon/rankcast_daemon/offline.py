"""Adding finished events to a run folder with no daemon."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rankcast_core import runfolder
from rankcast_core.endpoint import Note
from rankcast_core.selfstart import discard_home_if_unused, take_home
from rankcast_core.spool import Spool
from rankcast_daemon.collect.folder import Folder
from rankcast_daemon.collect.launches import CLOSED, INCOMPLETE, Launch

_BATCH = 10_000


def append_launch(run_dir: Path, events: Iterable[dict[str, Any]]) -> None:
    """Write the events as a launch of their own. Raises `ValueError` while a daemon is writing the folder."""
    run_dir, spool = Path(os.path.realpath(run_dir)), Spool.find()
    note = Note.read(run_dir)
    lock = None if note is not None and note.is_fresh else take_home(spool, run_dir)
    if lock is None:
        raise ValueError(f"a daemon is writing {run_dir}; wait for that run to end, or use another folder")
    try:
        _append(run_dir, events)
    finally:
        discard_home_if_unused(spool.home(run_dir))
        lock.release()


def _append(run_dir: Path, events: Iterable[dict[str, Any]]) -> None:
    folder, manifest = Folder(run_dir, run_dir), runfolder.read_manifest(run_dir)
    earlier = manifest["launches"]
    number = max((Launch.from_summary(entry).number for entry in earlier), default=0) + 1
    launch = Launch(number, os.urandom(8).hex(), time.time(), 1, None, {0}, INCOMPLETE)
    folder.write_manifest(manifest | {"launches": [*earlier, launch.summary()]})
    length = folder.append([launch.event()], folder.length(), []).length
    remaining = iter(events)
    while batch := [event | {"launch": number} for event in itertools.islice(remaining, _BATCH)]:
        length = folder.append(batch, length, []).length
        steps = [event["step"] for event in batch if "step" in event]
        launch.last_step = max(steps + ([] if launch.last_step is None else [launch.last_step]), default=None)
        launch.counts["accepted"] += len(steps)
        for event in batch:
            manifest["config"] |= event.get("config", {})
    launch.status = CLOSED
    counts = {name: manifest["counts"].get(name, 0) + count for name, count in launch.counts.items()}
    folder.write_manifest(manifest | {"launches": [*earlier, launch.summary()], "counts": counts})
