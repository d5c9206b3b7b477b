"""The durable half of a run: its state and its unwritten events in SQLite, and its parcels in files beside that.

It holds only what is in flight, so opening it takes no longer after a long run than after a short one. Commits are not
synced to the disk: they survive any kill, but not a loss of power.
"""

import contextlib
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgpack

from rankcast_core.errors import NewerFormat
from rankcast_core.faults import fault_point
from rankcast_core.io import removal
from rankcast_core.spool import inbox_folder
from rankcast_daemon.aggregate import stored
from rankcast_daemon.aggregate.changes import Changes, SinceSnapshot
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.store import row_lines
from rankcast_daemon.store.reusable_files import ReusableFiles

VERSION = 2

# Older inboxes fix the tables' names: `sources` holds the streams, and `groups` the pending points.
_SCHEMA = f"""
PRAGMA locking_mode=EXCLUSIVE; PRAGMA synchronous=OFF; PRAGMA journal_mode=WAL;
PRAGMA journal_size_limit={8 << 20}; PRAGMA user_version={VERSION};
CREATE TABLE IF NOT EXISTS run (name TEXT PRIMARY KEY, body);
CREATE TABLE IF NOT EXISTS launches (number INTEGER PRIMARY KEY, body);
CREATE TABLE IF NOT EXISTS sources (number INTEGER PRIMARY KEY, body);
CREATE TABLE IF NOT EXISTS tracks (launch, kind, key, body, PRIMARY KEY (launch, kind, key));
CREATE TABLE IF NOT EXISTS groups (number INTEGER PRIMARY KEY, body);
CREATE TABLE IF NOT EXISTS journal (number INTEGER PRIMARY KEY, body);
CREATE TABLE IF NOT EXISTS outbox (number INTEGER PRIMARY KEY, body);
"""
_LINES_PER_ROW = 2000
_ROWS_PER_BATCH = 64


# SQLite would turn a NaN into NULL, so bodies are msgpack. Integers past 64 bits in a config travel as text.
_pack: Callable[[Any], bytes] = msgpack.Packer(default=lambda big: msgpack.ExtType(0, str(int(big)).encode())).pack


def _unpack(body: bytes) -> Any:
    return msgpack.unpackb(body, strict_map_key=False, ext_hook=lambda _, digits: int(digits))


def _check_version(db: sqlite3.Connection, inbox_dir: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise NewerFormat(f"the inbox {inbox_dir}", version, VERSION)


def check_version(inbox_dir: Path) -> None:
    """Raises `NewerFormat`. Call with the folder's lock held. Damage is left for whoever opens the inbox."""
    database = inbox_dir / inbox_folder.DATABASE
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(database)) as db:
        _check_version(db, inbox_dir)


