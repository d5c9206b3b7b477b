"""Hyperparameters, in whatever form people keep them, as strict JSON."""

import contextlib
import dataclasses
import enum
import json
import math
import numbers
import time
from collections.abc import Callable, Mapping, Sequence
from operator import getitem
from typing import Any

import msgpack

from rankcast_core import limits
from rankcast_core.errors import InvalidRecord
from rankcast_core.protocol import records
from rankcast_core.runfolder.events import json_number

_MOST_VALUES = 200_000
_LARGEST_ARRAY = 1024
_UNREADABLE = "???"


def encode_config(config: Any, about: Mapping[str, Any] | None = None) -> bytes:
    """The packed record. `about` is plain data, from `_encode/about.py`. Raises `InvalidRecord`."""
    texts = [json.dumps(it, allow_nan=False) for it in (plain_config(config), *filter(None, [about]))]
    if sum(map(len, texts)) > limits.INLINE_BYTES:
        raise InvalidRecord(f"{'config' if config else 'it'} is past the limit of 4 MiB; leave data out of it")
    packed: bytes = msgpack.packb((records.CONFIG, 0, time.time(), *texts))
    return packed


def plain_config(config: Any) -> dict[str, Any]:
    """As JSON data. Raises `InvalidRecord`."""
    if not isinstance(config, Mapping):
        if hasattr(config, "to_dict"):
            config = config.to_dict()
        elif hasattr(config, "_asdict"):
            config = config._asdict()
        elif dataclasses.is_dataclass(config):
            config = _fields(config)
        elif hasattr(config, "__dict__") and not callable(config):
            config = vars(config)
    if not isinstance(config, Mapping):
        raise InvalidRecord(f"config is a {type(config).__name__}; pass a mapping, a dataclass or a Namespace")
    plain: dict[str, Any] = _Flattener().plain(config, 0)
    return plain


def _read(read: Callable[..., Any], *arguments: Any) -> Any:
    """Some configs work a value out when it is read, and raise if it is unfilled. That must not cost the others."""
    try:
        return read(*arguments)
    except Exception:
        return _UNREADABLE


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: _read(getattr, value, field.name, None) for field in dataclasses.fields(value)}


def _text(value: object) -> str:
    return str(_read(str, value)).encode(errors="replace").decode()


class _Flattener:
    def __init__(self) -> None:
        self._left = _MOST_VALUES

    def plain(self, value: Any, depth: int) -> Any:
        self._left -= 1
        if depth > limits.NESTING:
            raise InvalidRecord(f"config is nested past the limit of {limits.NESTING}, or contains itself; flatten it")
        if self._left < 0:
            raise InvalidRecord(f"config has more than {_MOST_VALUES} values; leave data out of it")
        if isinstance(value, enum.Enum):
            return value.name
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, numbers.Integral):
            return int(value)
        if isinstance(value, numbers.Real):
            return json_number(float(value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = _fields(value)
        elif type(value).__name__ in ("Namespace", "SimpleNamespace"):
            value = vars(value)
        if isinstance(value, Mapping):
            return {_text(name): self.plain(_read(getitem, value, name), depth + 1) for name in value}
        if isinstance(value, set | frozenset):
            value = sorted(value, key=str)
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return [self.plain(_read(getitem, value, index), depth + 1) for index in range(len(value))]
        if hasattr(value, "tolist") and hasattr(value, "shape") and not isinstance(value, type):
            if math.prod(value.shape) > _LARGEST_ARRAY:
                return f"{type(value).__name__} of shape {tuple(value.shape)}"
            with contextlib.suppress(RuntimeError, TypeError):
                return self.plain(value.tolist(), depth + 1)
        return _text(value)
