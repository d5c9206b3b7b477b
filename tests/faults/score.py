"""Judging a job's alerts, and all jobs against the targets."""

import statistics
from collections import Counter
from dataclasses import dataclass

from rankcast_core.runfolder.alerts import INFO, NONFINITE, SPIKE

RIGHT, MISSED, WRONG, QUIET, NOISY, BROKEN = "right", "missed", "WRONG", "quiet", "NOISY", "BROKEN"
TARGETS = {"nonfinite": 2, "spike": None, "crash": 2, "quarter": 30, "tenth": 120, "stall": 60}
"""Seconds from a fault to its alert."""
SHARE_RIGHT = 0.95


@dataclass
class Result:
    name: str
    score: str
    """`BROKEN` means that the job did not run as planned, and so says nothing of the verdict."""
    said: str
    is_fault: bool
    target: str | None = None
    seconds: float | None = None

    @property
    def is_late(self):
        limit = TARGETS.get(self.target)
        return self.score == RIGHT and bool(limit and self.seconds) and self.seconds > limit

    @property
    def passed(self):
        return self.score in (RIGHT, QUIET) and not self.is_late

    def __str__(self):
        seconds = "" if self.seconds is None else f"{self.seconds:.1f} s"
        return f"{'LATE' if self.is_late else self.score:6} {self.name:34} {seconds:>7}  {self.said}"


def is_right(job, alert):
    has_step = alert.kind not in (NONFINITE, SPIKE) or not job.is_traceable or alert.step == job.step
    has_ranks = sorted(alert.ranks) == job.to_blame or not (job.is_traceable or alert.ranks)
    return alert.level != INFO and alert.kind in job.kinds and has_ranks and has_step


def _told(alert):
    return f"{alert.level} {alert.kind} {alert.ranks} step {alert.step}: {alert.message}"


def of_fault(job, alerts, versions):
    """The score and its reason. `alerts` are those that stand, and `versions` all that were ever written."""
    for alert in versions:
        if set(alert.ranks) - set(job.to_blame):
            return WRONG, f"at fault: {job.to_blame}; got {_told(alert)}"
    first = next((alert for alert in alerts if alert.level != INFO), None)
    said = _told(first) if first else "no alert above info"
    if not job.kinds or (first and is_right(job, first)):
        return RIGHT, said
    return MISSED, f"wanted {' or '.join(job.kinds)} {job.to_blame} step {job.step}; got {said}"


def of_healthy(job, alerts, versions):
    beyond = [alert for alert in versions if alert.level != INFO]
    beyond += [alert for alert in alerts if not alert.resolved] + alerts[job.infos :]
    return (NOISY, _told(beyond[0])) if beyond else (QUIET, "; ".join(map(_told, alerts)))


def table(results):
    """Rows of a measure, its figure, its target and whether that is met."""
    counts, faults = Counter(result.score for result in results), sum(result.is_fault for result in results)
    healthy = len(results) - faults
    rows = [
        ("Right", f"{counts[RIGHT]} of {faults}", f"{SHARE_RIGHT:.0%}", counts[RIGHT] >= SHARE_RIGHT * faults),
        ("An innocent rank named", str(counts[WRONG]), "0", not counts[WRONG]),
        ("Healthy jobs quiet", f"{counts[QUIET]} of {healthy}", "all", counts[QUIET] == healthy),
        ("Jobs that did not run as planned", str(counts[BROKEN]), "0", not counts[BROKEN]),
    ]
    for name, limit in TARGETS.items():
        if timed := [it for it in results if it.target == name and it.score == RIGHT and it.seconds is not None]:
            times = [result.seconds for result in timed]
            figure = f"median {statistics.median(times):.1f} s, most {max(times):.1f} s, of {len(times)}"
            is_met = not any(result.is_late for result in timed)
            rows.append((f"Time to the alert: {name}", figure, f"{limit} s" if limit else "none", is_met))
    return rows
