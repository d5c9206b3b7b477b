"""Delivering the rings of dead ranks on the daemon's own host, through the same offers that a live rank makes."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from rankcast_core.protocol import wire
from rankcast_core.transport.dead_rings import DeadRingUploader

Submit = Callable[[wire.Offer, Sequence[bytes], Callable[[wire.Message], None]], None]


class LocalUploader(DeadRingUploader):
    """Its offers go straight to the collector, which answers at a later turn of the loop."""

    def __init__(self, submit: Submit) -> None:
        super().__init__()
        self._submit = submit
        self._offer_at: dict[Path, float] = {}

    @property
    def due_at(self) -> float:
        return min((self._offer_at[path] for path in self.uploads), default=float("inf"))

    def offer(self, now: float) -> None:
        for path in [path for path in self.uploads if self._offer_at.get(path, now) <= now]:
            self._offer_at[path] = float("inf")
            try:
                self._submit(*self.uploads[path].offer(), partial(self._answer, path, now))
            except OSError as error:
                self.give_up(path, str(error))
        self._offer_at = {path: self._offer_at[path] for path in self.uploads}

    def _answer(self, path: Path, now: float, reply: wire.Message) -> None:
        if not isinstance(reply, wire.Receipt):
            self.give_up(path, "the daemon refused it")  # `rankcast drain` says why
        elif path in self.uploads:
            self.uploads[path].take(reply)
            self._offer_at[path] = now + reply.pause
            self.remove_if_ended(path)
