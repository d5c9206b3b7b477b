"""Finishing a run from its folder alone, when its daemon was killed and its inbox is gone or on another host."""

import contextlib
import time
from pathlib import Path
from typing import Any

from rankcast_core.io.locks import Lock
from rankcast_core.runfolder import layout
from rankcast_core.runfolder.outcomes import LOST
from rankcast_core.schema.sink_specs import BUILT_IN, FILES, WANDB
from rankcast_core.spool import inbox_folder
from rankcast_core.spool.folders import Spool, run_tag
from rankcast_core.timeouts import TIMEOUTS
from rankcast_core.transport.autostart import SelfStarted
from rankcast_core.transport.dead_rings import find_dead
from rankcast_core.transport.discovery import DaemonRecord
from rankcast_daemon.aggregate import endings
from rankcast_daemon.aggregate.launches import INCOMPLETE, RUNNING, Launch
from rankcast_daemon.export.cursor import Cursor, private_file
from rankcast_daemon.export.feeder import export
from rankcast_daemon.sinks import choices
from rankcast_daemon.sinks.gallery.status_feed import write_health
from rankcast_daemon.store.run_writer import RunWriter

_ALIVE = "it is still running, and is left alone"


def finish(spool: Spool, run_dir: Path, *, was_killed: bool = False) -> str:
    """What was done, in words, or "" if nothing was unfinished. Raises `ValueError` or `OSError`.

    `was_killed` stands in for the dead daemon's record, if delivering the rings has removed that.
    """
    if not (was_killed or _is_unfinished(run_dir)):
        return ""
    rings = spool.rings(run_tag(str(run_dir)))
    if spool.is_served(run_dir) or len(find_dead(rings)) < len(rings):
        return _ALIVE
    if DaemonRecord.read(run_dir) is None and not was_killed:
        if _has_exporter(run_dir):
            return _ALIVE
        raise ValueError(
            f"{layout.MANIFEST} says that it is running, under a shared daemon. If that has died, start it again or "
            "drain on its host; `rankcast export` finishes a sink from here"
        )
    lock = SelfStarted(spool, run_dir).take_over() if not _has_exporter(run_dir, patience=True) else None
    if lock is None:
        return _ALIVE if _is_unfinished(run_dir) else ""
    with lock:
        try:
            return _finish(run_dir, inbox_folder.id_of(spool.inbox_dir(run_dir)))
        finally:
            inbox_folder.discard_if_unused(spool.inbox_dir(run_dir))


def _is_unfinished(run_dir: Path) -> bool:
    """A daemon removes its record last, after the sinks have finished."""
    launches = map(Launch.from_summary, layout.read_manifest(run_dir)["launches"])
    statuses = [launch.status for launch in launches]
    return RUNNING in statuses or (bool(statuses) and DaemonRecord.read(run_dir) is not None)


def _has_exporter(run_dir: Path, *, patience: bool = False) -> bool:
    """Every run has the gallery's. It tells of a daemon that is suspended, and leaves soon after one that has died."""
    path = private_file(run_dir, "gallery", "lock")
    deadline = time.monotonic() + (TIMEOUTS.silent if patience else 0)
    with contextlib.suppress(OSError):  # a file system without locks
        while path.exists() and not Lock.is_free(path):
            if time.monotonic() > deadline:
                return True
            time.sleep(TIMEOUTS.offer)
    return False


def _finish(run_dir: Path, inbox_id: str | None) -> str:
    writer, manifest = RunWriter(run_dir, run_dir), layout.read_manifest(run_dir)
    lost = [launch for launch in manifest["launches"] if launch["status"] == RUNNING]
    ends = []
    for entry in lost:
        launch = Launch.from_summary(entry | {"status": INCOMPLETE})
        endings.record(launch, time.time(), awaits_ranks=False)
        entry.update(launch.summary())
        ends.append({"kind": "end", "launch": launch.number, "time": time.time(), "outcome": launch.outcome or LOST})
    writer.append(ends, writer.length(), [])
    writer.write_manifest(manifest)
    sinks = _sinks(run_dir, manifest)
    manifest["sinks"] = {name: {"backlog": 0, "error": None} for name in (*manifest["sinks"], *sinks)}
    for name, options in sinks.items():
        try:
            if options is None:
                raise ValueError(f"its options are not stored; run `rankcast export {run_dir} --to {name}` with them")
            export(run_dir, name, options)
        except (ValueError, OSError) as error:
            backlog = max(writer.length() - Cursor.load(run_dir, name).offset, 0)
            is_done = options is None and not backlog
            manifest["sinks"][name] = {"backlog": backlog, "error": None if is_done else str(error)}
    failures = [f"sink {name}: {it['error']}" for name, it in manifest["sinks"].items() if it["error"]]
    if (record := DaemonRecord.read(run_dir)) and record.inbox_id == inbox_id:  # a new launch may have come meanwhile
        writer.write_manifest(manifest)
        write_health(run_dir, manifest)
        if not failures:
            DaemonRecord.path(run_dir).unlink()
    if failures:
        raise ValueError("; ".join(failures))
    marked = "".join(f"launch {launch['number']} is marked incomplete, " for launch in lost)
    return (
        f"its daemon was killed, {marked}and the sinks now have all that is in the folder. Records that never reached "
        "it are lost, unless the job's hosts still have their spool: drain there too"
    )


def _sinks(run_dir: Path, manifest: dict[str, Any]) -> dict[str, dict[str, Any] | None]:
    """With the options that they last had. The console's reader has gone with the job."""
    sinks: dict[str, dict[str, Any] | None] = {name: {} if name in BUILT_IN else None for name in manifest["sinks"]}
    for launch in choices.launches(run_dir):
        sinks |= (choices.load(run_dir, launch) or choices.Choice({})).sinks
    # W&B reads each launch's own options, and any given here would win over those.
    return {name: {} if name == WANDB else it for name, it in sinks.items() if name not in (FILES, "console")}
