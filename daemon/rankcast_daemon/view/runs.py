"""The runs under the root: where each one is, whether it has changed, and what it holds."""

import contextlib
import os
import stat
import threading
import time
import zlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from starlette.exceptions import HTTPException

from rankcast_core.runfolder import layout
from rankcast_core.runfolder.finding import find_runs
from rankcast_core.runfolder.history import Contents
from rankcast_daemon.view.cache import Cache, weigh

T = TypeVar("T")

OPENED_BYTES, DERIVED_BYTES = 90 << 20, 170 << 20
"""Apart, so that a pass over many runs does not push out the small things that were made from them."""
_READ = (layout.MANIFEST, layout.EVENTS, layout.INDEX, layout.RANK_VALUES)
QUICK_BYTES = 1 << 20
"""A run with fewer bytes of events opens so quickly that it is followed without delay."""


@dataclass
class _State:
    token: str = ""
    birth: str = ""
    size: int = 0
    rebirths: int = 0
    held_until: float = 0


class Runs:
    """A run's id is its path below the root. An id is only ever looked up, never joined to a path."""

    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.realpath(root))
        self.opened, self.derived = Cache(OPENED_BYTES), Cache(DERIVED_BYTES)
        self._folders: dict[str, Path] = {}
        self.passed_over: dict[str, str] = {}
        """The folders that the last search could not enter, and why."""
        self._states: dict[str, _State] = {}
        self._searching = threading.Lock()
        self._next_search = 0.0
        self._opening = threading.Semaphore(2)  # Opening takes memory that the cache does not count.

    def ids(self) -> list[str]:
        """A tree that is slow to search is searched less often."""
        with self._searching:
            if (start := time.monotonic()) >= self._next_search:
                self._search()
                took = time.monotonic() - start
                self._next_search = start + 10 * took if took > 0.2 else 0
            return list(self._folders)

    def _search(self) -> None:
        errors: list[OSError] = []
        self._folders = {self._id(folder): folder for folder in find_runs(self.root, errors.append)}
        passed_over = {self._id(Path(error.filename)): str(error.strerror) for error in errors}
        with contextlib.suppress(OSError), os.scandir(self.root) as entries:
            links = [Path(entry) for entry in entries if entry.is_symlink() and entry.is_dir()]
            # One that leads to a place under the root, such as `latest`, hides nothing.
            leaving = [link for link in links if not link.resolve().is_relative_to(self.root)]
            passed_over |= dict.fromkeys(map(self._id, leaving), "it is a link that leads out of the served folder")
        self.passed_over = passed_over

    def _id(self, folder: Path) -> str:
        return _readable(folder.relative_to(self.root))

    @staticmethod
    def name_of(folder: Path) -> str:
        return _readable(folder.name)

    def folder(self, run: str) -> Path:
        if run not in self._folders:
            self.ids()
        if (found := self._folders.get(run)) is None:
            raise HTTPException(404, f"there is no run {run!r} under {self.root.name}")
        # This is done for every run each second, and pathlib would take most of the time.
        is_plain = os.path.realpath(found) == str(found) and layout.PRIVATE not in str(found).lower()
        folder = found if is_plain else self._real(found)
        for name in _READ:
            try:
                mode = os.lstat(f"{folder}/{name}").st_mode
                mode = self._real(folder / name).stat().st_mode if stat.S_ISLNK(mode) else mode
            except FileNotFoundError:
                continue
            if not stat.S_ISREG(mode):
                raise HTTPException(404, f"{name} is not a plain file")
        return folder

    def file(self, run: str, path: Path | str) -> Path:
        """A plain file of this run, with links followed."""
        folder = self.folder(run)
        named = folder / path
        if ".." in named.parts or not named.is_relative_to(folder) or not (real := self._real(named)).is_file():
            raise HTTPException(404, f"{named.name} is missing")
        return real

    def _real(self, path: Path) -> Path:
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.root):
            raise HTTPException(404, f"{path.name} is a link that leads out of the served folder")
        if layout.PRIVATE in map(str.lower, (*path.parts, *real.parts)):
            raise HTTPException(404, f"nothing is served from {layout.PRIVATE}")
        return real

    def token(self, run: str) -> str:
        """It changes when the events do. For a large live run it lags, so that one opening answers many requests."""
        with contextlib.suppress(KeyError, OSError):  # A zoom asks for every run's, and few have changed.
            if (token := self._states[run].token) == _token(os.stat(f"{self._folders[run]}/{layout.EVENTS}")):
                return token
        return self.look(run)[1]

    def look(self, run: str) -> tuple[Path, str, str]:
        """Its folder, its token, and its birth, which changes when the folder has been deleted and written anew."""
        folder, state = self.folder(run), self._states.setdefault(run, _State())
        try:
            status = os.stat(events := f"{folder}/{layout.EVENTS}")
            token = _token(status)
            is_held = status.st_size >= state.size and time.monotonic() < state.held_until
            if token != state.token and not is_held:
                with open(events, "rb") as file:
                    first = zlib.crc32(file.readline(4096))
                state.rebirths += status.st_size < state.size
                state.birth, state.size = f"{status.st_ino:x}-{first:x}-{state.rebirths}", status.st_size
                state.token = token
        except FileNotFoundError:
            state.rebirths += state.size > 0
            state.token, state.birth, state.size = "none", "none", 0
        return folder, state.token, state.birth

    def contents(self, run: str, keep: bool = True) -> Contents:
        """Its files are checked each time, since it goes on reading them. Without `keep`, it pushes out no other."""
        return self.opened.get(run, self.look(run)[1], lambda: self._open(run), weigh, keep)

    def _open(self, run: str) -> Contents:
        with self._opening:
            start, state = time.monotonic(), self._states[run]
            contents = Contents(self.folder(run))
            if state.size > QUICK_BYTES:
                state.held_until = (now := time.monotonic()) + max(1, 5 * (now - start))
            return contents

    def cached(self, run: str, name: Hashable, build: Callable[[], T], size: Callable[[T], int] = weigh) -> T:
        """Something made from a run, which is kept until the run changes or the room is needed."""
        return self.derived.get((run, name), self.token(run), build, size)


def _token(events: os.stat_result) -> str:
    return f"{events.st_ino:x}-{events.st_size:x}-{events.st_ctime_ns:x}"


def _readable(path: Path | str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
