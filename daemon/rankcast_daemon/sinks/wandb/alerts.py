"""Alerts in a W&B run: an entry of its summary, and for news one of W&B's own alerts, which notify people."""

import re
from typing import Any

from rankcast_core.runfolder import alerts
from rankcast_core.runfolder.alerts import Alert
from rankcast_daemon.sinks import alert_news

_LEVELS = {alerts.WARNING: "WARN", alerts.ERROR: "ERROR"}
_TITLE_CHARACTERS, _TEXT_CHARACTERS = 63, 4000
_MENTION = re.compile("<(?=[!@#])")
"""W&B may pass an alert on to Slack, where `<!channel>` calls everyone."""


def give(run: Any, alert: Alert, *, is_news: bool, details: bool) -> None:
    """`run` is the SDK's."""
    text = alert_news.text(alert, details=details)
    run.summary[f"rankcast_alerts/{alert.id}"] = alert_news.clipped(text, _TEXT_CHARACTERS)
    if is_news:
        text = _MENTION.sub("<\u200b", text)
        run.alert(
            title=alert_news.clipped(text.partition("\n")[0], _TITLE_CHARACTERS),
            text=alert_news.clipped(text, _TEXT_CHARACTERS),
            level="INFO" if alert.resolved else _LEVELS.get(alert.level, "INFO"),
        )
