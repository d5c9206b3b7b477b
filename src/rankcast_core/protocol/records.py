"""What a stream is made of: its identity, and a log of records, each one msgpack array.

    [SCALAR,  step, time, key, value]                                   the plain call
    [SCALARS, step, time, {key: value}, reduce, weight, ranks]
    [PARCEL,  step, time, key, kind, ranks, file, position, size]       see `parcel`
    [CONFIG,  0,    time, json, about]                                  `about`, more JSON, may be absent
    [FACTS,   0,    time, {name: value}]                                what a rank says of itself
    [ROW,     step, time, keys, values, reduce, weight, ranks]          see `key_lists`; the values are float64
    [KEPT,    step, time, key, number, trouble, since, file, position, size]    the parcel of a kept batch

`ranks` lists the ranks that were asked to take part, or is nil for all. A parcel's bytes are at `position` in the
stream's ring file if `file` is 0, else in its overflow file of that number.
"""

from __future__ import annotations

import re
from array import array
from enum import IntEnum
from typing import Any, NamedTuple

import msgpack

from rankcast_core import limits
from rankcast_core.errors import FormatError
from rankcast_core.io.msgpack_io import unpack
from rankcast_core.protocol import key_lists
from rankcast_core.schema.kinds import KINDS
from rankcast_core.schema.reductions import REDUCTIONS

SCALAR, SCALARS, PARCEL, CONFIG, FACTS, ROW, KEPT = range(7)
VERSION = max([kind.since for kind in KINDS.values()] + [reduction.since for reduction in REDUCTIONS.values()])
"""The newest version of records. A daemon says which it reads, and a ring which it holds."""
STREAM_ID = re.compile("[0-9a-f]{32}")


class ScalarsRecord(NamedTuple):
    """A SCALAR, SCALARS or ROW record, once it has been checked. So are the other records."""

    step: int
    time: float
    keys: key_lists.KeyList
    values: float | bytes
    """A float for one key, and packed for several."""
    reduce: str = "mean"
    weight: float = 1
    members: list[int] | None = None

    @classmethod
    def of(cls, step: int, time: float, values: dict[str, float], *rest: Any) -> ScalarsRecord:
        numbers = array("d", values.values())
        return cls(step, time, key_lists.of(tuple(values)), numbers.tobytes() if numbers[1:] else numbers[0], *rest)


class ParcelRecord(NamedTuple):
    step: int
    time: float
    key: str
    kind: str
    members: list[int] | None
    file: int
    position: int
    size: int
    reduce: str = "sum"  # a part's parcels are a list, which grows
    weight: float = 1


class Trouble(IntEnum):
    """Why a rank stores its batches, the gravest first. `LOSS`, `OTHER` and `GRADIENT` are keys that are not finite."""

    LOSS, FAILURE, SPIKE, OTHER, GRADIENT = range(5)


class KeptRecord(NamedTuple):
    step: int
    time: float
    key: str
    number: int
    """Among its stream's batches. One may be sent again for a graver trouble."""
    trouble: int
    since: int
    """The step at which the trouble began."""
    file: int
    position: int
    size: int


class SystemRecord(NamedTuple):
    """The facts named `system`."""

    time: float
    of_rank: dict[str, float]
    of_host: dict[str, float]
    """Empty unless this rank reports for its host. So is `environment`, after that rank's first sample."""
    environment: dict[str, Any]
    is_last: bool


class ConfigRecord(NamedTuple):
    config: dict[str, Any]
    about: dict[str, Any]
    """As `runfolder.about` reads it."""


class FactsRecord(NamedTuple):
    ending: dict[str, Any]
    """Empty, or when and why the rank is failing: `ended`, `error` and perhaps `traceback`."""
    skipped: list[str]
    """Keys whose calls it left to other ranks."""
    partial: dict[str, int]
    """For a key of each row whose values are a rank's part of a DTensor's sum or norm, how many parts there are."""
    death: tuple[str, int | None, float] | None = None
    """Of a rank on the same host: its stream, its exit status if that was seen, and the time."""
    alert: tuple[str, str, float] | None = None
    """The user's own: its message, level and time."""


Record = ScalarsRecord | ParcelRecord | KeptRecord | ConfigRecord | FactsRecord | SystemRecord


class Identity(NamedTuple):
    """Who writes a stream. It is stored in the ring and sent with every offer. A new field needs a default."""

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
    host: str = ""
    pid: int = 0
    """0 from a client of the first release, which does not say how it ended."""
    fingerprint: str = ""
    """As `processes.fingerprint` gives it."""
    job: dict[str, str] | None = None
    """What the launcher says of the job that this process is in."""
    cohort: int = 0
    """For a DataLoader's worker, a number that it shares with those started with it. Later ones have a higher one."""
    wandb: dict[str, Any] | None = None
    """The job's own W&B settings. They are apart from `sinks`, where a daemon refuses what it does not allow."""
    diagnose: bool = False
    stall_timeout: float | None = None
    join_window: float | None = None
    """Unless None, the other ranks need not call `init`. Those that do are expected within so many seconds."""

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(self._asdict(), unicode_errors="surrogateescape")
        return packed

    @classmethod
    def unpack(cls, packed: bytes) -> Identity:
        """Raises `FormatError`. Fields added by later versions are ignored."""
        try:
            fields = unpack(packed, unicode_errors="surrogateescape")
            identity = cls(**{name: fields[name] for name in cls._fields if name in fields})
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
            and (self.stall_timeout is None or self.stall_timeout > 0)
            and (self.join_window is None or 0 <= self.join_window <= 600)
            and type(self.pid) is type(self.cohort) is int
            and max(abs(self.pid), abs(self.cohort)) < 1 << 62
            and len(job := self.job or {}) <= 16
            and all(_is_label(text) for text in (self.host, self.fingerprint, *job, *job.values()))
            and type(self.wandb) in (dict, type(None))
            and all(type(name) is str and type(options) is dict for name, options in self.sinks.items())
        )


def _is_label(text: object) -> bool:
    return type(text) is str and len(text) <= 256 and text.isprintable()
