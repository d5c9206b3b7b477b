"""What a stream is made of: its identity, and a log of records, each one msgpack array.

    [SCALAR,  step, time, key, value]                                   the plain call
    [SCALARS, step, time, {key: value}, reduce, weight, ranks]
    [PARCEL,  step, time, key, kind, ranks, file, position, size]       see `parcel`
    [CONFIG,  0,    time, json]

`ranks` lists the ranks that were asked to take part, or is nil for all. A parcel's bytes are at `position` in the
stream's ring file if `file` is 0, else in its overflow file of that number.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import msgpack

from rankcast_core import limits
from rankcast_core.errors import FormatError
from rankcast_core.packing import unpack

SCALAR, SCALARS, PARCEL, CONFIG = range(4)
REDUCTIONS = ("mean", "sum", "min", "max")
PARCEL_KINDS = frozenset({"images", "video", "segmentation", "overview", "audio", "graph", "histogram", "text"})
STREAM_ID = re.compile("[0-9a-f]{32}")


class Identity(NamedTuple):
    """Who writes a stream. It is stored in the ring and sent with every offer."""

    stream: str
    owner: str
    """The stream that `init` made. A forked or spawned child has a stream of its own, with its parent's owner."""
    run: str
    """The absolute run folder, or with `address` a name under the daemon's root."""
    address: str | None
    rank: int
    world_size: int
    resume_step: int | None
    started: float
    straggler_timeout: float
    sinks: dict[str, dict[str, Any]]
    overflow_folder: str

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(self._asdict(), unicode_errors="surrogateescape")
        return packed

    @classmethod
    def unpack(cls, packed: bytes) -> Identity:
        """Raises `FormatError`. Fields added by later versions are ignored."""
        try:
            fields = unpack(packed, unicode_errors="surrogateescape")
            identity = cls(*(fields[name] for name in cls._fields))
            if identity._is_sound():
                return identity
        except (ValueError, TypeError, KeyError, AttributeError):
            pass
        raise FormatError("the stream's identity is damaged")

    def _is_sound(self) -> bool:
        return bool(
            STREAM_ID.fullmatch(self.stream)
            and STREAM_ID.fullmatch(self.owner)
            and type(self.run) is type(self.overflow_folder) is str
            and "\0" not in self.run + self.overflow_folder
            and type(self.address) in (str, type(None))
            and type(self.rank) is type(self.world_size) is int
            and 0 <= self.rank < self.world_size <= limits.WORLD_SIZE
            and (self.resume_step is None or (type(self.resume_step) is int and abs(self.resume_step) <= limits.STEP))
            and 0 <= self.started < 1e12
            and self.straggler_timeout >= 0
            and all(type(name) is str and type(options) is dict for name, options in self.sinks.items())
        )
