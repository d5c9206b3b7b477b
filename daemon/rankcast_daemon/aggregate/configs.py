"""A run's config and `about`: whose value counts when ranks differ, and the events that tell of new values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rankcast_core import limits
from rankcast_core.runfolder import about
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.streams import StreamState

if TYPE_CHECKING:
    from rankcast_daemon.aggregate.run_state import RunState


def add_config(state: RunState, stream: StreamState, config: dict[str, Any]) -> None:
    launch = state.launches[stream.launch]
    for name, value in config.items():
        setter = launch.config_ranks.get(name)
        if setter is None or stream.rank <= setter:
            launch.config_ranks[name] = stream.rank
            if setter is None or repr(state.config.get(name)) != repr(value):  # 1, 1.0 and True are equal
                state.config[name] = launch.unannounced_config[name] = value
                state.changes.has_config = True


def add_about(state: RunState, stream: StreamState, fields: dict[str, Any]) -> None:
    """As for hyperparameters, the lowest rank has its way."""
    launch = state.launches[stream.launch]
    for path, value in about.entries(fields):
        setter = launch.about_ranks.get(name := "\0".join(path))
        if setter is None and len(launch.about_ranks) >= limits.ABOUT_ENTRIES:
            cause = f"a launch may have {limits.ABOUT_ENTRIES:,} final figures and rules; keep steps out of names"
            return state.fail(launch, path[0], cause)
        if setter is None or stream.rank <= setter:
            launch.about_ranks[name], state.changes.has_config = stream.rank, True
            for known in (state.about, launch.unannounced_about):
                about.merge(known, [(path, value)])


def announce(state: RunState, launch: Launch, wall_time: float) -> None:
    for kind, news in (("config", launch.unannounced_config), (about.ABOUT, launch.unannounced_about)):
        if news:
            state.changes.events.append({"kind": kind, "launch": launch.number, "time": wall_time, kind: news})
    state.changes.launches.add(launch)
    launch.unannounced_config, launch.unannounced_about = {}, {}
