"""Turning the alerts of the rules in `diagnose`, and the user's own, into events and notices."""

from collections.abc import Callable
from functools import partial

from rankcast_core import limits
from rankcast_core.protocol import wire
from rankcast_core.runfolder import alerts, outcomes
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate import watching
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.notices import Notices
from rankcast_daemon.aggregate.streams import StreamState
from rankcast_daemon.diagnose.evidence import Finding


def add_alert(launch: Launch, stream: StreamState, alert: tuple[str, str, float], now: float) -> str:
    """The user's own. Returns why it was refused, if it was."""
    message, level, time = alert
    finding = Finding(
        alerts.USER, level, [stream.rank], stream.last_step, None, message, "", min(time + stream.skew, now)
    )
    launch.book.wall_offset = launch.book.wall_offset or -stream.skew  # before the first sweep has set it
    if launch.book.write(finding) is None:
        return f"it is past the limit of {limits.ALERTS:,} alerts in a launch; log what happens often with text()"
    return ""


def review(
    launch: Launch, notices: Notices, note: Callable[..., None], now: float, wall_time: float, force: bool
) -> None:
    """Ask the rules, and pass on what they say. `note` is `RunState.note`."""
    launch.book.wall_offset = wall_time - now
    diagnosis, is_over = launch.diagnosis, not launch.is_live
    if diagnosis and launch.is_announced and (not is_over or launch.has_news):
        is_hurried = force or any(stream.is_waiting for stream in launch.mains.values())
        is_final = is_over and not launch.busy
        try:
            diagnosis.review(now, partial(watching.values_at, launch), is_hurried=is_hurried, is_final=is_final)
        except Exception as error:  # records must go on flowing
            launch.diagnosis = launch.watch = None
            notices.post(f"the diagnosis failed ({error!r}), so this launch gets no more alerts. Logging goes on.")
    changed, launch.book.changed = launch.book.changed, []
    for fields, is_news in changed:
        note(launch, alerts.ALERT, time := fields.pop("time"), {alerts.ALERT: fields})
        if is_news and (alert := alerts.from_fields(fields, time, launch.number)) and _has_reader(launch, alert):
            who = f"rank {alert.ranks[0]}: " if alert.kind == alerts.USER and launch.world_size > 1 else ""
            notices.post(who + alerts.as_line(alert))


def _has_reader(launch: Launch, alert: alerts.Alert) -> bool:
    """A lone rank has printed its own traceback, and a dead launch's alert would turn up on the next one's terminal."""
    if alert.kind == alerts.CRASH and launch.world_size == 1:
        return False
    return any(stream.state != wire.DEAD for stream in launch.mains.values())


def holds(launch: Launch, stream: StreamState, notices: Notices, now: float) -> bool:
    """Whether a failing rank should stay a moment. Its exit ends the job, and rank zero has a verdict to print."""
    diagnosis = launch.diagnosis
    if diagnosis is None or stream.outcome != outcomes.FAILED or not launch.is_live:
        return False
    return (not diagnosis.has_verdict or bool(notices)) and now < diagnosis.endings_changed_at + TIMEOUTS.verdict
