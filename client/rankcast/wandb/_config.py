"""`wandb.config`."""

import dataclasses
import datetime
import enum
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

from rankcast._encode.config import plain_config
from rankcast._process.warn import warn
from rankcast.wandb.errors import ConfigError
from rankcast_core import limits
from rankcast_core.errors import InvalidRecord


class Config:
    """Hyperparameters by key or attribute. As in wandb, changing one takes `allow_val_change=True`."""

    _items: dict[str, Any]

    def __init__(self, send: Callable[[Any], None] | None = None, *, may_change: bool = False) -> None:
        vars(self).update(_items={}, _send=send, _may_change=may_change)

    def update(self, d: Any = None, allow_val_change: bool | None = None, **more: Any) -> None:
        news = {str(key).strip("-"): plain(value) for key, value in (as_mapping(d) | more).items()}
        for key, value in () if allow_val_change or self._may_change else news.items():
            if (old := self._items.get(key, value)) != value and not _is_stored_as(value, old):
                raise ConfigError(
                    f"config key {key!r} would change from {old!r:.80} to {value!r:.80}; "
                    "to allow that, use config.update(..., allow_val_change=True)"
                )
        self._items.update(news)
        if self._send and news:
            self._send(news)

    def setdefaults(self, d: Any) -> None:
        self.update({key: value for key, value in as_mapping(d).items() if key not in self._items})

    def persist(self) -> None:
        """Record the values again, after a list or mapping among them was changed in place."""
        self.update(self._items, allow_val_change=True)

    def keys(self) -> list[str]:
        return [key for key in self._items if not key.startswith("_")]

    def items(self) -> list[tuple[str, Any]]:
        return [(key, self._items[key]) for key in self.keys()]

    def get(self, key: str, default: Any = None) -> Any:
        return self._items.get(key, default)

    def as_dict(self) -> dict[str, Any]:
        return dict(self.items())

    def _as_dict(self) -> dict[str, Any]:
        return self._items

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    __setattr__ = __setitem__

    def __getattr__(self, key: str) -> Any:
        try:
            return vars(self)["_items"][key]
        except KeyError:
            raise AttributeError(f"wandb.config has no {key!r}") from None

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __repr__(self) -> str:
        return repr(self.as_dict())


def _is_stored_as(value: Any, old: Any) -> bool:
    """A resumed run has its values from JSON, where infinity and a mapping's keys are texts."""
    try:
        return bool(plain_config({"": value})[""] == old)
    except InvalidRecord:
        return False


def as_mapping(config: Any) -> dict[Any, Any]:
    """From a mapping, a namespace, a dataclass, absl's flags, or the path of a YAML file."""
    if isinstance(config, str | os.PathLike):
        return _from_file(config)
    if config is None or isinstance(config, dict | Config):
        return dict(config or {})
    if flags := getattr(type(config := _flags_of(config)), "flag_values_dict", None):
        return dict(flags(config))
    if dataclasses.is_dataclass(config):
        named = {field.name: getattr(config, field.name, None) for field in dataclasses.fields(config)}
        return named | getattr(config, "__dict__", {})
    if isinstance(config, Mapping) or not hasattr(config, "__dict__") or hasattr(type(config), "to_dict"):
        try:
            return plain_config(config)
        except InvalidRecord as error:
            raise TypeError(str(error)) from None
    return {key: value for key, value in vars(config).items() if not key.startswith("__")}


def _flags_of(config: Any) -> Any:
    return config.FLAGS if isinstance(config, type(os)) and config.__name__ == "absl.flags" else config


def _from_file(path: Any) -> dict[Any, Any]:
    try:
        import yaml  # type: ignore[import-untyped, unused-ignore]

        with open(path, "rb") as file:
            found = dict(yaml.safe_load(file) or {})
    except Exception as error:
        raise ConfigError(f"the config file {path} cannot be read ({error}); pass a mapping") from error
    found.pop("wandb_version", None)
    return {key: it["value"] if isinstance(it, dict) and "value" in it else it for key, it in found.items()}


def plain(value: Any) -> Any:
    """A value as wandb stores it, which is also what the script reads back."""
    try:
        return _plain(value, 0)
    except Exception as error:
        warn(f"a {type(value).__name__} cannot be stored ({error}), so the name of its type stands for it.")
        return type(value).__name__


def as_json(value: Any, **options: Any) -> str:
    return json.dumps(plain(value), default=str, **options)


def _plain(value: Any, depth: int) -> Any:
    if depth >= limits.NESTING:
        raise InvalidRecord("it is nested too deeply, or contains itself")
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, dict):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Sequence | Set) and not isinstance(value, str):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, slice):
        return {"slice_start": value.start, "slice_step": value.step, "slice_stop": value.stop}
    if callable(value) and hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', None)}.{value.__qualname__}"
    if dataclasses.is_dataclass(value):
        return _plain(as_mapping(value), depth + 1)
    if getattr(value, "shape", None) == (1,):
        value = value[0]
    return plain_config({"": value})[""]
