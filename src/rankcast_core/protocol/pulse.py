"""A pulse tells the daemon where a rank has been spending its time. It rides on an offer, about once a second.

It has files, lines and function names, and never a variable. It is not stored, so a lost one is not sent again.
"""

from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

WORK, COLLECTIVE, DEVICE, PIPELINE = range(4)
"""What a rank is doing: its own work, or waiting for all ranks, for its GPU, or for one other rank."""
NO_GRAD = "no_grad"
"""As a place's `call`: its line is in a block that turns gradients off, as for an evaluation."""
MOST_SAMPLES, MOST_FRAMES, LONGEST_TEXT = 200, 48, 300


class Place(NamedTuple):
    activity: int
    line: str
    """The innermost line of the user's own code, such as `data.py:41 (load)`."""
    call: str
    """What it waits in, such as `all_reduce`. For work, the innermost library function, if it is in one."""


class Pulse(NamedTuple):
    times: list[float]
    places: list[Place]
    visits: bytes
    """For each time, an index into `places`."""
    stack: str
    """At the last sample: a line for each frame, the outermost first."""


def pack(samples: Iterable[tuple[float, Place]], stack: str) -> list[Any]:
    places: dict[Place, int] = {}
    times, visits = array("d"), bytearray()
    for time, place in samples:
        times.append(time)
        visits.append(places.setdefault(place, len(places)))
    return [times.tobytes(), list(places), bytes(visits), stack]


def unpack(fields: list[Any]) -> Pulse | None:
    """None if it is damaged or empty."""
    try:
        packed, listed, visits, stack = fields[:4]
        if not (type(packed) is type(visits) is bytes and type(stack) is str and len(listed) <= MOST_SAMPLES):
            return None
        times, places = array("d", packed).tolist(), [Place(*place[:3]) for place in listed]
        is_sound = (
            0 < len(times) == len(visits) <= MOST_SAMPLES
            and max(visits) < len(places)
            and 0 <= sum(times) < 1e15
            and len(stack) <= (MOST_FRAMES + 1) * LONGEST_TEXT
            and all(map(_is_sound, places))
        )
        return Pulse(times, places, visits, stack) if is_sound else None
    except (ValueError, TypeError, KeyError):
        return None


def _is_sound(place: Place) -> bool:
    activity, line, call = place
    is_text = type(line) is type(call) is str and len(line) + len(call) <= 2 * LONGEST_TEXT
    return is_text and (line + call).isprintable() and type(activity) is int and WORK <= activity <= PIPELINE
