"""Checks on what log calls share: a key, a step, ranks and options. Each raises `InvalidRecord` with cause and cure."""

import contextlib
import operator
from typing import Any

from rankcast._encode.arrays import is_on_device, is_tensor, plain_tensor
from rankcast._encode.later import later
from rankcast._process import device
from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema import pictures

_ORDER = "the order of arguments is (key, value, step)"
_MOST_LISTED_RANKS = 1 << 16


def readable(name: str, value: Any) -> Any:
    """An argument that is safe to read and to print. Either would crash the job on a tensor whose memory is freed."""
    if is_on_device(value):
        device.refuse_capture(value)
    try:
        return plain_tensor(value) if is_tensor(value) else value
    except (InvalidRecord, RuntimeError) as error:
        raise InvalidRecord(f"its {name} cannot be read: {error}") from None


def key(value: Any) -> str:
    if not isinstance(value, str):
        raise InvalidRecord(f"the key is of type {type(value).__name__}, not a string; {_ORDER}")
    if not 0 < len(value) <= limits.KEY_CHARACTERS:
        raise InvalidRecord(f"the key has {len(value)} characters; use 1 to {limits.KEY_CHARACTERS}")
    if type(value) is str and value.isascii():
        return value
    return value.encode(errors="replace").decode()  # a plain str, without lone surrogates


def step(value: Any) -> int:
    if type(value) is not int:
        value, whole = readable("step", value), None
        with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
            whole = int(value) if int(value) == value else None
        if whole is None:
            found = repr(value) if isinstance(value, float | None) else f"a {type(value).__name__}"
            raise InvalidRecord(f"the step is {found}, not a whole number; {_ORDER}")
        value = whole
    if not -limits.STEP <= value <= limits.STEP:
        raise InvalidRecord("the step does not fit 64 bits; count steps from 0")
    checked: int = value
    return checked


def ranks(value: Any, world_size: int) -> list[int] | None:
    """The ranks in order, or None for all. Listed ranks that this job does not have are left out."""
    if type(value) is int and 0 <= value < world_size:
        return [value] if world_size > 1 else None
    if isinstance(value, str) and value == "all":
        return None
    value = readable("ranks", value)
    try:
        listed = [operator.index(value)] if not hasattr(value, "__len__") else list(map(operator.index, value))
    except TypeError:
        raise InvalidRecord(f'ranks is {value!r:.60}; give a rank, a list of ranks or "all"') from None
    chosen = sorted({rank for rank in listed if rank < world_size})
    if not chosen or chosen[0] < 0:
        raise InvalidRecord(f"ranks is {value!r:.60}, but this job has ranks 0 to {world_size - 1}; choose among those")
    if len(chosen) == world_size:
        return None
    if len(chosen) > _MOST_LISTED_RANKS:
        raise InvalidRecord(f'ranks lists more than {_MOST_LISTED_RANKS} ranks; list fewer, or use "all"')
    return chosen


def options(**given: Any) -> dict[str, Any]:
    """Options that `pictures.check` knows, as plain data or `Later`. Those that are None are left out."""
    return {name: later(pictures.check, name, value) for name, value in given.items() if value is not None}


def count(name: str, value: Any, what: str = "a whole number") -> int:
    value = readable(name, value)
    with contextlib.suppress(TypeError):
        if (whole := operator.index(value)) >= 1:
            return whole
    raise InvalidRecord(f"{name} is {value!r:.60}; give {what}, 1 or more")


def share(max_images: Any, members: list[int] | None, rank: int, world_size: int) -> tuple[int, list[int] | None]:
    """This rank's part of `max_images`, and the ranks that have any. The remainder goes to the lowest ranks."""
    most = count("max_images", max_images)
    sharers, place = (world_size, rank) if members is None else (len(members), members.index(rank))
    if most < sharers:
        members = list(range(most)) if members is None else members[:most]
    return most // sharers + (place < most % sharers), members
