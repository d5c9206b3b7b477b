"""What an operator decides about the collector."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from rankcast_core import sinks as sink_names


@dataclass(frozen=True)
class Settings:
    workers: int | None = None
    """Render processes at most. None is one per core, up to 16."""
    inbox_bytes: int = 2 << 30
    """Per run. Past it, records wait in the ranks' rings."""
    max_runs: int = 256
    idle_seconds: float = float("inf")
    """A run that logs nothing for this long has its sinks' processes closed until it logs again."""
    allowed_sinks: frozenset[str] | None = None
    """What clients may ask for. None allows every installed sink."""
    allowed_options: dict[str, frozenset[str]] = field(default_factory=dict)
    """By sink, the options that clients may set. They may set any of a sink that is not named."""
    fixed_options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By sink, options that win over the client's in the runs that have that sink."""
    sinks: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Sinks that every run gets. Their options win over all others."""

    def sinks_for(self, asked: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """What a run gets when it asks for these. Raises `ValueError` if it may not have them."""
        asked = sink_names.parse(asked)
        if self.allowed_sinks is not None:
            allowed = self.allowed_sinks | {sink_names.FILES, *self.sinks}
            for name in sorted(asked.keys() - allowed):
                raise ValueError(
                    f"sink {name!r:.80} is not allowed on this daemon; choose from {', '.join(sorted(allowed))}, "
                    "or ask its operator to add it to allowed_sinks"
                )
        for name, options in self.allowed_options.items():
            for option in sorted(asked.get(name, {}).keys() - options):
                raise ValueError(
                    f"option {option!r:.80} of sink {name!r} is not allowed on this daemon; leave it out, "
                    "or ask its operator to add it to allowed_options"
                )
        sink_names.check(asked, installed=True)
        return {
            name: asked.get(name, {}) | self.fixed_options.get(name, {}) | self.sinks.get(name, {})
            for name in asked | self.sinks
        }
