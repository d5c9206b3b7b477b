"""Opening a run: its lock and inbox on this host, and its manifest, which may be slow to come."""

import json
import sqlite3
from pathlib import Path
from typing import Any

from rankcast_core.errors import FormatError
from rankcast_core.io.locks import Lock
from rankcast_core.runfolder import events, layout
from rankcast_core.spool import inbox_folder
from rankcast_core.transport.discovery import DaemonRecord
from rankcast_daemon.aggregate.launches import INCOMPLETE, Launch
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.server.publisher import Publisher
from rankcast_daemon.server.run_session import RunSession, Services
from rankcast_daemon.store.inbox import Inbox
from rankcast_daemon.store.io_thread import IoThread
from rankcast_daemon.store.run_writer import RunWriter


def _read_manifest(run_dir: Path) -> dict[str, Any]:
    manifest = layout.read_manifest(run_dir)
    try:
        json.dumps(manifest, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:  # it could never be written back
        path = run_dir / layout.MANIFEST
        raise FormatError(f"{path} is not strict JSON ({error}); move it away, or use another folder") from None
    # If it was lost, a new launch must still get a number above those in the events, or it would supersede nothing.
    if not manifest["launches"]:
        found = {event.launch: event for event, _ in events.scan(run_dir) if event and event.kind == "launch"}
        for number, event in found.items():
            launch = Launch(number, "", event.time, 1, event.data.get("resume_step"), status=INCOMPLETE)
            manifest["launches"].append(launch.summary())
    return manifest


class RunLoader:
    def __init__(self, services: Services, run_dir: Path, lock: Lock) -> None:
        self._services, self._run_dir, self._lock = services, run_dir, lock
        self._inbox_dir = services.spool.inbox_dir(run_dir)
        self._io_thread = IoThread(services.wake)
        self._found = self._io_thread.submit(self._look)

    def _look(self) -> tuple[dict[str, Any], int]:
        record = DaemonRecord.read(self._run_dir)
        if record is not None and record.inbox_id != inbox_folder.id_of(self._inbox_dir) and record.is_fresh:
            raise ValueError(f"a daemon on another host is writing {self._run_dir}; use another run folder")
        return _read_manifest(self._run_dir), RunWriter(self._run_dir, self._inbox_dir).length()

    def result(self, now: float) -> RunSession | None:
        """None while the run folder has not answered. Raises `OSError` or `ValueError`, and is then spent."""
        if not self._found.done():
            return None
        inbox = None
        try:
            manifest, length = self._found.result()
            state, inbox = self._load(now)
            state.learn(manifest)
            publisher = Publisher(self._run_dir, state, inbox, self._io_thread, length)
            return RunSession(self._services, self._run_dir, self._lock, publisher, now)
        except Exception as error:
            if inbox is not None:
                inbox.close(discard=False)
            self.abandon()
            if isinstance(error, OSError | FormatError) or error is self._found.exception():
                raise
            raise OSError(f"the inbox in {self._inbox_dir} cannot be used ({error})") from error

    def _load(self, now: float) -> tuple[RunState, Inbox]:
        state = RunState(Notices(str(self._run_dir)))
        try:
            return state, self._open_inbox(state, now)
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:  # only a loss of power or of a disk does this
            for suffix in ("-wal", "-shm", "-journal", ""):
                (self._inbox_dir / f"{inbox_folder.DATABASE}{suffix}").unlink(missing_ok=True)
            state = RunState(state.notices)
            state.notices.post(f"the daemon's inbox was damaged ({error}); the records that it held are lost.")
            return state, self._open_inbox(state, now)

    def _open_inbox(self, state: RunState, now: float) -> Inbox:
        inbox = Inbox(self._inbox_dir)
        try:
            inbox.load(state, now)
        except BaseException:
            inbox.close(discard=False)
            raise
        return inbox

    def abandon(self) -> None:
        self._io_thread.stop()
        try:
            inbox_folder.discard_if_unused(self._inbox_dir)
        finally:
            self._lock.release()
