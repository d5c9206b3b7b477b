"""The TOML file of `rankcast daemon`. Every mistake is named with its setting and its cure."""

import dataclasses
import difflib
import json
import math
import os
import re
import sys
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rankcast_core.schema import sink_specs
from rankcast_core.transport.discovery import check_address
from rankcast_daemon.base.settings import Settings

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LOG_LEVELS = ("debug", "info", "warning", "error")

_LARGEST_FILE = 1 << 20
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,18})?)\s*(?:([kmgt])(i?)b|b)?", re.IGNORECASE)
_DURATION = re.compile(r"(\d{1,18}(?:\.\d{1,18})?)\s*(s|m|min|h|)")
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_HTTP = re.compile(r"(?:http://)?(?:(\[[0-9A-Fa-f:.]+\]|[\w.-]*):)?(\d{1,5})/?")
_SECRET = re.compile(r"key$|token|secret|passw|credential", re.IGNORECASE)


@dataclass(frozen=True)
class Config:
    root: Path | None = None
    listen: tuple[str, ...] = ()
    keys: Path | None = None
    http: tuple[str, int] | None = None
    log_level: str = "info"
    settings: Settings = dataclasses.field(default_factory=lambda: Settings(idle_seconds=600))

    def describe(self) -> dict[str, Any]:
        """As JSON, without the values of options that look like credentials."""
        fields = dataclasses.asdict(self)
        fields |= fields.pop("settings") | {"http": self.http and http_address(*self.http)}
        return {name: _plain(value) for name, value in fields.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: "(hidden)" if _SECRET.search(name) else _plain(value[name]) for name in sorted(value)}
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, float) and math.isinf(value):
        return "inf"
    return str(value) if isinstance(value, Path) else value


def load(path: Path) -> Config:
    """Raises `ValueError`."""
    try:
        with open(path, "rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ValueError(f"the config {path} cannot be read ({error.strerror}); check --config") from None
    try:
        return parse(_decode(content), path.absolute().parent)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _decode(content: bytes) -> str:
    if len(content) > _LARGEST_FILE:
        raise ValueError("it is over 1 MiB, so it is not a config; check --config")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    if "\0" in text:
        raise ValueError("it is not UTF-8 text; save the file as UTF-8")
    return re.sub(r"\r\n?", "\n", text)


def parse(text: str, folder: Path) -> Config:
    """Relative paths start at `folder`. Raises `ValueError`."""
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid TOML: {error}. {_syntax_cure(text, str(error))}") from None
    values = {}
    for name, value in table.items():
        if name not in _READERS:
            raise ValueError(_unknown(name, value))
        try:
            values[name] = _READERS[name](value)
            if name == "listen":
                values[name] = tuple(_address(address, folder) for address in values[name])
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    for name in {"root", "keys"} & values.keys():
        values[name] = folder / values[name]
    collector = {field.name: values.pop(field.name) for field in dataclasses.fields(Settings) if field.name in values}
    return Config(**values, settings=dataclasses.replace(Config().settings, **collector))


def _syntax_cure(text: str, error: str) -> str:
    """Text pasted from a web page has characters that look right and are not."""
    if place := re.search(r"at line (\d+), column (\d+)", error):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if found == "`":
            return "Remove the ``` lines around the settings"
        if not found.isascii():
            return f"There is a {unicodedata.name(found, ascii(found)).lower()} there; retype it as plain text"
    return 'Write each setting once, as name = "text", 4 or ["a", "b"]'


def _unknown(name: str, value: Any) -> str:
    if isinstance(value, dict) and value.keys() & _READERS.keys():
        return f"there is no [{name:.80}] table; put its settings at the top of the file, above every table"
    if name in sink_specs.BUILT_IN:
        return f"there is no setting {name!r}; a sink's options go under [sinks.{name}] or [fixed_options.{name}]"
    if "insecure" in name:
        return f"there is no setting {name!r:.80}; TCP without keys takes the flag --insecure-no-authentication"
    close = difflib.get_close_matches(name.lower(), _READERS, n=1)
    cure = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(_READERS)}"
    return f"there is no setting {name!r:.80}; {cure}"


def _wrong(value: Any, wanted: str) -> ValueError:
    shown = "a table" if isinstance(value, dict) else f"{value!r:.80}"
    return ValueError(f"{shown} will not do; give {wanted}")


