"""The batches of `run.keep` as a run folder has them."""

from dataclasses import dataclass
from pathlib import Path

from rankcast_core.runfolder import layout
from rankcast_core.runfolder.events import Event

KEPT = "kept"
"""The kind of their events, and the name of their folder."""


@dataclass(frozen=True, slots=True)
class Kept:
    """One batch that a rank stored when it went wrong."""

    step: int
    rank: int
    path: Path
    """An `.npz`, with one array for each name."""
    picture: Path | None
    """A PNG of those that look like pictures."""
    time: float
    launch: int


def path(key: str, step: int, rank: int, launch: int, repeat: int) -> str:
    name = f"step-{step}-rank-{rank}" + (f"-launch-{launch}" if launch > 1 else "") + (f"-{repeat}" if repeat else "")
    return "/".join([KEPT, *layout.key_folder(key).parts[1:], f"{name}.npz"])


def of_event(event: Event) -> Kept:
    """Raises `ValueError` if it is damaged."""
    if event.path is None or type(rank := event.data.get("rank")) is not int:
        raise ValueError("the kept batch is damaged")
    return Kept(event.step, rank, event.path, event.files.get("picture"), event.time, event.launch)
