"""The collector, renderers and sinks. `Sink` and `Event` are public; everything else here is internal."""

from rankcast_core.runfolder.events import Event
from rankcast_daemon.sinks.base import Sink

__all__ = ["Event", "Sink"]
