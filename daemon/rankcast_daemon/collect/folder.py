"""Writing the run folder. Every call here may block or fail, so the collector makes them on a thread of the run's own.

`events.jsonl` only grows, so readers and exporters follow it freely. An event leaves the outbox only after its line is
there. After a kill in between, the lines that made it are recognised by `seq` and not written again.
"""

from __future__ import annotations

import contextlib
import errno
import filecmp
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from rankcast_core import events as lines
from rankcast_core import runfolder
from rankcast_daemon.gallery.health import write_health

MAIN = ""
"""The role of an event's own file among its staged files."""

_BAD_NAME = frozenset({errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL, errno.EILSEQ})


@dataclass
class Written:
    length: int
    failures: list[tuple[dict[str, Any], str]] = field(default_factory=list)
    had_vanished: bool = False


class Folder:
    def __init__(self, run_dir: Path, staging: Path) -> None:
        self._run_dir, self._staging = run_dir, staging
        self._is_unsure = True

    def length(self) -> int:
        """Of the whole lines in `events.jsonl`."""
        try:
            with open(self._run_dir / runfolder.EVENTS, "rb") as file:
                return _whole_length(file)
        except FileNotFoundError:
            return 0

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        self._make()
        runfolder.write_manifest(self._run_dir, manifest)
        with contextlib.suppress(OSError, ValueError):  # the gallery's exporter meets the same trouble, and reports it
            write_health(self._run_dir, manifest)

    def _make(self) -> None:
        if os.path.realpath(self._run_dir) != str(self._run_dir):
            raise OSError(errno.ELOOP, "the run folder has been replaced by a link", str(self._run_dir))
        self._run_dir.mkdir(parents=True, exist_ok=True)

    def append(self, events: list[dict[str, Any]], known_length: int, preamble: list[dict[str, Any]]) -> Written:
        """Place the events' files, then their lines. `preamble` begins the file again if it has been deleted."""
        self._make()
        was_unsure, self._is_unsure = self._is_unsure, True
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        with open(os.open(self._run_dir / runfolder.EVENTS, flags, 0o666), "a+b") as file:
            written = Written(file.seek(0, os.SEEK_END))
            if written.length < known_length:
                written.had_vanished, known_length = True, 0
            if was_unsure or written.length != known_length:
                events = _recover(file, known_length, events)
            if written.had_vanished and not file.seek(0, os.SEEK_END):
                again = {event["launch"] for event in events if event["kind"] == "launch"}
                events = [event for event in preamble if event["launch"] not in again] + events
            text = []
            for event in events:
                try:
                    text.append(lines.encode(self._with_files(event, was_unsure) if "staged" in event else event))
                except (ValueError, TypeError) as error:
                    written.failures.append((event, str(error)))
            file.write(b"".join(text))
            file.flush()
            written.length = file.seek(0, os.SEEK_END)
        self._is_unsure = False
        return written

    def _with_files(self, event: dict[str, Any], may_be_placed: bool) -> dict[str, Any]:
        event = dict(event)
        staged = {role: self._staging / name for role, (name, _) in event.pop("staged").items()}
        if not all(path.exists() for path in staged.values()):
            raise ValueError("its rendered file was deleted from the inbox")
        main = staged.pop(MAIN)
        name = runfolder.key_folder(event["key"]) / f"step-{event['step']:09d}{main.suffix}"
        if (chosen := event.pop("path", None)) is not None:
            name = runfolder.media_path(chosen)
            if name.suffix.lower() != main.suffix:
                name = name.with_name(name.name + main.suffix)
        placed = self._place(main, name, may_be_placed)
        event["path"] = str(placed)
        if staged:
            extras = {role: placed.with_suffix(path.suffix) for role, path in staged.items()}
            event["files"] = {role: str(self._place(staged[role], to, may_be_placed)) for role, to in extras.items()}
        return event

    def _place(self, source: Path, wanted: PurePosixPath, may_be_placed: bool) -> PurePosixPath:
        """Put a whole file at the first free name. Raises `ValueError` if no retry could help."""
        try:
            folder = runfolder.inside(self._run_dir, self._run_dir / wanted.parent)
            folder.mkdir(parents=True, exist_ok=True)
            for name in _names(wanted):
                target = folder / name.name
                if not os.path.lexists(target):
                    _link_or_copy(source, target)
                    break
                if may_be_placed and not target.is_symlink() and filecmp.cmp(source, target, shallow=False):
                    break
        except OSError as error:
            if error.errno in _BAD_NAME:
                raise ValueError(f"{str(wanted)!r} cannot be made ({error.strerror}); choose another path") from None
            raise
        return name


def _names(wanted: PurePosixPath) -> Iterator[PurePosixPath]:
    yield wanted
    for repeat in itertools.count(1):
        yield wanted.with_name(f"{wanted.stem}-{repeat}{wanted.suffix}")


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        draft = target.with_name(".rankcast.tmp")
        draft.unlink(missing_ok=True)
        shutil.copyfile(source, draft)
        draft.replace(target)


def _whole_length(file: BinaryIO) -> int:
    whole = file.seek(0, os.SEEK_END)
    while whole > 0:
        begin = file.seek(max(whole - 65536, 0))
        newline = file.read(whole - begin).rfind(b"\n")
        whole = begin + newline + 1
        if newline >= 0:
            break
    return whole


def _recover(file: BinaryIO, start: int, events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Cut off a torn last line. Returns those of `events` that are not among the lines from `start` on."""
    whole = _whole_length(file)
    if whole < file.seek(0, os.SEEK_END):
        file.truncate(whole)
    file.seek(min(start, whole))
    # Imported events have no number, so no line matches them.
    missing = {(event["launch"], event.get("seq", -1 - index)): event for index, event in enumerate(events)}
    while missing and (line := file.readline()):
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            fields = json.loads(line)
            missing.pop((fields["launch"], fields["seq"]), None)
    return list(missing.values())
