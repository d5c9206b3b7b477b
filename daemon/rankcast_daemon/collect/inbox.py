"""The durable half of a run: its ledger and its unwritten events in SQLite, and its parcels in files beside that.

It holds only what is in flight, so opening it takes no longer after a long run than after a short one. Commits are not
synced to the disk: they survive any kill, but not a loss of power.
"""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import os
import shutil
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgpack

from rankcast_core.errors import NewerFormat
from rankcast_daemon.collect.changes import Changes, Drift
from rankcast_daemon.collect.groups import SCALAR, Group, Source, Track
from rankcast_daemon.collect.launches import Launch
from rankcast_daemon.collect.ledger import Ledger
from rankcast_daemon.collect.spares import Spares

VERSION = 1
DATABASE = "inbox.sqlite"

_SCHEMA = """
CREATE TABLE IF NOT EXISTS run (name TEXT PRIMARY KEY, body);
CREATE TABLE IF NOT EXISTS launches (number INTEGER PRIMARY KEY, body);
CREATE TABLE IF NOT EXISTS sources (number INTEGER PRIMARY KEY, body);
CREATE TABLE IF NOT EXISTS tracks (launch, kind, key, body, PRIMARY KEY (launch, kind, key));
CREATE TABLE IF NOT EXISTS groups (number INTEGER PRIMARY KEY, body);
CREATE TABLE IF NOT EXISTS journal (number INTEGER PRIMARY KEY, body);
CREATE TABLE IF NOT EXISTS outbox (number INTEGER PRIMARY KEY, body);
"""
_LAUNCH_FIELDS = ("timeout", "sinks", "is_announced", "unannounced_config", "config_ranks")
_SOURCE_FIELDS = [field.name for field in dataclasses.fields(Source)]
_SOURCE_FIELDS = _SOURCE_FIELDS[: _SOURCE_FIELDS.index("heard_at")]
_stored_of = operator.attrgetter(*_SOURCE_FIELDS)
_EVENTS_PER_ROW = 2000
_ROWS_PER_BATCH = 64


# SQLite would turn a NaN into NULL, so bodies are msgpack. Integers past 64 bits in a config travel as text.
_pack: Callable[[Any], bytes] = msgpack.Packer(default=lambda big: msgpack.ExtType(0, str(int(big)).encode())).pack


def _unpack(body: bytes) -> Any:
    return msgpack.unpackb(body, strict_map_key=False, ext_hook=lambda _, digits: int(digits))


def _check_version(db: sqlite3.Connection, home: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise NewerFormat(f"the inbox {home}", version, VERSION)


def check_version(home: Path) -> None:
    """Raises `NewerFormat`. Call with the home's lock held. Damage is left for whoever opens the inbox to deal with."""
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(home / DATABASE)) as db:
        _check_version(db, home)


