"""An alert of the user's own, as a record."""

import time
from typing import Any

import msgpack

from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol.records import FACTS

SINCE = 2
"""The first record version that has it."""


def encode_alert(message: Any, level: Any) -> bytes:
    from rankcast_core.runfolder.alerts import LEVELS  # not at the top, because few jobs need it

    if not isinstance(message, str) or not message.strip():
        raise InvalidRecord(f"its message is {message!r:.40}; give a line of text")
    if len(message) > limits.ALERT_CHARACTERS:
        raise InvalidRecord(f"it is past the limit of {limits.ALERT_CHARACTERS:,} characters; log the rest with text()")
    if not isinstance(level, str) or level not in LEVELS:
        raise InvalidRecord(f"level is {level!r:.40}; use one of {', '.join(LEVELS)}")
    facts = {"alert": {"message": message, "level": level}}
    record: bytes = msgpack.packb((FACTS, 0, time.time(), facts), unicode_errors="replace")
    return record
