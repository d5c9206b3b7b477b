"""Checking a rank's sample of system figures. Only known names, finite numbers and bounded text get through."""

from collections.abc import Container
from typing import Any

from rankcast_core import limits
from rankcast_core.protocol.records import SystemRecord
from rankcast_core.schema import figures

_VERSIONS = ("python", "rankcast", "torch", "cuda", "nvidia_driver")
_LABEL_CHARACTERS = 128


def check(facts: dict[str, Any], time: float) -> SystemRecord:
    """Raises `TypeError` or `AttributeError` if they have another shape."""
    return SystemRecord(
        time,
        _figures(facts.get("rank", {}), figures.OF_A_RANK),
        _figures(facts.get("host", {}), figures.OF_A_HOST),
        _environment(facts["environment"]) if "environment" in facts else {},
        facts.get("last") is True,
    )


def _figures(found: dict[Any, Any], names: Container[str]) -> figures.Figures:
    return {name: it for name, it in found.items() if name in names and type(it) in (int, float) and 0 <= it < 1 << 63}


def _environment(found: dict[str, Any]) -> dict[str, Any]:
    versions, dirty = found.get("versions", {}), found.get("git_dirty")
    return {
        "command": _text(found.get("command"), limits.COMMAND_CHARACTERS),
        "versions": {name: _text(versions.get(name)) for name in _VERSIONS},
        "gpus": [_text(name) for name in list(found.get("gpus", ()))[: figures.MOST_GPUS]],
        "git_commit": _text(found.get("git_commit")),
        "git_dirty": dirty if type(dirty) is bool else None,
    }


def _text(value: Any, longest: int = _LABEL_CHARACTERS) -> str | None:
    return value[:longest] if type(value) is str else None
