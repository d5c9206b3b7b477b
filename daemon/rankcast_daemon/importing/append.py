"""Adding finished points to a run folder with no daemon."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rankcast_core.runfolder import layout
from rankcast_core.spool import inbox_folder
from rankcast_core.spool.folders import Spool
from rankcast_core.transport.discovery import DaemonRecord
from rankcast_daemon.aggregate.launches import CLOSED, INCOMPLETE, Launch
from rankcast_daemon.store.run_writer import RunWriter

_BATCH = 10_000


@contextlib.contextmanager
def locked(run_dir: Path) -> Iterator[Path]:
    """Be the folder's one writer. Yields its real path. Raises `ValueError` while a daemon is writing it."""
    run_dir, spool = Path(os.path.realpath(run_dir)), Spool.find()
    record = DaemonRecord.read(run_dir)
    lock = None if record is not None and record.is_fresh else spool.lock_inbox(run_dir)
    if lock is None:
        raise ValueError(f"a daemon is writing {run_dir}; wait for that run to end, or use another folder")
    try:
        yield run_dir
    finally:
        inbox_folder.discard_if_unused(spool.inbox_dir(run_dir))
        lock.release()


def new_id() -> str:
    return layout.IMPORTED + os.urandom(5).hex()


def entry(launch: Launch) -> dict[str, Any]:
    """For `run.json`. Where `outcome` is absent, as in the first release, a closed launch is shown as finished."""
    return launch.summary() | {"outcome": launch.outcome}


def append_launch(run_dir: Path, events: Iterator[dict[str, Any]]) -> None:
    """Write the events as a launch of their own."""
    with locked(run_dir) as real:
        _append(real, events)


def _append(run_dir: Path, events: Iterator[dict[str, Any]]) -> None:
    folder, manifest = RunWriter(run_dir, run_dir), layout.read_manifest(run_dir)
    earlier = manifest["launches"]
    number = max((Launch.from_summary(it).number for it in earlier), default=0) + 1
    launch = Launch(number, new_id(), time.time(), 1, None, {0}, INCOMPLETE)
    folder.write_manifest(manifest | {"launches": [*earlier, entry(launch)]})
    length = folder.append([launch.event()], folder.length(), []).length
    while batch := [event | {"launch": number} for event in itertools.islice(events, _BATCH)]:
        length = folder.append(batch, length, []).length
        last = max(event["step"] for event in batch)
        launch.last_step = last if launch.last_step is None else max(last, launch.last_step)
        launch.counts["accepted"] += len(batch)
    launch.status = CLOSED
    counts = {name: manifest["counts"].get(name, 0) + count for name, count in launch.counts.items()}
    folder.write_manifest(manifest | {"launches": [*earlier, entry(launch)], "counts": counts})