class Inbox:
    """Raises `sqlite3.Error` or `OSError` when its disk is in trouble. A commit that fails may be tried again."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.files = home / "files"
        self.files.mkdir(exist_ok=True)
        self.spares = Spares(self.files)
        self._db = sqlite3.connect(home / DATABASE, isolation_level="DEFERRED")
        try:
            _check_version(self._db, home)
            self._db.executescript(
                "PRAGMA locking_mode=EXCLUSIVE; PRAGMA synchronous=OFF; PRAGMA journal_mode=WAL; "
                f"PRAGMA journal_size_limit={8 << 20}; PRAGMA user_version={VERSION};" + _SCHEMA
            )
            facts = {name: _unpack(body) for name, body in self._db.execute("SELECT name, body FROM run")}
        except BaseException:
            self._db.close()
            raise
        self.length: int | None = facts.get("length")
        """How long `events.jsonl` was when the outbox's first row was not yet in it."""
        self.next_event: int = facts.get("next_event", 1)
        self.outbox_bytes = 0
        self._facts = facts
        self._next_group = 1

    def load(self, ledger: Ledger, now: float) -> None:
        """Fill an empty ledger. Every timeout starts again at `now`."""
        ledger.config, ledger.next_source = self._facts.get("config", {}), self._facts.get("next_source", 1)
        for (body,) in self._db.execute("SELECT body FROM launches ORDER BY number"):
            summary, *rest = _unpack(body)
            launch = Launch.from_summary(summary)
            vars(launch).update(zip(_LAUNCH_FIELDS, rest, strict=True), opened=now)
            ledger.launches[launch.number] = launch
        for (body,) in self._db.execute("SELECT body FROM sources"):
            source = Source(*_unpack(body))
            source.heard_at = now
            ledger.attach(source)
        for number, kind, key, body in self._db.execute("SELECT launch, kind, key, body FROM tracks"):
            track = ledger.launches[number].tracks.setdefault(kind, {})[key] = Track(kind, key)
            positions, expected, last, track.peaks = _unpack(body)
            track.positions, track.expected = {n: tuple(place) for n, place in positions.items()}, set(expected)
            if last is not None:
                track.last = Group(tuple(last[0]), last[1], None, now, last[2])
                ledger.hold([] if kind == SCALAR else track.last.files(), counted=False)
        self._load_groups(ledger, now)
        for (body,) in self._db.execute("SELECT body FROM journal ORDER BY number"):
            ledger.replay(_unpack(body), now)
        self._remove_strays(ledger)

    def _load_groups(self, ledger: Ledger, now: float) -> None:
        rows = [(row, _unpack(body)) for row, body in self._db.execute("SELECT number, body FROM groups")]
        for row, (number, kind, key, turn, place, reduce, members, parts, repeaters, revision) in sorted(
            rows, key=lambda row: row[1][3]
        ):
            launch = ledger.launches[number]
            track = launch.tracks[kind][key]
            group = Group(tuple(place), reduce, members, now, parts, repeaters, revision, turn, row)
            launch.busy[track], self._next_group = None, max(self._next_group, row + 1)
            ledger.hold([] if kind == SCALAR else group.files(), counted=True)
            if revision is None:
                track.insert(group)
            else:
                track.sealed.append(group)
                ledger.to_render.append((launch, track, group))

    def _remove_strays(self, ledger: Ledger) -> None:
        """Delete what a kill left between a file's last use and its removal, and parcels that were half fetched."""
        used = set(ledger.file_uses)
        for (body,) in self._db.execute("SELECT body FROM outbox"):
            names, size = _staged(_unpack(body))
            used.update(names)
            self.outbox_bytes += len(body) + size
        self.remove_files([name for name in os.listdir(self.files) if name not in used])

    def commit(self, ledger: Ledger) -> None:
        changes = ledger.changes
        next_event, added, is_snapshot = self.next_event, 0, ledger.is_snapshot_due
        with self._db:
            for at in range(0, len(changes.events), _EVENTS_PER_ROW):
                events = changes.events[at : at + _EVENTS_PER_ROW]
                body = _pack(events)
                self._db.execute("INSERT INTO outbox VALUES (?, ?)", (next_event, body))
                next_event, added = next_event + len(events), added + len(body) + _staged(events)[1]
            facts: dict[str, Any] = {"next_event": next_event, "next_source": ledger.next_source}
            if any(launch.unannounced_config for launch in changes.launches) or _has_config(changes):
                facts["config"] = ledger.config
            self._store_facts(facts)
            if is_snapshot:
                self._store_snapshot(ledger.drift)
            elif changes.journal:
                self._db.execute("INSERT INTO journal (body) VALUES (?)", (_pack(changes.journal),))
            self._store_members(changes)
        if is_snapshot:
            ledger.drift = Drift()
        self.next_event, self.outbox_bytes, ledger.changes = next_event, self.outbox_bytes + added, Changes()
        self.remove_files([name for name in changes.unused_files if not self.spares.keep(name)])

    def _store_facts(self, facts: dict[str, Any]) -> None:
        self._db.executemany("REPLACE INTO run VALUES (?, ?)", [(name, _pack(value)) for name, value in facts.items()])

    def _store_members(self, changes: Changes) -> None:
        for launch in changes.launches:
            body = _pack([launch.summary(), *(getattr(launch, name) for name in _LAUNCH_FIELDS)])
            self._db.execute("REPLACE INTO launches VALUES (?, ?)", (launch.number, body))
        self._db.executemany(
            "REPLACE INTO sources VALUES (?, ?)",
            [(n, _pack(_stored_of(s))) for n, s in changes.sources.items() if s],
        )
        gone = [(number,) for number, source in changes.sources.items() if source is None]
        self._db.executemany("DELETE FROM sources WHERE number = ?", gone)

    def _store_snapshot(self, drift: Drift) -> None:
        rows = []
        for group, (launch, track) in drift.groups.items():
            if not group.number:
                group.number, self._next_group = self._next_group, self._next_group + 1
            details = [group.place, group.reduce, group.members, group.parts, group.repeaters, group.revision]
            rows.append((group.number, _pack([launch.number, track.kind, track.key, group.turn, *details])))
        self._db.execute("DELETE FROM journal")
        self._db.executemany("DELETE FROM groups WHERE number = ?", [(number,) for number in drift.written_rows])
        self._db.executemany("REPLACE INTO groups VALUES (?, ?)", rows)
        self._db.executemany(
            "REPLACE INTO tracks VALUES (?, ?, ?, ?)",
            [(launch.number, track.kind, track.key, _pack_track(track)) for track, launch in drift.tracks.items()],
        )

    def unwritten(self) -> tuple[list[dict[str, Any]], int]:
        """The outbox's oldest events, each with its `seq`, and the `seq` after them."""
        events: list[dict[str, Any]] = []
        query = "SELECT number, body FROM outbox ORDER BY number LIMIT ?"
        for first, body in self._db.execute(query, (_ROWS_PER_BATCH,)).fetchall():
            for seq, event in enumerate(_unpack(body), first):
                event["seq"] = seq
                events.append(event)
            if len(events) >= 4 * _EVENTS_PER_ROW:
                break
        return events, events[-1]["seq"] + 1 if events else self.next_event

    def confirm(self, events: list[dict[str, Any]], until: int, length: int) -> None:
        """The events before `until` are in `events.jsonl`, which is now `length` bytes long."""
        query = "SELECT total(length(body)) FROM outbox WHERE number < ?"
        with self._db:
            (size,) = self._db.execute(query, (until,)).fetchone()
            self._db.execute("DELETE FROM outbox WHERE number < ?", (until,))
            self._store_facts({"length": length})
        names, staged_size = _staged(events)
        self.length, self.outbox_bytes = length, self.outbox_bytes - int(size) - staged_size
        self.remove_files(names)

    def remove_files(self, names: list[str]) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                os.unlink(self.files / name)

    def close(self, *, discard: bool) -> None:
        with contextlib.suppress(sqlite3.Error):
            self._db.close()
        if discard:
            (self.home / DATABASE).unlink(missing_ok=True)
            shutil.rmtree(self.home, ignore_errors=True)


def _staged(events: list[dict[str, Any]]) -> tuple[list[str], int]:
    """The rendered files that these events wait to have moved into the run folder, and their size."""
    files = [file for event in events if "staged" in event for file in event["staged"].values()]
    return [name for name, _ in files], sum(size for _, size in files)


def _has_config(changes: Changes) -> bool:
    return any(event["kind"] == "config" for event in changes.events)


def _pack_track(track: Track) -> bytes:
    last = track.last and (track.last.place, track.last.reduce, track.last.parts)
    return _pack((track.positions, list(track.expected), last, track.peaks))
