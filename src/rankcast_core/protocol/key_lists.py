"""The keys of a row of scalars, packed once and then only copied.

Every row carries its keys, so a daemon that has lost its memory can still read it. That costs little: a long list is
compressed to a few bytes a key, and both sides look a list up by its bytes instead of reading it again.
"""

import zlib
from typing import Any, NamedTuple

import msgpack

from rankcast_core import limits
from rankcast_core.errors import FormatError

_WORTH_COMPRESSING = 256
_ZLIB = b"\x78"  # how zlib's output begins, and no msgpack array does
_MOST_CACHED_KEYS = 2 * limits.KEYS


class KeyList(NamedTuple):
    keys: tuple[str, ...]
    packed: bytes


class _Cache(dict[Any, KeyList]):
    """By its keys, and by its bytes."""

    size = 0

    def keep(self, found: KeyList) -> KeyList:
        if self.size > _MOST_CACHED_KEYS:
            self.clear()
            self.size = 0
        self[found.keys] = self[found.packed] = found
        self.size += len(found.keys)
        return found


_cache = _Cache()


def is_key(key: Any) -> bool:
    return type(key) is str and 0 < len(key) <= limits.KEY_CHARACTERS


def of(keys: tuple[Any, ...]) -> KeyList:
    """Raises `FormatError` unless they are distinct keys, and few enough for one call."""
    if found := _cache.get(keys):
        return found
    packed = msgpack.packb(_checked(keys))
    if len(packed) > limits.INLINE_BYTES:
        raise FormatError("its keys are past the limit of 4 MiB for one call")
    return _cache.keep(KeyList(keys, zlib.compress(packed, 1) if len(packed) > _WORTH_COMPRESSING else packed))


def unpack(packed: bytes) -> KeyList:
    """Raises `FormatError`."""
    if found := _cache.get(packed):
        return found
    try:
        plain = zlib.decompressobj().decompress(packed, limits.INLINE_BYTES) if packed[:1] == _ZLIB else packed
        keys = msgpack.unpackb(plain, use_list=False, max_array_len=limits.SCALARS_IN_A_CALL, max_map_len=0)
    except (ValueError, TypeError, zlib.error) as error:
        raise FormatError("its keys are damaged") from error
    return _cache.keep(KeyList(_checked(keys), packed))


def _checked(keys: Any) -> tuple[str, ...]:
    is_list = type(keys) is tuple and 0 < len(keys) <= limits.SCALARS_IN_A_CALL and all(map(is_key, keys))
    if not is_list or len(set(keys)) < len(keys):
        raise FormatError("its keys are not distinct names")
    return tuple(keys)
