"""Seeing another rank of this host die.

A launcher ends the other ranks within a tenth of a second, and afterwards nothing shows which went first. So each rank
waits on its neighbours' processes, and says at once which has gone.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rankcast_core.io import processes
from rankcast_core.io.backoff import Backoff
from rankcast_core.protocol.records import Identity
from rankcast_core.spool import ring_reader
from rankcast_core.spool.folders import Spool

_MOST = 8


class Neighbours:
    def __init__(self, spool: Spool, identity: Identity) -> None:
        self._spool, self._identity = spool, identity
        self._watched: processes.Handles[tuple[Path, Identity]] = processes.Handles()
        self._seen: set[Path] = set()
        self._backoff, self._look_at = Backoff(0.05, 10, growth=1.1), 0.0

    def wait(self, seconds: float) -> Iterator[dict[str, Any]]:
        """Sleep, unless a neighbour ends. Gives the stream and exit status of each that has, without a word."""
        is_short = len(self._watched) < min(self._identity.world_size - 1, _MOST)
        if is_short and time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + self._backoff.next()
            self._look()
        for (path, other), status in self._watched.ended(seconds):
            if (found := ring_reader.peek(path)) and not found[1][ring_reader.CLOSED]:
                yield {"stream": other.stream, "status": status}

    def _look(self) -> None:
        paths = set(self._spool.rings(self._identity.stream[:16]))
        found = [(path, seen[0]) for path in paths - self._seen if (seen := ring_reader.peek(path))]
        self._seen, own = paths, self._identity
        for path, other in sorted(found, key=lambda it: (it[1].rank - own.rank) % own.world_size):
            if other.stream == other.owner and other.pid != own.pid and len(self._watched) < _MOST:
                self._watched.add(other.pid, other.fingerprint, (path, other))

    def close(self) -> None:
        self._watched.close()
