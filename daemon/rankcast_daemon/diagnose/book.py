"""A launch's alerts: their numbers, their newest versions, and which of those are still to be written."""

from collections import Counter
from typing import Any

from rankcast_core import limits
from rankcast_core.runfolder.alerts import USER
from rankcast_core.schema.secrets import mask
from rankcast_daemon.base.terminal import printable, printable_lines
from rankcast_daemon.diagnose.evidence import Finding

Fields = dict[str, Any]

_MOST_OF_A_KIND = 20
_LISTED_USERS = 20
_DETAIL_CHARACTERS = 20_000


class Book:
    def __init__(self, alerts: list[Fields]) -> None:
        """`alerts` is the launch's own list, which is stored with it."""
        self.alerts = alerts
        self.wall_offset = 0.0
        """From our clock to seconds since 1970."""
        self.changed: list[tuple[Fields, bool]] = []
        """Each new version, and whether it is news to a person."""

    def open(self, kind: str) -> Fields | None:
        return next((it for it in reversed(self.alerts) if it["kind"] == kind and not it["resolved"]), None)

    def has(self, kind: str, level: str) -> bool:
        return any((it["kind"], it["level"]) == (kind, level) for it in self.alerts)

    def write(self, finding: Finding, alert: Fields | None = None) -> Fields | None:
        """Raise an alert, or correct `alert`. None if the launch has too many of its kind."""
        message = printable(" ".join(mask(finding.message).split()))  # it quotes users' text, and leaves the host
        detail = printable_lines(finding.detail[:_DETAIL_CHARACTERS])
        fields: Fields = finding._asdict() | {"message": message, "detail": detail, "resolved": False}
        if alert is not None:
            del fields["time"]
            self.change(alert, **fields)
            return alert
        counts = Counter(it["kind"] for it in self.alerts)
        number = max((it["id"] for it in self.alerts), default=0) + 1
        if finding.kind == USER:
            if number - len(self.alerts) + counts[USER] > limits.ALERTS:
                return None
            if counts[USER] >= _LISTED_USERS:  # it never changes, so its event is enough
                self.alerts.remove(next(it for it in self.alerts if it["kind"] == USER))
        elif counts[finding.kind] >= _MOST_OF_A_KIND:
            return None
        elif counts[finding.kind] == _MOST_OF_A_KIND - 1:
            fields["message"] += f" (this launch raises no further {finding.kind} alerts)"
        self.alerts.append(alert := {"id": number} | fields | {"time": finding.time + self.wall_offset})
        self.changed.append((dict(alert), True))
        return alert

    def change(self, alert: Fields, **fields: Any) -> None:
        if differing := {name for name, value in fields.items() if alert.get(name) != value}:
            alert.update(fields)
            self.changed.append((dict(alert), not differing.isdisjoint(("ranks", "level", "resolved"))))
