"""`wandb.Artifact`, as a list of what the script named. rankcast copies and uploads none of it."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from rankcast.wandb import _current, _unsupported


class Artifact:
    def __init__(
        self, name: str, type: str | None = None, description: str | None = None, metadata: Any = None, **_: Any
    ) -> None:
        self.name, self.type, self.description, self.metadata = name, type, description, metadata or {}
        self.aliases: list[str] = []
        self._named: list[str] = []

    def add_file(self, local_path: Any, *_: Any, **__: Any) -> None:
        self._named.append(os.path.abspath(local_path))

    add_dir = add_file

    def add_reference(self, uri: Any, *_: Any, **__: Any) -> None:
        self._named.append(str(uri))

    def add(self, obj: Any, name: str, **_: Any) -> None:
        self._named.append(name)

    def __setitem__(self, name: str, obj: Any) -> None:
        self.add(obj, name)

    @contextlib.contextmanager
    def new_file(self, name: str, mode: str = "w", encoding: str | None = None) -> Iterator[IO[Any]]:
        self._named.append(name)
        with tempfile.TemporaryDirectory() as folder, open(f"{folder}/new", mode, encoding=encoding) as file:
            yield file

    def save(self, *_: Any, **__: Any) -> None:
        _current.require("Artifact.save").log_artifact(self)

    def wait(self, timeout: float | None = None) -> "Artifact":
        return self

    def describe(self) -> str:
        aliases = f" as {', '.join(self.aliases)}" if self.aliases else ""
        return f"{self.name} ({self.type or 'unspecified'}){aliases}: {', '.join(self._named)}"

    def __getattr__(self, name: str) -> Any:
        return _unsupported.attribute("Artifact", name)
