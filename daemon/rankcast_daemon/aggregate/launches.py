"""A launch is one start of the job. `joining` decides which launch a new stream belongs to."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from rankcast_core.errors import FormatError
from rankcast_core.runfolder import alerts, layout, outcomes
from rankcast_core.runfolder.kept import KEPT
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate.points import SCALAR
from rankcast_daemon.aggregate.routes import Routes
from rankcast_daemon.aggregate.streams import StreamState
from rankcast_daemon.aggregate.tracks import Track
from rankcast_daemon.diagnose.book import Book
from rankcast_daemon.diagnose.diagnosis import Diagnosis

RUNNING, CLOSED, INCOMPLETE = "running", "closed", "incomplete"
LEADING_KEYS = 32
"""How many of a launch's first keys stand for what it logs."""
_LISTED_RANKS, _LISTED_TRACEBACKS = 64, 4


@dataclass(eq=False)
class Launch:
    number: int
    id: str
    started: float
    world_size: int
    resume_step: int | None
    ranks: set[int] = field(default_factory=set)
    status: str = RUNNING
    last_step: int | None = None
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(layout.COUNTS, 0))

    outcome: str | None = None
    processes: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By rank: where it runs, and how it ended."""
    last_steps: dict[str, int] = field(default_factory=dict)
    """Of its leading keys."""

    timeout: float = 0.0
    join_window: float | None = None
    """As in `Identity`."""
    sinks: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_announced: bool = True
    """Whether its `launch` event is out. Its other events wait for that."""
    unannounced_config: dict[str, Any] = field(default_factory=dict)
    notes: list[dict[str, Any]] = field(default_factory=list)
    """Events that are no points, such as alerts, until the next sweep after its announcement."""
    config_ranks: dict[str, int] = field(default_factory=dict)
    """Which rank set each hyperparameter."""
    unannounced_about: dict[str, Any] = field(default_factory=dict)
    about_ranks: dict[str, int] = field(default_factory=dict)
    """Likewise for each entry of `about`."""
    jobs: dict[str, dict[str, str]] = field(default_factory=dict)
    """By host, what the launcher says of the job."""
    skipped: dict[str, int] = field(default_factory=dict)
    """Keys that a rank was not among the `ranks` for, with that rank."""
    partial: dict[str, int] = field(default_factory=dict)
    """For a key of each track of partial DTensors, how many ranks' parts make a value."""
    rank_value_bytes: int = 0
    kept: dict[int, list[list[Any]]] = field(default_factory=dict)
    """By rank, the step and path of each batch that it has stored."""
    watch: dict[str, Any] | None = None
    """None if no rank asked for a diagnosis. Else `stall_timeout`, and the `cases` that await a verdict."""
    alerts: list[dict[str, Any]] = field(default_factory=list)
    kept_causes: dict[int, dict[int, dict[int, dict[int, int]]]] = field(default_factory=dict)
    """By trouble, the step at which that began, stream and number: the size of each such batch."""
    kept_skipped: int = 0
    recorded: str | None = outcomes.RUNNING
    """The outcome that the last `end` event gave."""

    diagnosis: Diagnosis | None = None
    opened: float = 0.0
    began: float = 0.0
    """When its first rank called `init`, on our clock. That may be well before `opened`."""
    changed_ranks: dict[int, StreamState] = field(default_factory=dict)
    """Main streams that have come or gone since `endings.record` last looked."""
    has_news: bool = False
    """Whether its outcome may have changed since then."""
    streams: dict[int, StreamState] = field(default_factory=dict)
    mains: dict[int, StreamState] = field(default_factory=dict)
    tracks: dict[str, dict[str, Track]] = field(default_factory=dict)
    """By kind, then key. Several keys of scalars may have the same one."""
    host_figures: dict[str, dict[str, float]] = field(default_factory=dict)
    """By host, its newest system figures."""
    figure_periods: dict[str | int, int] = field(default_factory=dict)
    """By host or rank, the period in which its figures were last written."""
    routes: Routes | None = None
    busy: dict[Track, None] = field(default_factory=dict)
    """The tracks that have points."""

    @cached_property
    def book(self) -> Book:
        return Book(self.alerts)

    def summary(self, *, brief: bool = False) -> dict[str, Any]:
        """Its entry in `run.json`. That file is written often, so it lists only some ranks, the troubled ones first."""
        entry = {name: getattr(self, name) for name in _SUMMARY}
        entry |= {"ranks": sorted(self.ranks), "counts": dict(self.counts)}
        entry |= {"kept_skipped": self.kept_skipped} if self.kept_skipped else {}
        entry |= {} if self.join_window is None else {"optional_ranks": True}
        if self.processes or self.outcome:
            worst = sorted(self.processes.values(), key=_by_trouble)[: _LISTED_TRACEBACKS if brief else _LISTED_RANKS]
            for index, process in enumerate(worst):
                if index >= _LISTED_TRACEBACKS or brief:
                    worst[index] = {name: value for name, value in process.items() if name != "traceback"}
            entry |= {"outcome": self.outcome, "processes": worst, "last_steps": dict(self.last_steps)}
        if self.alerts:
            entry["alerts"] = [{name: it for name, it in alert.items() if name != "detail"} for alert in self.alerts]
        return entry

    @classmethod
    def from_summary(cls, entry: Any) -> Launch:
        """Raises `FormatError`."""
        try:
            if all(type(entry[name]) in types for name, types in _SUMMARY.items()):
                launch = cls(**{name: entry[name] for name in _SUMMARY})
                launch.ranks = set(map(int, entry["ranks"]))
                launch.counts = {name: int(entry["counts"].get(name, 0)) for name in layout.COUNTS}
                launch.kept_skipped = int(entry.get("kept_skipped", 0))
                launch.join_window = 0 if entry.get("optional_ranks") else None
                launch.processes = {process["rank"]: process for process in outcomes.processes_of(entry)}
                launch.last_steps = {key: int(step) for key, step in entry.get("last_steps", {}).items()}
                launch.alerts = [it for it in entry.get("alerts", ()) if alerts.from_fields(it, 0, 0)]
                launch.outcome = launch.recorded = entry.get("outcome") and str(entry["outcome"])
                if 0 < launch.number < 1 << 31 and 0 <= launch.started < 1e12:
                    return launch
        except (TypeError, KeyError, ValueError, AttributeError, OverflowError):
            pass
        raise FormatError(f"a launch in {layout.MANIFEST} is damaged; move that file away, or use another folder")

    def event(self) -> dict[str, Any]:
        details = {"id": self.id, "world_size": self.world_size, "resume_step": self.resume_step}
        details |= {} if self.resume_step is None else {"cut": "moment"}
        return {"kind": "launch", "launch": self.number, "time": self.started} | details

    @property
    def is_live(self) -> bool:
        return any(not stream.is_gone for stream in self.mains.values())

    @property
    def has_unannounced(self) -> bool:
        return bool(self.unannounced_config or self.unannounced_about)

    @property
    def is_unwritten(self) -> bool:
        return bool(self.busy or self.has_unannounced or self.notes or self.has_news or not self.is_announced)

    def awaits_ranks(self, now: float) -> bool:
        """Whether ranks that have not called `init` yet are still to be expected."""
        window = TIMEOUTS.first_point if self.join_window is None else self.join_window
        return bool(self.mains) and len(self.ranks) < self.world_size and now < self.opened + window

    @property
    def lacks_ranks(self) -> bool:
        """Whether some that must call `init` have not."""
        return len(self.ranks) < self.world_size and self.join_window is None

    def goes_on_beside(self, newer: Launch) -> bool:
        """Whether it has logged anything since `newer` began."""
        return any(newer.number in stream.beside for stream in self.streams.values())

    def listener(self) -> StreamState | None:
        """Its lowest rank that will still make an offer."""
        return next((stream for _, stream in sorted(self.mains.items()) if not stream.is_gone), None)

    def pacing_track(self) -> Track | None:
        """The key by which ranks' progress is compared: the one that most of them log, and log most often."""
        tracks = self.tracks.get(SCALAR) or next((it for kind, it in self.tracks.items() if kind != KEPT), {})
        leading = [track for track in islice(tracks.values(), LEADING_KEYS) if track.positions]
        return max(leading, key=lambda t: (t.calls * (len(t.positions) > 1), t.calls, -t.furthest), default=None)

    def update_status(self, changed: StreamState | None = None) -> None:
        self.has_news = True
        if changed is not None and not changed.is_child:
            self.changed_ranks[changed.rank] = changed
        if self.is_live:
            self.status = RUNNING
        elif self.mains:
            self.status = CLOSED if all(stream.state == CLOSED for stream in self.mains.values()) else INCOMPLETE
        elif self.status == RUNNING and all(stream.is_gone for stream in self.streams.values()):
            self.status = INCOMPLETE


_SUMMARY: dict[str, tuple[type, ...]] = {
    "number": (int,),
    "id": (str,),
    "started": (int, float),
    "world_size": (int,),
    "resume_step": (int, type(None)),
    "ranks": (list,),
    "status": (str,),
    "last_step": (int, type(None)),
    "counts": (dict,),
}


def _by_trouble(process: dict[str, Any]) -> tuple[int, float, int]:
    order = {outcomes.FAILED: 0, outcomes.INTERRUPTED: 0, outcomes.LOST: 1, outcomes.RUNNING: 2}
    return order.get(process["outcome"], 3), process.get("ended") or 0, process["rank"]
