"""What a run says of itself: its name, how its keys are plotted and summed up, and its final figures."""

import fnmatch
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rankcast_core.runfolder.events import Event

ABOUT = "about"
"""The kind of event, and the field that has the content there and in `run.json`."""
SUMMARIES = ("last", "min", "max", "mean")

Entry = tuple[tuple[str, ...], Any]
"""One thing that can be set by itself, such as `(("metrics", "val/*", "x"), "epoch")`."""


def entries(fields: Any) -> Iterator[Entry]:
    """Those that make sense. The others may be from a later version."""
    if not isinstance(fields, Mapping):
        return
    yield from (((name,), fields[name]) for name in ("name", "group", "notes") if type(fields.get(name)) is str)
    if type(tags := fields.get("tags")) is list and all(type(tag) is str for tag in tags):
        yield ("tags",), tags
    for pattern, rule in _mapping(fields.get("metrics")).items():
        if type(_mapping(rule).get("x")) is str:
            yield ("metrics", pattern, "x"), rule["x"]
        if _mapping(rule).get("summary") in SUMMARIES:
            yield ("metrics", pattern, "summary"), rule["summary"]
    yield from ((("summary", key), value) for key, value in _mapping(fields.get("summary")).items())


def merge(fields: dict[str, Any], more: Iterable[Entry]) -> dict[str, Any]:
    for (*sections, name), value in more:
        functools.reduce(lambda within, section: within.setdefault(section, {}), sections, fields)[name] = value
    return fields


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _with_numbers(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _with_numbers(it) for name, it in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    return float(value) if value in ("NaN", "Infinity", "-Infinity") else value


class About:
    """Give it a run's events in order, or begin with the `about` of `run.json`."""

    def __init__(self, fields: Any = None) -> None:
        self.fields = merge({}, entries(fields))

    def add(self, event: Event) -> None:
        if event.kind == ABOUT:
            merge(self.fields, entries(event.data.get(ABOUT)))

    @property
    def name(self) -> str | None:
        return self.fields.get("name")

    @property
    def group(self) -> str | None:
        return self.fields.get("group")

    @property
    def notes(self) -> str | None:
        return self.fields.get("notes")

    @property
    def tags(self) -> list[str]:
        return list(self.fields.get("tags", ()))

    @property
    def metrics(self) -> Mapping[str, Mapping[str, str]]:
        return _mapping(self.fields.get("metrics"))

    @property
    def summary(self) -> Mapping[str, Any]:
        """What `update_summary` gave. JSON has a NaN as text, and here it is a number again."""
        return {key: _with_numbers(it) for key, it in _mapping(self.fields.get("summary")).items()}

    def x_of(self, key: str) -> str | None:
        """The key to plot this one against."""
        return None if (x := self._rule(key, "x")) == key else x

    def summary_of(self, key: str) -> str:
        """One of `SUMMARIES`."""
        return self._rule(key, "summary") or "last"

    def _rule(self, key: str, name: str) -> str | None:
        """The key's own name decides, or else the longest pattern that fits."""
        if name in (own := self.metrics.get(key, {})):
            return own[name]
        fitting = [it for it, rule in self.metrics.items() if "*" in it and name in rule and _fits(it)(key)]
        return self.metrics[max(reversed(fitting), key=len)][name] if fitting else None


@functools.lru_cache(1024)
def _fits(pattern: str) -> Any:
    """Only `*` is special, since keys may well have brackets."""
    return re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", pattern))).match
