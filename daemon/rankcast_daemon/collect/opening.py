"""Opening a run: its lock and inbox on this host, and its manifest, which may be slow to come."""

from __future__ import annotations

import json
import sqlite3
from pathlib import Path
from typing import Any

from rankcast_core import events, runfolder
from rankcast_core.endpoint import Note, home_id
from rankcast_core.errors import FormatError
from rankcast_core.locks import Lock
from rankcast_core.selfstart import discard_home_if_unused
from rankcast_daemon.collect.folder import Folder
from rankcast_daemon.collect.inbox import DATABASE, Inbox
from rankcast_daemon.collect.launches import INCOMPLETE, Launch
from rankcast_daemon.collect.ledger import Ledger
from rankcast_daemon.collect.notices import Notices
from rankcast_daemon.collect.run import Host, Run
from rankcast_daemon.collect.scribe import Scribe


def _read_manifest(run_dir: Path) -> dict[str, Any]:
    manifest = runfolder.read_manifest(run_dir)
    try:
        json.dumps(manifest, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:  # it could never be written back
        path = run_dir / runfolder.MANIFEST
        raise FormatError(f"{path} is not strict JSON ({error}); move it away, or use another folder") from None
    # If it was lost, a new launch must still get a number above those in the events, or it would supersede nothing.
    if not manifest["launches"]:
        found = {event.launch: event for event, _ in events.scan(run_dir) if event and event.kind == "launch"}
        for number, event in found.items():
            launch = Launch(number, "", event.time, 1, event.data.get("resume_step"), status=INCOMPLETE)
            manifest["launches"].append(launch.summary())
    return manifest


class Opening:
    def __init__(self, host: Host, run_dir: Path, lock: Lock) -> None:
        self._host, self._run_dir, self._lock = host, run_dir, lock
        self._home = host.spool.home(run_dir)
        self._scribe = Scribe(host.wake)
        self._found = self._scribe.submit(self._look)

    def _look(self) -> tuple[dict[str, Any], int]:
        note = Note.read(self._run_dir)
        if note is not None and note.home != home_id(self._home) and note.is_fresh:
            raise ValueError(f"a daemon on another host is writing {self._run_dir}; use another run folder")
        return _read_manifest(self._run_dir), Folder(self._run_dir, self._home).length()

    def result(self, now: float) -> Run | None:
        """None while the run folder has not answered. Raises `OSError` or `ValueError`, and is then spent."""
        if not self._found.done():
            return None
        inbox = None
        try:
            manifest, length = self._found.result()
            ledger, inbox = self._load(now)
            ledger.learn(manifest)
            return Run(self._host, self._run_dir, self._lock, self._scribe, ledger, inbox, length, now)
        except Exception as error:
            if inbox is not None:
                inbox.close(discard=False)
            self.abandon()
            if isinstance(error, OSError | FormatError) or error is self._found.exception():
                raise
            raise OSError(f"the inbox in {self._home} cannot be used ({error})") from error

    def _load(self, now: float) -> tuple[Ledger, Inbox]:
        ledger = Ledger(Notices(str(self._run_dir)))
        try:
            return ledger, self._open_inbox(ledger, now)
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:  # only a loss of power or of a disk does this
            for path in self._home.glob(f"{DATABASE}*"):
                path.unlink()
            ledger = Ledger(ledger.notices)
            ledger.notices.post(f"the daemon's inbox was damaged ({error}); the records that it held are lost.")
            return ledger, self._open_inbox(ledger, now)

    def _open_inbox(self, ledger: Ledger, now: float) -> Inbox:
        inbox = Inbox(self._home)
        try:
            inbox.load(ledger, now)
        except BaseException:
            inbox.close(discard=False)
            raise
        return inbox

    def abandon(self) -> None:
        self._scribe.stop()
        try:
            discard_home_if_unused(self._home)
        finally:
            self._lock.release()
