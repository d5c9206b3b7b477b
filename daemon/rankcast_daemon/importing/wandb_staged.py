"""The files of a W&B table's artifact. They are outside the run's folder, where W&B stages them for the upload."""

import base64
import hashlib
import os
import stat
from pathlib import PurePath
from typing import Any, NamedTuple

_ADDRESS = "wandb-client-artifact://"
_MOST_ARTIFACTS, _FILE_BYTES = 256, 256 << 20


class Entry(NamedTuple):
    path: str
    size: int
    digest: str

    def content(self) -> bytes | None:
        """The path is untrusted. So it must be a plain file among W&B's artifacts, with the logged size and digest."""
        parts = PurePath(self.path).parts
        if "artifacts" not in parts or ".." in parts or not 0 < self.size <= _FILE_BYTES:
            return None
        try:
            if not stat.S_ISREG((found := os.lstat(self.path)).st_mode) or found.st_size != self.size:
                return None
            with open(os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                content = file.read(self.size)
        except (OSError, ValueError):
            return None
        digest = base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
        return content if digest == self.digest else None


class Staged:
    """A table's artifact is in the log shortly before its row, so only the newest ones are remembered."""

    def __init__(self) -> None:
        self._artifacts: dict[str, dict[str, Entry]] = {}

    def add(self, record: Any) -> None:
        entries = {it.path: Entry(it.local_path, it.size, it.digest) for it in record.manifest.contents}
        if len(entries) > 1:  # one is the table itself
            self._artifacts[record.client_id] = entries
        if len(self._artifacts) > _MOST_ARTIFACTS:
            del self._artifacts[next(iter(self._artifacts))]

    def of(self, table: dict[str, Any]) -> tuple[Entry | None, dict[str, Entry]]:
        """For a table in the history: its own file, and all of its artifact's by name."""
        artifact, _, name = str(table.get("artifact_path")).removeprefix(_ADDRESS).partition("/")
        entries = self._artifacts.get(artifact, {})
        return entries.get(name), entries
