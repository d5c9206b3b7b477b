"""The open runs' alerts, as Prometheus series."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from rankcast_core.runfolder import alerts, outcomes

_ACCUSED = 16
"""Series that name a rank, for each run."""


def alert_metrics(launches_by_run: Mapping[str, list[dict[str, Any]]]) -> Iterator[Metric]:
    """The total is a gauge too: an alert whose level is raised leaves one series for another."""
    labels = ["run", "kind", "level"]
    total = GaugeMetricFamily("rankcast_alerts", "Alerts of all launches, resolved or not.", labels=labels)
    still_open = GaugeMetricFamily(
        "rankcast_alerts_open", "Unresolved alerts of the newest launch, and of others that are running.", labels=labels
    )
    accused = GaugeMetricFamily(
        "rankcast_rank_at_fault", f"1 for the first {_ACCUSED} that open alerts name.", labels=["run", "kind", "rank"]
    )
    for run, launches in launches_by_run.items():
        newest = max((launch["number"] for launch in launches), default=0)
        current = {newest, *(launch["number"] for launch in launches if launch.get("outcome") == outcomes.RUNNING)}
        found = alerts.in_order(
            alert
            for launch in launches
            for fields in launch.get("alerts", ())
            if (alert := alerts.from_fields(fields, fields["time"], launch["number"]))
        )
        unresolved = [alert for alert in found if alert.launch in current and not alert.resolved]
        open_counts = Counter((alert.kind, alert.level) for alert in unresolved)
        for group, count in Counter((alert.kind, alert.level) for alert in found).items():
            total.add_metric([run, *group], count)
            still_open.add_metric([run, *group], open_counts[group])
        named = dict.fromkeys((alert.kind, str(rank)) for alert in unresolved for rank in alert.ranks)
        for group in list(named)[:_ACCUSED]:
            accused.add_metric([run, *group], 1)
    yield from (total, still_open, accused)
