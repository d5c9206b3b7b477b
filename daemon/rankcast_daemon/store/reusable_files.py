"""Used parcel files, kept to be written over. That is several times quicker than filling a new file's pages."""

import contextlib
import os
from pathlib import Path

from rankcast_daemon.store import quick_unlink

_LARGEST = 32 << 20
_MOST_BYTES, _MOST_FILES = 128 << 20, 1024


class ReusableFiles:
    """Paths are text here, because pathlib takes longer than the system calls."""

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder)
        self._by_size: dict[int, list[str]] = {}
        """The size that was kept longest ago comes first."""
        self._bytes = self._count = 0

    def keep(self, name: str) -> bool:
        """Take over a file that is no longer needed. False leaves it to the caller to remove."""
        path, spare = f"{self.folder}/{name}", f"{self.folder}/spare-{os.urandom(8).hex()}"
        with contextlib.suppress(OSError):
            found = os.stat(path)
            if found.st_nlink == 1 and self._make_room(size := found.st_size):
                os.rename(path, spare)
                self._by_size[size] = spares = self._by_size.pop(size, [])
                spares.append(spare)
                self._bytes, self._count = self._bytes + size, self._count + 1
                return True
            if found.st_size >= quick_unlink.LARGE:
                quick_unlink.unlink(path)
                return True
        return False

    def _make_room(self, size: int) -> bool:
        """Sizes that no longer come give way to those that do."""
        while size <= _LARGEST and (self._bytes + size > _MOST_BYTES or self._count >= _MOST_FILES):
            if (oldest := next(iter(self._by_size))) == size:
                return False
            quick_unlink.unlink(self._pop(oldest))
        return size <= _LARGEST

    def take(self, size: int) -> str | None:
        """The latest spare of exactly this size, as a key's parcels nearly always are."""
        return self._pop(size) if size in self._by_size else None

    def _pop(self, size: int) -> str:
        spares = self._by_size[size]
        if len(spares) == 1:
            del self._by_size[size]
        self._bytes, self._count = self._bytes - size, self._count - 1
        return spares.pop()

    def clear(self) -> None:
        while self._by_size:
            quick_unlink.unlink(self._pop(next(iter(self._by_size))))
