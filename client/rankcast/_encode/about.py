"""A run's description, its `define_metric` rules and its final figures, checked. `encode_config` makes the record."""

from collections.abc import Iterable, Mapping
from typing import Any

from rankcast._encode import checks
from rankcast._encode.config import plain_config
from rankcast_core import limits
from rankcast_core.errors import InvalidRecord

SINCE = 2
"""The first record version that has it."""
_LONGEST = {"name": 256, "group": 128, "notes": 16_000}
_MOST_TAGS, _TAG_CHARACTERS = 100, 64


def description(*, tags: Any, **texts: Any) -> dict[str, Any]:
    """Of `init`'s `name`, `group`, `notes` and `tags`, those that are given. Raises `ValueError`."""
    found: dict[str, Any] = {
        name: _text(name, it, _LONGEST[name]) for name, it in texts.items() if it not in (None, "")
    }
    if tags is not None:
        listed = list(tags) if isinstance(tags, Iterable) and not isinstance(tags, str) else [tags]
        if len(listed) > _MOST_TAGS:
            raise ValueError(f"there are {len(listed)} tags; give {_MOST_TAGS} at most")
        found["tags"] = list(dict.fromkeys(_text("a tag", tag, _TAG_CHARACTERS) for tag in listed))
    return found


def _text(name: str, value: Any, longest: int) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= longest:
        raise ValueError(f"{name} is {value!r:.60}; give a string of 1 to {longest:,} characters")
    return value.encode(errors="replace").decode()


def metric(pattern: Any, x: Any, summary: Any) -> dict[str, Any]:
    from rankcast_core.runfolder.about import SUMMARIES  # not at the top, because few jobs need it

    if not isinstance(pattern, str):
        raise InvalidRecord(f"the pattern is {pattern!r:.40}; give a key, or keys such as 'val/*'")
    if x is not None and not (isinstance(x, str) and 0 < len(x) <= limits.KEY_CHARACTERS):
        raise InvalidRecord(f"x is {x!r:.40}; give the key to plot against, such as 'epoch'")
    if summary is not None and not (isinstance(summary, str) and summary in SUMMARIES):
        raise InvalidRecord(f"summary is {summary!r:.40}; use one of {', '.join(SUMMARIES)}")
    return {"metrics": {checks.key(pattern): {"x": x and checks.key(x), "summary": summary}}}


def summary(mapping: Any) -> dict[str, Any]:
    if not isinstance(mapping, Mapping):
        raise InvalidRecord(f"it is a {type(mapping).__name__}; pass a mapping, such as {{'test/accuracy': 0.93}}")
    return {"summary": plain_config(mapping)}
