"""What a renderer gives back."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class File:
    suffix: str
    """With its dot, such as ".png"."""
    content: bytes


@dataclass(frozen=True)
class Rendered:
    kind: str
    """The kind of the event to write; `rankcast_core.runfolder.events.Event` lists what each carries."""
    data: dict[str, Any] = field(default_factory=dict)
    """Strict JSON."""
    file: File | None = None
    extras: dict[str, File] = field(default_factory=dict)
    """More files by role, named after the main one."""
    path: str | None = None
    """The caller's own name for the main file."""
    hints: dict[str, str] = field(default_factory=dict)
    """Advice for the user by topic. Each topic is shown once per key."""
    failures: list[str] = field(default_factory=list)
    """Why parts were left out, one entry per part. They are counted as failed."""
