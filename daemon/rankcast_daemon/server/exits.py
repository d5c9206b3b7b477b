"""How the ranks on the daemon's own host have exited, which tells a killed rank from those that were then ended."""

from rankcast_core.io import processes
from rankcast_daemon.aggregate import watching
from rankcast_daemon.aggregate.run_state import RunState
from rankcast_daemon.aggregate.streams import StreamState

_MOST = 64


class Exits:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._watched: processes.Handles[StreamState] = processes.Handles()
        for stream in state.streams.values():
            self.watch(stream)

    def watch(self, stream: StreamState) -> None:
        pid, noted = stream.process.get("pid", 0), stream.process.get("fingerprint", "")
        if self._state.launches[stream.launch].diagnosis and not stream.is_gone and len(self._watched) < _MOST:
            self._watched.add(pid, noted, stream)

    def collect(self, now: float) -> None:
        for stream, status in self._watched.ended():
            if watching.note_exit(self._state.launches[stream.launch], stream, status, now):
                self._state.touch(stream)

    def close(self) -> None:
        self._watched.close()
