"""Alerts as text. Each has a tag of its own, because a point erases its tag's later ones in the default loader.

No resume cuts such a tag, so the alerts of earlier launches stay.
"""

import re
import zlib

from rankcast_core.runfolder import alerts
from rankcast_core.runfolder.events import Event
from rankcast_daemon.sinks import alert_news
from rankcast_daemon.sinks.tensorboard import hiding, summaries
from rankcast_daemon.sinks.tensorboard.tags import Tags


def record(event: Event, tags: Tags, shown: dict[str, int], *, details: bool) -> bytes | None:
    """None if the alert is damaged, or reads as it did. `shown` is kept up to date, for the sink's state."""
    if (alert := alerts.of_event(event)) is None:
        return None
    text, step = alert_news.text(alert, details=details), alert.step or 0
    checksum = zlib.crc32(f"{step} {text}".encode())
    if shown.get(name := alert_news.name(alert)) == checksum:
        return None
    shown[name] = checksum
    return as_typed(event, text, step, tags.of(alerts.ALERT, f"rankcast_alerts/{name}_{alert.kind}"))


def as_typed(event: Event, text: str, step: int, tag: str) -> bytes:
    """A block of code is the only Markdown that shows as typed. Nothing in the text is long enough to close it."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    point = Event("text", event.launch, event.time, step=step, data={"text": f"{fence}\n{text}\n{fence}"})
    return hiding.of_launch(event.launch, summaries.summary(point, tag))
