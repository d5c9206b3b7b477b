"""Keeping each rank's and host's newest system figures, and choosing which samples become events."""

import math

from rankcast_core import limits
from rankcast_core.protocol.records import SystemRecord
from rankcast_core.runfolder.system import ENVIRONMENT, SYSTEM
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.aggregate.streams import StreamState

_LAST = -1


def add(state: RunState, stream: StreamState, record: SystemRecord) -> None:
    if stream.is_child:
        return
    launch, host = state.launches[stream.launch], stream.process.get("host", "")
    if record.environment and host not in launch.host_figures:
        fields = {"host": host, "rank": stream.rank, ENVIRONMENT: record.environment}
        state.note(launch, ENVIRONMENT, record.time, fields)
    stream.figures = record.of_rank or stream.figures
    if record.of_host or record.environment:
        launch.host_figures[host] = record.of_host
    if state.is_idle and not record.is_last:  # a line would start the run's exporters again
        return
    # Ranks sample on the clock's round times, and may wake a little early.
    sample = int(record.time / TIMEOUTS.figures + 0.05)
    period = _LAST if record.is_last else sample // math.ceil(launch.world_size / limits.UNTHINNED_RANKS)
    for source, rank, figures in ((host, {}, record.of_host), (stream.rank, {"rank": stream.rank}, record.of_rank)):
        if figures and launch.figure_periods.get(source) != period:
            launch.figure_periods[source] = period
            state.note(launch, SYSTEM, record.time, {"host": host, **rank, "figures": figures})
