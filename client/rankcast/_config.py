"""Hyperparameters, in whatever form people keep them, as strict JSON."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import json
import math
import numbers
import time
from collections.abc import Mapping, Sequence
from typing import Any

import msgpack

from rankcast_core import limits, records
from rankcast_core.errors import InvalidRecord
from rankcast_core.events import json_number

_MOST_VALUES = 200_000
_LARGEST_ARRAY = 1024


def record(config: Any) -> bytes:
    """The packed record. Raises `InvalidRecord`."""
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
    text = json.dumps(_Flattener().plain(config, 0), allow_nan=False)
    if len(text) > limits.INLINE_BYTES:
        raise InvalidRecord("config is past the limit of 4 MiB; leave data out of it")
    packed: bytes = msgpack.packb((records.CONFIG, 0, time.time(), text))
    return packed


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}


def _text(value: object) -> str:
    return str(value).encode(errors="replace").decode()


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
            return {_text(name): self.plain(item, depth + 1) for name, item in value.items()}
        if isinstance(value, set | frozenset):
            value = sorted(value, key=str)
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return [self.plain(item, depth + 1) for item in value]
        if hasattr(value, "tolist") and hasattr(value, "shape") and not isinstance(value, type):
            if math.prod(value.shape) > _LARGEST_ARRAY:
                return f"{type(value).__name__} of shape {tuple(value.shape)}"
            with contextlib.suppress(RuntimeError, TypeError):
                return self.plain(value.tolist(), depth + 1)
        return _text(value)
