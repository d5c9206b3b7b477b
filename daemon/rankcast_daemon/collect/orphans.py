"""Delivering the rings of dead ranks on the daemon's own host, through the same offers that a live rank makes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from rankcast_core import ring as rings
from rankcast_core import wire
from rankcast_core.courier import Courier
from rankcast_core.errors import FormatError

Submit = Callable[[wire.Offer, Sequence[bytes], Callable[[wire.Message], None]], None]

log = logging.getLogger("rankcast")


class Orphans:
    def __init__(self, submit: Submit) -> None:
        self.hopeless: set[str] = set()
        """Streams that are damaged or were refused. They are left for `rankcast drain`, which says why."""
        self._submit = submit
        self._couriers: dict[str, Courier] = {}
        self._next_offer: dict[str, float] = {}

    def __bool__(self) -> bool:
        return bool(self._couriers)

    @property
    def due_at(self) -> float:
        return min(self._next_offer.values(), default=float("inf"))

    def adopt(self, path: Path, now: float) -> None:
        """Start delivering this ring if its writer is dead."""
        if path.stem in self._couriers or path.stem in self.hopeless:
            return
        try:
            ring = rings.Ring.adopt(path)
        except (FormatError, OSError) as error:
            self.hopeless.add(path.stem)
            log.warning("a ring cannot be delivered", extra={"error": str(error)})
            return
        if ring is not None:
            self._couriers[path.stem], self._next_offer[path.stem] = Courier(ring), now

    def advance(self, now: float) -> None:
        for stream in [stream for stream, at in self._next_offer.items() if at <= now]:
            del self._next_offer[stream]
            try:
                offer, frames = self._couriers[stream].offer()
            except OSError as error:
                self._answer(stream, wire.Refusal(str(error)), now)
            else:
                self._submit(offer, frames, lambda reply, stream=stream: self._answer(stream, reply, now))  # type: ignore[misc]

    def _answer(self, stream: str, reply: wire.Message, now: float) -> None:
        courier = self._couriers.get(stream)
        self._next_offer.pop(stream, None)
        if courier is None:
            return
        if not isinstance(reply, wire.Receipt):
            self.hopeless.add(stream)
            self._couriers.pop(stream).ring.release()
        elif reply.ended:
            self._couriers.pop(stream).ring.remove()
        else:
            courier.take(reply)
            self._next_offer[stream] = now + reply.pause
