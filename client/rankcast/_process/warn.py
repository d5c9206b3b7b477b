"""Telling the user of a problem once, without ever raising into training."""

import contextlib
import re
import sys
import warnings
from types import FrameType

from rankcast_core.io.throttle import Throttle

_DIGITS = re.compile(r"[\d.]+")


def say(text: str, stream: str = "err") -> None:
    """One line for the user. A closed or broken terminal is not training's problem."""
    with contextlib.suppress(Exception):
        file = sys.stdout if stream == "out" else sys.stderr
        line = f"{text}\n" if stream == "out" else f"rankcast: {text}\n"
        try:
            file.write(line)
        except UnicodeEncodeError:
            file.write(line.encode(file.encoding, "backslashreplace").decode(file.encoding))
        file.flush()


def warn(message: str) -> None:
    """A `UserWarning` that points at the caller's own line."""
    level = 1
    caller: FrameType | None = sys._getframe()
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
        self._throttle = Throttle(topics=200)

    def __setstate__(self, state: dict[str, Throttle]) -> None:
        self._throttle = state.get("_throttle") or Once()._throttle  # an older pickle has none

    def warn(self, key: str, cause: str, message: str) -> None:
        if self._throttle.allows((key, _DIGITS.sub("", cause.split(";", 1)[-1]))):
            warn(f"{message} Further problems are only counted: see stats()." if self._throttle.is_full else message)
