"""What the server keeps in memory, up to a number of bytes. The least recently used goes first."""

import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

T = TypeVar("T")


class _Entry(NamedTuple):
    token: str
    value: Any
    size: int


class Cache:
    def __init__(self, most_bytes: int) -> None:
        self.bytes = 0
        self._most_bytes = most_bytes
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._large: Hashable = None
        """The name of the one entry that is past the limit by itself."""
        self._lock = threading.Lock()
        self._builders: weakref.WeakValueDictionary[Hashable, threading.Semaphore] = weakref.WeakValueDictionary()

    def get(self, name: Hashable, token: str, build: Callable[[], T], size: Callable[[T], int], keep: bool = True) -> T:
        """What was built under this name and token. Threads that want the same thing wait for one to build it.

        Without `keep`, what has to be built is stored only if nothing need go to make room.
        """
        with self._lock:
            if entry := self._found(name, token):
                return cast(T, entry.value)
            builder = self._builders.setdefault(name, threading.Semaphore())
        with builder:
            with self._lock:
                if entry := self._found(name, token):
                    return cast(T, entry.value)
                self._drop(name)
            value = build()
            entry = _Entry(token, value, size(value))
            with self._lock:
                if keep or self.bytes + entry.size <= self._most_bytes // 2:
                    self._store(name, entry)
            return value

    def _found(self, name: Hashable, token: str) -> _Entry | None:
        if (entry := self._entries.get(name)) is None or entry.token != token:
            return None
        self._entries.move_to_end(name)
        return entry

    def _store(self, name: Hashable, entry: _Entry) -> None:
        """One entry that is past the limit by itself stays beside the others, or it would be built for each request."""
        self._entries[name] = entry
        self.bytes += entry.size
        if entry.size > self._most_bytes:
            self._drop(self._large)
            self._large = name
        most = self._most_bytes if self._large is None else self._most_bytes // 4 + self._entries[self._large].size
        while self.bytes > most and (oldest := next(it for it in self._entries if it != self._large)) != name:
            self._drop(oldest)

    def _drop(self, name: Hashable) -> None:
        if name in self._entries:
            self.bytes -= self._entries.pop(name).size
        if name == self._large:
            self._large = None


def weigh(value: object, effort: int = 2000, seen: set[int] | None = None) -> int:
    """About how many bytes `value` keeps alive. A long collection is judged by a sample."""
    seen = set() if seen is None else seen
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
        return weigh(value.base, effort, seen)
    if isinstance(value, str | bytes | int | float | np.ndarray) or callable(value):
        return sys.getsizeof(value)
    if isinstance(value, PurePath):
        return 600
    if isinstance(value, dict | list | tuple | set):
        parts = list(value.values() if isinstance(value, dict) else value)
        sample = parts[:: max(len(parts) // max(effort // 16, 8), 1)]
        effort //= max(len(sample), 1)
    else:
        slots = (getattr(value, name, None) for name in getattr(value, "__slots__", ()))
        parts = sample = [*getattr(value, "__dict__", {}).values(), *slots]
    return sys.getsizeof(value) + sum(weigh(it, effort, seen) for it in sample) * len(parts) // max(len(sample), 1)
