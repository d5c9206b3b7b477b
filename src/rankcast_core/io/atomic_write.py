"""Writing a whole file, so that a reader, or a kill, finds either the old one or the new one."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path, *, draft: str = "", mode: int = 0o666) -> Iterator[BinaryIO]:
    """A new file that becomes `path` if the block succeeds.

    Until then it lies beside `path` under the name `draft`, which the next write takes over after a kill. So writers
    that may run at once each need their own. A draft's name must show that it is rankcast's.
    """
    unfinished = path.with_name(draft or f".{path.name}.rankcast-draft")
    try:
        unfinished.unlink(missing_ok=True)
        with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
        unfinished.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            unfinished.unlink()
        raise


def replace_file(path: Path, content: bytes | bytearray, *, draft: str = "", mode: int = 0o666) -> None:
    with replacing(path, draft=draft, mode=mode) as file:
        file.write(content)