class Inbox:
    """Raises `sqlite3.Error` or `OSError` when its disk is in trouble. A commit that fails may be tried again."""

    def __init__(self, inbox_dir: Path) -> None:
        self.inbox_dir = inbox_dir
        self.files = inbox_dir / "files"
        self.files.mkdir(exist_ok=True)
        self.reusable = ReusableFiles(self.files)
        self._db = sqlite3.connect(inbox_dir / inbox_folder.DATABASE, isolation_level="DEFERRED")
        try:
            _check_version(self._db, inbox_dir)
            self._db.executescript(_SCHEMA)
            self._facts = {name: _unpack(body) for name, body in self._db.execute("SELECT name, body FROM run")}
        except BaseException:
            self._db.close()
            raise
        self.length: int | None = self._facts.get("length")
        """How long `events.jsonl` was when the outbox's first row was not yet in it."""
        self.values_end: int = self._facts.get("values_end", 0)
        """The same for the file of every rank's values."""
        self.next_event: int = self._facts.get("next_event", 1)
        self.outbox_bytes = 0
        self._next_point = 1

    @fault_point("load the inbox")
    def load(self, state: RunState, now: float) -> None:
        """Fill an empty state."""
        tables = {
            name: [(*row[:-1], _unpack(row[-1])) for row in self._db.execute(f"SELECT * FROM {name} ORDER BY 1")]
            for name in ("launches", "sources", "tracks", "groups", "journal")
        }
        stored.restore(state, self._facts, tables, now)
        self._next_point = max((number for number, _ in tables["groups"]), default=0) + 1
        self._remove_strays(state)

    def _remove_strays(self, state: RunState) -> None:
        """Delete what a kill left between a file's last use and its removal, and parcels that were half fetched."""
        used = set(state.files.uses)
        for (body,) in self._db.execute("SELECT body FROM outbox"):
            names, size = _staged(_unpack(body))
            used.update(names)
            self.outbox_bytes += len(body) + size
        ours = filter(inbox_folder.FILE_NAME.fullmatch, os.listdir(self.files))
        self.remove_files([name for name in ours if name not in used])

    @fault_point("commit")
    def commit(self, state: RunState) -> None:
        changes = state.changes
        next_event, added, is_snapshot = self.next_event, 0, state.is_snapshot_due
        with self._db:
            for events, lines in _batches(changes.events):
                body = _pack(events)
                self._db.execute("INSERT INTO outbox VALUES (?, ?)", (next_event, body))
                next_event, added = next_event + lines, added + len(body) + _staged(events)[1]
            facts: dict[str, Any] = {"next_event": next_event, "next_source": state.next_stream}
            if changes.has_config:
                facts |= {"config": state.config, "about": state.about}
            self._replace("run", list(facts.items()))
            if is_snapshot:
                self._store_snapshot(state.since_snapshot)
            elif changes.journal:
                self._db.execute("INSERT INTO journal (body) VALUES (?)", (_pack(changes.journal),))
            self._store_members(changes)
        state.committed(with_snapshot=is_snapshot)
        self.next_event, self.outbox_bytes = next_event, self.outbox_bytes + added
        self.remove_files([name for name in changes.unused_files if not self.reusable.keep(name)])

    def _replace(self, table: str, rows: list[tuple[Any, ...]]) -> None:
        """Each row is its key columns and then its body."""
        if rows:
            query = f"REPLACE INTO {table} VALUES ({', '.join('?' * len(rows[0]))})"
            self._db.executemany(query, [(*row[:-1], _pack(row[-1])) for row in rows])

    @fault_point("end the transaction")
    def _store_members(self, changes: Changes) -> None:
        self._replace("launches", [(launch.number, stored.launch_row(launch)) for launch in changes.launches])
        self._replace("sources", [(number, stored.stream_row(it)) for number, it in changes.streams.items() if it])
        gone = [(number,) for number, stream in changes.streams.items() if stream is None]
        self._db.executemany("DELETE FROM sources WHERE number = ?", gone)

    def _store_snapshot(self, changed: SinceSnapshot) -> None:
        for point in changed.points:
            if not point.number:
                point.number, self._next_point = self._next_point, self._next_point + 1
        self._db.execute("DELETE FROM journal")
        self._db.executemany("DELETE FROM groups WHERE number = ?", [(number,) for number in changed.written_rows])
        self._replace("groups", [(it.number, stored.point_row(*place, it)) for it, place in changed.points.items()])
        tracks = changed.tracks.items()
        self._replace("tracks", [(launch.number, it.kind, it.key, stored.track_row(it)) for it, launch in tracks])

    def unwritten(self) -> tuple[list[dict[str, Any]], int]:
        """The outbox's oldest events, each with its `seq`, and the `seq` after them."""
        events: list[dict[str, Any]] = []
        until = self.next_event
        with contextlib.closing(self._db.execute("SELECT number, body FROM outbox ORDER BY number")) as rows:
            for first, body in itertools.islice(rows, _ROWS_PER_BATCH):
                until = first
                for event in _unpack(body):
                    event["seq"], until = until, until + row_lines.count(event)
                    events.append(event)
                if until - events[0]["seq"] >= 4 * _LINES_PER_ROW:
                    break
        return events, until

    @fault_point("confirm events")
    def confirm(self, events: list[dict[str, Any]], until: int, length: int, values_end: int = 0) -> None:
        """The events before `until` are in `events.jsonl`, which is now `length` bytes long."""
        query = "SELECT total(length(body)) FROM outbox WHERE number < ?"
        with self._db:
            (size,) = self._db.execute(query, (until,)).fetchone()
            self._db.execute("DELETE FROM outbox WHERE number < ?", (until,))
            self._replace("run", [("length", length), ("values_end", values_end)])
        names, staged_size = _staged(events)
        self.length, self.values_end = length, values_end
        self.outbox_bytes -= int(size) + staged_size
        self.remove_files(names)

    @fault_point("remove parcels")
    def remove_files(self, names: list[str]) -> None:
        removal.remove(self.files / name for name in names)

    @fault_point("close the inbox")
    def close(self, *, discard: bool) -> None:
        with contextlib.suppress(sqlite3.Error):
            self._db.close()
        if discard:
            inbox_folder.discard(self.inbox_dir)


def _batches(events: list[dict[str, Any]]) -> Iterator[tuple[list[dict[str, Any]], int]]:
    """The outbox's rows, each with its number of lines."""
    start = lines = 0
    for end, event in enumerate(events, 1):
        lines += row_lines.count(event)
        if lines >= _LINES_PER_ROW or end == len(events):
            yield events[start:end], lines
            start, lines = end, 0


def _staged(events: list[dict[str, Any]]) -> tuple[list[str], int]:
    """The rendered files that these events wait to have moved into the run folder, and their size."""
    files = [file for event in events if "staged" in event for file in event["staged"].values()]
    return [name for name, _ in files], sum(size for _, size in files)
