"""Hiding a summary in an event file, and showing it again, without changing the record's length.

Readers pass over a field whose number they do not know. So a record can begin with its launch, and a summary is hidden
by giving it another field's number.
"""

import math
import struct
from collections.abc import Mapping

from tensorboard.compat.proto import event_pb2

_SHOWN, _HIDDEN, _VOID = (number << 3 | 2 for number in (5, 14, 15))
"""The summary's field. Void is for good: the first release's resumes leave that."""
_LAUNCH_FIELD, _LAUNCH = 13 << 3 | 5, struct.Struct("<BI")


def of_launch(launch: int, payload: bytes) -> bytes:
    return _LAUNCH.pack(_LAUNCH_FIELD, launch & 0xFFFFFFFF) + payload


def _field_at(payload: bytes) -> tuple[int, int]:
    """Where the field after the time and the step begins, and the step."""
    message = event_pb2.Event.FromString(payload)
    start = _LAUNCH.size if payload[0] == _LAUNCH_FIELD else 0
    return start + event_pb2.Event(wall_time=message.wall_time, step=message.step).ByteSize(), message.step


def _with_field(payload: bytes, at: int, field: int) -> bytes:
    return payload if payload[at] == field else payload[:at] + bytes([field]) + payload[at + 1 :]


def hidden(payload: bytes) -> bytes:
    return _with_field(payload, _field_at(payload)[0], _HIDDEN)


def voided(from_step: int, payload: bytes) -> bytes:
    """`payload` itself, unless it is a summary at or after `from_step`."""
    at, step = _field_at(payload)
    return _with_field(payload, at, _VOID) if step >= from_step and payload[at : at + 1] == bytes([_SHOWN]) else payload


def decided(cuts: Mapping[tuple[int, str], int], payload: bytes) -> bytes:
    """Hidden or shown. `cuts` has the first hidden step by launch and tag. The first release wrote no launch: 0."""
    at, step = _field_at(payload)
    if at >= len(payload) or payload[at] not in (_SHOWN, _HIDDEN):
        return payload
    values = event_pb2.Event.FromString(_with_field(payload, at, _SHOWN)).summary.value
    launch = _LAUNCH.unpack_from(payload)[1] if payload[0] == _LAUNCH_FIELD else 0
    cut = bool(values) and step >= cuts.get((launch, values[0].tag), math.inf)
    return _with_field(payload, at, _HIDDEN if cut else _SHOWN)
