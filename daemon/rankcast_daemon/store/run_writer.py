"""Writing the run folder. Every call here may block or fail, so the collector makes them on a thread of the run's own.

`events.jsonl` only grows, so readers and exporters follow it freely. An event leaves the outbox only after its line is
there. After a kill in between, the lines that made it are recognised by `seq` and not written again.
"""

import contextlib
import errno
import filecmp
import itertools
import json
import os
import shutil
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from rankcast_core.faults import fault_point
from rankcast_core.io.atomic_write import replacing
from rankcast_core.runfolder import events as lines
from rankcast_core.runfolder import layout
from rankcast_core.schema import paths
from rankcast_daemon.aggregate.scalar_events import ROW
from rankcast_daemon.store import row_lines

_LINE_START = b'{"kind":"'
_BAD_NAME = frozenset({errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL, errno.EILSEQ})


@dataclass
class Written:
    length: int
    values_end: int = 0
    failures: list[tuple[dict[str, Any], str]] = field(default_factory=list)
    had_vanished: bool = False


class RunWriter:
    def __init__(self, run_dir: Path, staging: Path) -> None:
        self._run_dir, self._staging = run_dir, staging
        self._is_unsure = True  # whether an append may have been cut short, leaving some of its files and lines
        self._spellings: dict[PurePosixPath, dict[str, set[str]]] = {}
        """For each folder that has been listed, its names by their `_case_blind` form."""

    def length(self) -> int:
        """The bytes of the whole lines in `events.jsonl`."""
        try:
            with open(self._run_dir / layout.EVENTS, "rb") as file:
                return _whole_length(file)
        except FileNotFoundError:
            return 0

    @fault_point("write run.json")
    def write_manifest(self, manifest: dict[str, Any]) -> None:
        self._make()
        layout.write_manifest(self._run_dir, manifest)

    def _make(self) -> None:
        layout.refuse_link(self._run_dir)
        self._run_dir.mkdir(parents=True, exist_ok=True)

    @fault_point("append events")
    def append(
        self, events: list[dict[str, Any]], known_length: int, preamble: list[dict[str, Any]], values_end: int = 0
    ) -> Written:
        """Place the events' files and ranks' values, then their lines. `preamble` begins a deleted file again."""
        self._make()
        values_at, values_end = self._store_rank_values(events, values_end)
        was_unsure, self._is_unsure = self._is_unsure, True
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        with open(os.open(self._run_dir / layout.EVENTS, flags, 0o666), "a+b") as file:
            written = Written(file.seek(0, os.SEEK_END), values_end)
            if written.length < known_length:
                written.had_vanished, known_length = True, 0
            there = _recover(file, known_length, events) if was_unsure or written.length != known_length else set()
            if written.had_vanished and not file.seek(0, os.SEEK_END):
                again = {event["launch"] for event in events if event["kind"] == "launch"}
                events = [event for event in preamble if event["launch"] not in again] + events
            text = []
            for event in events:
                try:
                    if event["kind"] == ROW:
                        text.append(_without(there, event, row_lines.encode(event, values_at)))
                        values_at += len(event.get("rank_values", b"")) // 4
                    elif (event["launch"], event.get("seq")) not in there:
                        text.append(lines.encode(self._with_files(event, was_unsure) if "staged" in event else event))
                except (ValueError, TypeError) as error:
                    written.failures.append((event, str(error)))
            file.write(b"".join(text))
            file.flush()
            written.length = file.seek(0, os.SEEK_END)
        self._is_unsure = False
        return written

    def _store_rank_values(self, events: list[dict[str, Any]], known_end: int) -> tuple[int, int]:
        """Returns at which float they begin, and at which byte they end.

        What an append that was cut short left after `known_end` is the start of these same bytes, and is written over.
        Anything else there is another daemon's.
        """
        if not (content := b"".join(event.get("rank_values", b"") for event in events)):
            return 0, known_end
        with open(
            os.open(self._run_dir / layout.RANK_VALUES, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b"
        ) as file:
            size = file.seek(0, os.SEEK_END)
            is_ours = known_end <= size and content.startswith(os.pread(file.fileno(), len(content), known_end))
            start = file.seek(known_end if is_ours else size + -size % 4)
            file.write(content)
        return start // 4, start + len(content)

    def _with_files(self, event: dict[str, Any], may_be_placed: bool) -> dict[str, Any]:
        event = dict(event)
        staged = {role: self._staging / name for role, (name, _) in event.pop("staged").items()}
        if not all(path.exists() for path in staged.values()):
            raise ValueError("its rendered file was deleted from the inbox")
        main = staged.pop("")  # the event's own file has no role
        name = PurePosixPath(f"step-{event['step']:09d}{main.suffix}")
        if (chosen := event.pop("path", None)) is None:
            name = self._folder_of(event["key"]) / name
        else:
            name = paths.media_path(chosen)
            if name.suffix.lower() != main.suffix:
                name = name.with_name(name.name + main.suffix)
        placed = self._place(main, name, may_be_placed)
        event["path"] = str(placed)
        if staged:
            extras = {role: _beside(placed, role, path.suffix) for role, path in staged.items()}
            event["files"] = {role: str(self._place(staged[role], to, may_be_placed)) for role, to in extras.items()}
        return event

    def _folder_of(self, key: str) -> PurePosixPath:
        """A key's folder. A name that differs from its neighbour's only in case gets a hash, so that a copy works."""
        folder = PurePosixPath(layout.MEDIA)
        for part in layout.key_folder(key).parts[1:]:
            if folder not in self._spellings:
                self._spellings[folder] = {}
                for name in os.listdir(self._run_dir / folder) if (self._run_dir / folder).is_dir() else ():
                    self._spellings[folder].setdefault(_case_blind(name), set()).add(name)
            taken = self._spellings[folder].setdefault(_case_blind(part), {part})
            folder /= part if part in taken else layout.hashed_name(part, part)
        return folder

    @fault_point("place a file")
    def _place(self, source: Path, wanted: PurePosixPath, may_be_placed: bool) -> PurePosixPath:
        """Put a whole file at the first free name. Raises `ValueError` if no retry could help."""
        try:
            folder = layout.inside(self._run_dir, self._run_dir / wanted.parent)
            folder.mkdir(parents=True, exist_ok=True)
            for repeat in itertools.count():
                name = wanted.with_name(f"{wanted.stem}-{repeat}{wanted.suffix}") if repeat else wanted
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


def _beside(main: PurePosixPath, role: str, suffix: str) -> PurePosixPath:
    """The name of an event's further file. It has the role in it where the suffix would not tell the files apart."""
    is_numbered = role[-1].isdigit()
    return main.with_suffix(f".{role}{suffix}" if is_numbered or suffix == main.suffix else suffix)


def _case_blind(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        with open(source, "rb") as file, replacing(target, draft=".rankcast.tmp") as copy:
            shutil.copyfileobj(file, copy, 1 << 20)


def _whole_length(file: BinaryIO) -> int:
    whole = file.seek(0, os.SEEK_END)
    while whole > 0:
        begin = file.seek(max(whole - 65536, 0))
        newline = file.read(whole - begin).rfind(b"\n")
        whole = begin + newline + 1
        if newline >= 0:
            break
    return whole


def _without(there: set[tuple[int, int]], row: dict[str, Any], text: bytes) -> bytes:
    if not there:
        return text
    numbered = enumerate(text.splitlines(keepends=True), row["seq"])
    return b"".join(line for seq, line in numbered if (row["launch"], seq) not in there)


def _recover(file: BinaryIO, start: int, events: list[dict[str, Any]]) -> set[tuple[int, int]]:
    """Cut off a torn last line. Returns the launch and `seq` of the events' lines that are already past `start`."""
    whole = _whole_length(file)
    file.seek(whole)
    if tail := file.read(len(_LINE_START)):
        if _LINE_START.startswith(tail.rstrip(b"\0")):
            file.truncate(whole)
        else:
            file.write(b"\n")  # another program's line is kept, and ours begin below it
    file.seek(min(start, whole))
    numbered = [event for event in events if "seq" in event]  # imported ones are not
    wanted = {(it["launch"], it["seq"] + index) for it in numbered for index in range(row_lines.count(it))}
    there: set[tuple[int, int]] = set()
    while len(there) < len(wanted) and (line := file.readline()):
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            fields = json.loads(line)
            there |= {(fields["launch"], fields["seq"])} & wanted
    return there
