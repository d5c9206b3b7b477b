"""Used parcel files, kept to be written over. That is several times quicker than filling a new file's pages."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

_SMALLEST, _LARGEST = 1 << 20, 32 << 20
_MOST_BYTES = 128 << 20


class Spares:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: list[tuple[int, Path]] = []

    def keep(self, name: str) -> bool:
        """Take over a file that is no longer needed, if it is worth it."""
        path = self.folder / name
        with contextlib.suppress(OSError):
            found = path.stat()
            room = _MOST_BYTES - sum(size for size, _ in self._files)
            if _SMALLEST <= found.st_size <= min(_LARGEST, room) and found.st_nlink == 1:
                self._files.append((found.st_size, path.rename(self.folder / f"spare-{os.urandom(8).hex()}")))
                return True
        return False

    def take(self, size: int) -> Path | None:
        """The latest spare of exactly this size, as a key's parcels nearly always are."""
        for index in reversed(range(len(self._files))):
            if self._files[index][0] == size:
                return self._files.pop(index)[1]
        return None

    def clear(self) -> None:
        while self._files:
            self._files.pop()[1].unlink(missing_ok=True)
