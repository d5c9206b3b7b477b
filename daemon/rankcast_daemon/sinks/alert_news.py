"""What of an alert may leave the run folder, and which of its changes are worth telling someone."""

from typing import Any

from rankcast_core.runfolder import alerts
from rankcast_core.runfolder.alerts import Alert
from rankcast_daemon.sinks import errors


def name(alert: Alert) -> str:
    """The same for all its versions, and unique in the run."""
    return f"{alert.launch}.{alert.id}"


def number(seen: dict[str, Any], alert: Alert) -> int:
    """Which piece of news about the alert this version is, from 1. It is 0 if only the wording or evidence changed.

    Give it every version in order. `seen` is JSON data that it keeps up to date, for the sink's state.
    """
    count, before = seen.get(name(alert), (0, None))
    now = [alert.level, sorted(alert.ranks)] if not alert.resolved else []
    if now == before:
        return 0
    seen[name(alert)] = [count + 1, now]
    return int(count) + 1


def text(alert: Alert, *, details: bool) -> str:
    """Its one line. Stacks and tracebacks follow only for a sink whose `details` option is on."""
    line = alerts.as_line(alert)
    return outbound(f"{line}\n\n{alert.detail}" if details and alert.detail else line)


def outbound(words: str) -> str:
    """With secrets masked, and fit for UTF-8."""
    return errors.redact(words).encode(errors="backslashreplace").decode()


def clipped(words: str, characters: int) -> str:
    return words if len(words) <= characters else words[: characters - 1] + "…"
