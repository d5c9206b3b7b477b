"""The messages between a stream and the daemon: one request, one reply. `docs/formats.md` describes the exchange.

A message is one msgpack array, `[version, type, [fields...]]`, and an offer may be followed by raw frames. Later
versions may add fields, with defaults, at the end. Nothing received is ever unpickled or executed.
"""

from typing import Any, NamedTuple

from rankcast_core import limits
from rankcast_core.errors import FormatError, NewerFormat
from rankcast_core.io.msgpack_io import packer, unpack

VERSION = 1
LOG_BYTES = limits.INLINE_BYTES + (64 << 10)
"""The most log that an offer carries: enough for the largest record."""
CREDIT_BYTES = 8 << 20
"""The most parcel bytes that a daemon asks for at once."""
FRAME_BYTES = 16 << 20
"""A peer that sends a larger frame is disconnected."""

OPEN, CLOSED, DEAD = "open", "closed", "dead"


class Offer(NamedTuple):
    stream: str
    identity: bytes
    start: int
    end: int
    """Where the log ends now. `log` may stop short of it."""
    log: bytes
    clock: float
    state: str = OPEN
    launch: int = 0
    """The launch that the stream was last told it belongs to."""
    dropped: int = 0
    rejected: int = 0
    flushed: int = 0
    """How many records had been accepted at the last `flush`."""
    force: bool = False
    """Write this stream's points now, whoever they wait for."""
    waiting: bool = False
    """Someone waits in `flush` or `close`, so keep the reply's progress fresh."""
    chunks: list[list[int]] = []  # noqa: RUF012
    """For each raw frame: the log offset of its record, and how far into the parcel it starts."""
    outcome: str = ""
    """Empty, unless the rank is ending as "failed" or "interrupted"."""
    pulse: list[Any] = []  # noqa: RUF012
    """Empty, or as `pulse.pack` gives it."""


class Receipt(NamedTuple):
    offset: int
    """The log is durable up to here."""
    launch: int = 0
    pause: float = 0.0
    """Seconds to leave before the next offer."""
    wanted: list[list[int]] = []  # noqa: RUF012
    """Credit for parcel bytes: the record's log offset, how far into the parcel, then file, position and size."""
    delivered: int = 0
    """How many of the stream's records are in every sink."""
    settled: int = 0
    """The log offset that the daemon had reached when `delivered` was counted."""
    children_pending: int = 0
    ended: bool = False
    """The daemon knows that the stream is over. Its ring may be removed."""
    done: bool = False
    """Ended and delivered, and if it was the run's last stream, the sinks have finished."""
    notices: list[list[str]] = []  # noqa: RUF012
    """Lines for the user, each with "out" or "err"."""
    holdup: str = ""
    """What delivery is waiting for, for the warning at a timeout."""
    reads: int = 1
    """The newest version of records that the daemon knows. It counts a newer record as failed."""


class Refusal(NamedTuple):
    reason: str


class StatusQuery(NamedTuple):
    run: str = ""
    """One run, or empty for all."""
    drain: bool = False
    """Stop waiting for ranks that have fallen silent."""
    stacks: bool = False
    """Also say where the ranks are."""


class Status(NamedTuple):
    report: dict[str, Any]


Message = Offer | Receipt | Refusal | StatusQuery | Status

_FIELDS: dict[type[Any], tuple[Any, ...]] = {
    Offer: (str, bytes, int, int, bytes, float, str, int, int, int, int, bool, bool, list, str, list),
    Receipt: (int, int, float, list, int, int, int, bool, bool, list, str, int),
    Refusal: (str,),
    StatusQuery: (str, bool, bool),
    Status: (dict,),
}
_pack = packer(unicode_errors="surrogateescape")
_BY_NAME = {kind.__name__.lower(): (kind, types) for kind, types in _FIELDS.items()}
_NAMES = {kind: name for name, (kind, _) in _BY_NAME.items()}


def encode(message: Message) -> bytes:
    return _pack((VERSION, _NAMES[type(message)], message))


def decode(packed: bytes) -> Message:
    """Raises `FormatError`."""
    try:
        version, name, fields, *_ = unpack(packed, unicode_errors="surrogateescape")
        if version > VERSION and name != "refusal":
            raise NewerFormat("the other side's message", version, VERSION)
        kind, types = _BY_NAME[name]
        fields = fields[: len(types)]
        if tuple(map(type, fields)) == types[: len(fields)]:
            message: Message = kind(*fields)
            return message
    except NewerFormat:
        raise
    except (ValueError, TypeError, KeyError):
        pass
    raise FormatError("the message is not one of rankcast's")
