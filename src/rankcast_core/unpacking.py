"""Reading msgpack from outside. One byte of it can stand for a whole list, so a limit on bytes is not enough."""

from __future__ import annotations

from typing import Any

import msgpack

_LONGEST = 1 << 16
_MOST_ITEMS = 1 << 19


def unpack(packed: bytes | memoryview, **options: Any) -> Any:
    """Raises `ValueError` or `TypeError`."""
    left = _MOST_ITEMS

    def count(items: Any) -> Any:
        nonlocal left
        left -= len(items) + 1
        if left < 0:
            raise ValueError("it has too many items")
        return items

    longest = min(len(packed), _LONGEST)
    return msgpack.unpackb(
        packed, max_array_len=longest, max_map_len=longest, list_hook=count, object_hook=count, **options
    )
