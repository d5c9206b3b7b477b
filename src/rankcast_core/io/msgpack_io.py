"""msgpack, written quickly and read with distrust."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgpack

LONGEST = 1 << 16
_MOST_ITEMS = 1 << 19


def packer(**options: Any) -> Callable[[Any], bytes]:
    """A function for any thread. `packb` allocates a buffer each time, but only the compiled `Packer` is atomic."""
    if msgpack.Packer.__module__ == "msgpack.fallback":
        return partial(msgpack.packb, **options)
    pack: Callable[[Any], bytes] = msgpack.Packer(**options).pack
    return pack


def unpack(packed: bytes | memoryview, **options: Any) -> Any:
    """One byte can stand for a whole list, so items are limited as well as bytes. Raises `ValueError`, `TypeError`."""
    left = _MOST_ITEMS

    def count(items: Any) -> Any:
        nonlocal left
        left -= len(items) + 1
        if left < 0:
            raise ValueError("it has too many items")
        return items

    longest = min(len(packed), LONGEST)
    hook = count if 2 * len(packed) > _MOST_ITEMS else None  # a shorter message cannot have too many
    return msgpack.unpackb(
        packed, max_array_len=longest, max_map_len=longest, list_hook=hook, object_hook=hook, **options
    )
