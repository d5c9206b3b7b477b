"""The rings that dead processes left on this host, and the order in which they may be offered.

Launches are numbered as their streams arrive, and a point waits only briefly for a rank that has no stream yet. So one
rank's rings arrive oldest first, and different ranks' rings arrive side by side.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from rankcast_core.io.locks import Lock
from rankcast_core.protocol.records import Identity
from rankcast_core.spool import ring_reader as rings
from rankcast_core.timeouts import TIMEOUTS
from rankcast_core.transport.ring_upload import RingUpload


class DeadRing(NamedTuple):
    path: Path
    identity: Identity
    counters: memoryview


def find_dead(paths: Iterable[Path]) -> list[DeadRing]:
    """Those whose writer is dead, oldest first. Another process may be delivering them."""
    found = []
    for path in paths:
        try:
            is_free = Lock.is_free(path)  # asked first, as an adopter sets its mark before it takes the lock
        except OSError:
            continue
        seen = rings.peek(path)
        if seen and (is_free or seen[1][rings.ADOPTED]):
            found.append(DeadRing(path, *seen))
    return sorted(found, key=lambda ring: (ring.identity.started, ring.identity.cohort))


def left_behind(paths: Iterable[Path]) -> list[str]:
    """The runs that have records in dead rings which nobody is delivering."""
    waiting = (ring for ring in find_dead(paths) if ring.counters[rings.HEAD] > ring.counters[rings.ACKED])
    return list(dict.fromkeys(ring.identity.run for ring in waiting if Lock.is_free(ring.path)))


def advice(runs: Sequence[str]) -> str:
    named = ", ".join(runs[:3]) + (f" and {len(runs) - 3} more" if len(runs) > 3 else "")
    return f"{named} left records on this host that were never delivered; run `rankcast drain`"


def in_turn(dead: Iterable[DeadRing]) -> list[Path]:
    """Leaves out a ring while an earlier one of its rank has no launch, or an earlier cohort of workers is left."""
    unplaced: dict[tuple[str, int], str] = {}
    cohorts: dict[str, int] = {}
    ready = []
    for path, identity, counters in dead:
        rank = (identity.stream[:16], identity.rank)
        if identity.cohort and identity.cohort > cohorts.setdefault(identity.owner, identity.cohort):
            continue
        if unplaced.get(rank, identity.owner) == identity.owner:
            ready.append(path)
            if not counters[rings.LAUNCH]:
                unplaced[rank] = identity.owner
    return ready


class DeadRingUploader:
    """Holds dead rings while they are delivered. A rank, `rankcast drain` and the daemon itself all use it."""

    def __init__(self) -> None:
        self.uploads: dict[Path, RingUpload] = {}
        self.given_up: dict[Path, str] = {}
        """With the reason. These stay where they are."""
        self.pause = 0.0
        """Seconds to leave before the next round."""
        self.has_workers = False
        """Whether DataLoader workers are among the dead."""

    def adopt(self, candidates: Iterable[Path]) -> set[Path]:
        """Take over the dead rings whose turn it is. Returns all that are dead and not given up."""
        dead = find_dead(path for path in candidates if path not in self.given_up)
        self.has_workers = any(ring.identity.cohort for ring in dead)
        for path in in_turn(dead):
            try:
                if path not in self.uploads and (ring := rings.Ring.adopt(path)):
                    self.uploads[path] = RingUpload(ring)
            except (ValueError, OSError) as error:
                self.give_up(path, str(error))
        return {ring.path for ring in dead} - self.given_up.keys()

    def give_up(self, path: Path, reason: str) -> None:
        self.given_up[path] = reason
        if path in self.uploads:
            self.uploads.pop(path).ring.release()

    def remove_if_ended(self, path: Path) -> bool:
        if ended := self.uploads[path].receipt.ended:
            self.uploads.pop(path).ring.remove()
        return ended

    def advance(self, candidates: Iterable[Path], exchange: Callable[[RingUpload], bool]) -> bool:
        """Make one offer for each ring, so that none holds up the caller. Returns whether no dead ring is left.

        `exchange` makes an upload's offer and returns whether it was answered. It raises `ValueError` to give up.
        """
        left, pauses = self.adopt(candidates), [TIMEOUTS.push_back]
        for path, upload in list(self.uploads.items()):
            try:
                if path not in left:
                    raise ValueError(f"the ring {path} was deleted")
                if not exchange(upload):
                    break
                pauses.append(upload.receipt.pause)
                if self.remove_if_ended(path):
                    left.remove(path)
            except (ValueError, OSError) as error:
                self.give_up(path, str(error))
        self.pause = min(pauses)
        return not left - self.given_up.keys()

    def release(self) -> None:
        while self.uploads:
            self.uploads.popitem()[1].ring.release()
