"""Alerts as a run folder has them. An alert is written again whenever it changes, and its newest event stands."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from rankcast_core.runfolder.events import Event

ALERT = "alert"
NONFINITE, SPIKE, STRAGGLER, STALL, CRASH, USER = "nonfinite", "spike", "straggler", "stall", "crash", "user"
KINDS = (NONFINITE, SPIKE, STRAGGLER, STALL, CRASH, USER)
INFO, WARNING, ERROR = LEVELS = ("info", "warning", "error")

_FIELDS: dict[str, Any] = {
    "id": int,
    "kind": str,
    "level": str,
    "ranks": list,
    "step": int | None,
    "key": str | None,
    "message": str,
    "resolved": bool,
}


@dataclass(frozen=True, slots=True)
class Alert:
    """Something that went wrong in a run."""

    id: int
    """It numbers the alerts of one launch."""
    kind: str
    """One of "nonfinite", "spike", "straggler", "stall", "crash" and "user"."""
    level: str
    """One of "info", "warning" and "error"."""
    ranks: list[int]
    """Those at fault. It is empty if the evidence singles out none."""
    step: int | None
    key: str | None
    message: str
    """One line."""
    resolved: bool
    """Whether the job has recovered."""
    detail: str
    """The evidence, in lines of text: the ranks' values, their stacks or a traceback."""
    time: float
    """When the trouble began, in seconds since 1970 by the daemon's clock."""
    launch: int


def from_fields(fields: Any, time: float, launch: int) -> Alert | None:
    """None if they are damaged."""
    if not isinstance(fields, Mapping) or not all(isinstance(fields.get(name), it) for name, it in _FIELDS.items()):
        return None
    if not all(type(rank) is int for rank in fields["ranks"]):
        return None
    known = {name: fields.get(name) for name in _FIELDS}
    return Alert(**known, detail=str(fields.get("detail", "")), time=time, launch=launch)  # type: ignore[arg-type]


def of_event(event: Event) -> Alert | None:
    return from_fields(event.data.get(ALERT), event.time, event.launch) if event.kind == ALERT else None


def in_order(versions: Iterable[Alert]) -> list[Alert]:
    """The newest version of each alert, first cause first. A launch's crash is its last, whenever that was noticed."""
    newest = {(alert.launch, alert.id): alert for alert in versions}
    return sorted(newest.values(), key=lambda alert: (alert.launch, alert.kind == CRASH, alert.time, alert.id))


def as_line(alert: Alert) -> str:
    """What people are told, on a terminal or in a chat."""
    return f"{'resolved' if alert.resolved else alert.level} ({alert.kind}): {alert.message}"