def _path(value: Any) -> Path:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise _wrong(value, "a folder's path in quotes")
    return Path(os.path.expanduser(value))


def _names(value: Any) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise _wrong(value, 'a list of strings, such as ["a", "b"]')
    return tuple(item.strip() for item in items)


def _address(address: str, folder: Path) -> str:
    if address.startswith("ipc://") and address[6:]:
        address = f"ipc://{folder / os.path.expanduser(address[6:])}"
    return check_address(address)


def parse_http(value: Any) -> tuple[str, int]:
    """Host and port. A port alone is on loopback. Raises `ValueError`."""
    match = _HTTP.fullmatch(str(value).strip())
    if match is None or int(match[2]) > 65535:
        raise _wrong(value, 'a port, or a host and port such as "0.0.0.0:7228"')
    return (match[1] or "127.0.0.1").strip("[]"), int(match[2])


def http_address(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _level(value: Any) -> str:
    if not isinstance(value, str) or value.lower() not in LOG_LEVELS:
        raise _wrong(value, f"one of {', '.join(LOG_LEVELS)}")
    return value.lower()


def _count(value: Any) -> int:
    if isinstance(value, str) and value.strip().isdecimal():  # a template may put every value in quotes
        value = int(value)
    if type(value) not in (int, float) or not 0 < value < 1 << 31 or value != int(value):
        raise _wrong(value, "a whole number above 0")
    return int(value)


def _size(value: Any) -> int:
    size = value
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip())):
        size = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index((match[2] or " ").lower())
    if type(size) not in (int, float) or not 1 << 20 <= size < 1 << 62:
        raise _wrong(value, 'bytes or a size such as "2GiB" or "500MB", 1MiB at least')
    return int(size)


def _duration(value: Any) -> float:
    seconds = value
    if isinstance(value, str) and (match := _DURATION.fullmatch(value.strip())):
        seconds = float(match[1]) * _SECONDS[match[2]]
    if type(seconds) not in (int, float) or not seconds > 0:
        raise _wrong(value, 'seconds above 0, a time such as "10m", or inf for never')
    return float(seconds) if seconds < 1e18 else math.inf


def _sink_list(value: Any) -> frozenset[str]:
    names = frozenset(_names(value))
    for name in sorted(names):
        sink_specs.target(name)
    return names


def _sink_tables(value: Any) -> dict[str, dict[str, Any]]:
    if isinstance(value, dict):
        for name, options in value.items():
            _check_not_misplaced({name: options} | (options if isinstance(options, dict) else {}), name)
    else:
        value = _names(value)
    parsed = {name: options for name, options in sink_specs.parse(value).items() if name in value}
    sink_specs.check(parsed, installed=True)
    return parsed


def _check_not_misplaced(table: dict[str, Any], sink: str) -> None:
    # Whatever follows a [table] line belongs to that table, so a setting added at the end of the file lands there.
    own = sink_specs.BUILT_IN[sink].options if sink in sink_specs.BUILT_IN else ("root", "keys", "workers")
    for name in table:
        if name in _READERS and name not in own:
            raise ValueError(f"{name} is a setting of the daemon; move it to the top of the file, above every table")


def _option_lists(value: Any) -> dict[str, frozenset[str]]:
    if not isinstance(value, dict):
        raise _wrong(value, 'a table such as { wandb = ["project", "name"] }')
    _check_not_misplaced(value, sink_specs.FILES)
    for name, options in value.items():
        sink_specs.target(name)
        known = sink_specs.BUILT_IN[name].options if name in sink_specs.BUILT_IN else _names(options)
        for option in sorted(set(_names(options)).difference(known)):
            raise ValueError(f"sink {name!r} has no option {option!r:.80}; it has {', '.join(known) or 'none'}")
    return {name: frozenset(_names(options)) for name, options in value.items()}


_READERS: dict[str, Callable[[Any], Any]] = {
    "root": _path,
    "listen": _names,
    "keys": _path,
    "http": parse_http,
    "log_level": _level,
    "workers": _count,
    "max_runs": _count,
    "inbox_bytes": _size,
    "idle_seconds": _duration,
    "allowed_sinks": _sink_list,
    "allowed_options": _option_lists,
    "fixed_options": _sink_tables,
    "sinks": _sink_tables,
}
