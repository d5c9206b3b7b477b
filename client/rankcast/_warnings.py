"""Telling the user of a problem once, without ever raising into training."""

from __future__ import annotations

import re
import sys
import warnings
from types import FrameType

from rankcast_core.sender import say

_MOST = 200
_DIGITS = re.compile(r"[\d.]+")


def warn(message: str) -> None:
    """A `UserWarning` that points at the caller's own line."""
    level, frame = 1, sys._getframe()
    caller: FrameType | None = frame
    while caller is not None and str(caller.f_globals.get("__name__")).startswith("rankcast."):
        level, caller = level + 1, caller.f_back
    try:
        warnings.warn(f"rankcast: {message}", stacklevel=level)
    except Warning:  # the job runs with -W error
        say(message)
    except Exception:  # stderr is gone
        pass


class Once:
    """Warns once per key and cause. Causes that differ only in their numbers are the same."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()

    def warn(self, key: str, cause: str, message: str) -> None:
        topic = (key, _DIGITS.sub("", cause.split(";", 1)[-1]))
        if topic not in self._seen and len(self._seen) < _MOST:
            self._seen.add(topic)
            warn(message if len(self._seen) < _MOST else f"{message} Further problems are only counted: see stats().")
