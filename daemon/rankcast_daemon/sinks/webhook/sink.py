"""Posts each piece of news about an alert once, as JSON that Slack accepts."""

from __future__ import annotations

import html
import json
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rankcast_core import limits
from rankcast_core.io.atomic_write import replace_file
from rankcast_core.runfolder import alerts, layout
from rankcast_core.runfolder.alerts import Alert
from rankcast_core.runfolder.events import Event
from rankcast_core.schema.sink_specs import BUILT_IN, WEBHOOK
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.sinks import alert_news
from rankcast_daemon.sinks.base import Sink, StartOver
from rankcast_daemon.sinks.webhook.hook import Hook

_CHARACTERS = 3500
_BARE_MENTION = re.compile(r"@(?=channel\b|here\b|everyone\b|all\b)", re.IGNORECASE)
"""Slack needs `<!channel>`, but other chats that take its format do not."""


@dataclass
class _Posted:
    """It is stored after each post. The sink's state is stored after a whole batch, which a failure repeats."""

    handled: dict[str, int] = field(default_factory=dict)
    """By alert, the number of the last news that was posted or left out."""
    open: list[str] = field(default_factory=list)
    """The alerts that the chat has been told of, and not of their end."""
    recent: list[tuple[float, str]] = field(default_factory=list)
    """The time, and the kind and level, of the posts that count towards a burst."""

    @staticmethod
    def path(run_dir: Path) -> Path:
        return run_dir / layout.PRIVATE / "webhook.posted"

    @classmethod
    def load(cls, run_dir: Path) -> _Posted:
        try:
            stored = cls(**json.loads(cls.path(run_dir).read_bytes()))
            handled = {name: int(number) for name, number in stored.handled.items()}
            return cls(handled, list(stored.open), [(float(at), topic) for at, topic in stored.recent])
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            return cls()

    def save(self, run_dir: Path) -> None:
        replace_file(self.path(run_dir), json.dumps(vars(self)).encode())


class WebhookSink(Sink):
    option_checks = BUILT_IN[WEBHOOK].options
    _takes_rows = True

    @classmethod
    def outputs(cls, run_dir: Path) -> Iterable[Path]:
        return [_Posted.path(run_dir)]

    def __init__(self, run_dir: Path, options: Mapping[str, Any], state: Any) -> None:
        super().__init__(run_dir, options, state)
        self._hook, self._posted = Hook(), _Posted.load(run_dir)
        if not isinstance(state, dict | None):
            raise StartOver
        self._seen: dict[str, Any] = state or {}

    def write(self, events: Sequence[Event]) -> None:
        for alert in filter(None, map(alerts.of_event, events)):
            number, name = alert_news.number(self._seen, alert), alert_news.name(alert)
            if number > self._posted.handled.get(name, 0):
                self._tell(alert, name, is_first=number == 1)
                self._posted.handled[name] = number
                self._posted.save(self.run_dir)

    def flush(self) -> Any:
        return self._seen

    def _tell(self, alert: Alert, name: str, *, is_first: bool) -> None:
        """Each kind and level has its own allowance, so that a flood of one cannot crowd out a crash."""
        posted, now, topic = self._posted, time.time(), f"{alert.level} ({alert.kind})"
        if alert.resolved and not is_first:
            if name in posted.open:
                self._hook.post(self._message(alert))
                posted.open.remove(name)
            return
        posted.recent = [post for post in posted.recent if abs(now - post[0]) < TIMEOUTS.webhook_burst]
        left = limits.WEBHOOK_POSTS - sum(about == topic for _, about in posted.recent)
        if left > 0:
            note = "\nMore alerts like this are left out for a while; `rankcast diagnose` lists them all."
            self._hook.post(self._message(alert, note if left == 1 else ""))
            posted.recent.append((now, topic))
            if not alert.resolved and name not in posted.open:
                posted.open.append(name)

    def _message(self, alert: Alert, note: str = "") -> dict[str, Any]:
        run = alert_news.outbound(self.run_dir.name)
        where = run if alert.launch == 1 else f"{run} (launch {alert.launch})"
        words = alert_news.text(alert, details=self.options.get("details", False))
        text = html.escape(alert_news.clipped(f"{where}: {words}", _CHARACTERS), quote=False)
        fields = {name: getattr(alert, name) for name in ("launch", "id", "kind", "level", "ranks", "step", "resolved")}
        fields |= {"key": alert.key and alert_news.outbound(alert.key), "time": alert.time, "run": run}
        plain = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        return {"text": _BARE_MENTION.sub("@\u200b", text) + note, **plain, "alert": fields}
