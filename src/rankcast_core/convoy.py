"""The rings that dead processes left on this host, and the order in which they may be offered.

Launches are numbered as their streams arrive, and a point waits only briefly for a rank that has no stream yet. So one
rank's rings arrive oldest first, and different ranks' rings arrive side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from rankcast_core import ring as rings
from rankcast_core import wire
from rankcast_core.courier import Courier
from rankcast_core.locks import Lock
from rankcast_core.records import Identity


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
    return sorted(found, key=lambda ring: ring.identity.started)


def in_turn(dead: Iterable[DeadRing]) -> list[Path]:
    """Leaves out a ring while an earlier one of its rank has not been given a launch."""
    unplaced: dict[tuple[str, int], str] = {}
    ready = []
    for path, identity, counters in dead:
        rank = (identity.stream[:16], identity.rank)
        if unplaced.get(rank, identity.owner) == identity.owner:
            ready.append(path)
            if not counters[rings.LAUNCH]:
                unplaced[rank] = identity.owner
    return ready


class Convoy:
    """Delivers the dead among `candidates()`, one offer each in a round, so that none can hold up the caller."""

    def __init__(self, candidates: Callable[[], Iterable[Path]]) -> None:
        self.couriers: dict[Path, Courier] = {}
        self.given_up: dict[Path, str] = {}
        """With the reason. These stay where they are."""
        self.pause = 0.0
        """Seconds to leave before the next round."""
        self._candidates = candidates

    def advance(self, exchange: Callable[[Courier], bool]) -> bool:
        """Make a round, and return whether no dead ring is left.

        `exchange` makes a courier's offer and returns whether it was answered. It raises `ValueError` to give up.
        """
        dead = find_dead(path for path in self._candidates() if path not in self.given_up)
        left, pauses = {ring.path for ring in dead}, [wire.HEARTBEAT_SECONDS / 20]
        for path in self.couriers.keys() - left:
            self.couriers.pop(path).ring.release()  # someone deleted it
        for path in in_turn(dead):
            try:
                if path not in self.couriers and (ring := rings.Ring.adopt(path)):
                    self.couriers[path] = Courier(ring)
                if (courier := self.couriers.get(path)) is None:
                    continue
                if not exchange(courier):
                    break
            except (ValueError, OSError) as error:
                self.given_up[path] = str(error)
                left.remove(path)
                if path in self.couriers:
                    self.couriers.pop(path).ring.release()
                continue
            pauses.append(courier.receipt.pause)
            if courier.receipt.ended:
                self.couriers.pop(path).ring.remove()
                left.remove(path)
        self.pause = min(pauses)
        return not left

    def release(self) -> None:
        while self.couriers:
            self.couriers.popitem()[1].ring.release()
