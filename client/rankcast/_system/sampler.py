"""One rank's samples: its own figures, and if it is the one to report for its host, that host's and the environment."""

import errno
import socket
from typing import Any

from rankcast._system import environment
from rankcast._system.gpus import Gpus
from rankcast._system.host import Host
from rankcast._system.process import Process
from rankcast_core.schema.figures import Figures


class Sampler:
    """Of the samplers with one `seat`, a name for this launch on this host, one at a time reports for the host."""

    def __init__(self, seat: str, folder: str, argv: list[str]) -> None:
        self._seat, self._folder, self._argv = seat, folder, argv
        self._process, self._gpus = Process(), Gpus()
        self._claim: socket.socket | None = None
        self._host: Host | None = None
        self._untold: dict[str, Any] = {}
        self._process.read()  # rates need a start

    def claim_host(self) -> None:
        """Report for the host from now on, unless another rank does.

        The claim is a name in Linux's abstract namespace, on which nothing listens. Unlike a lock file it leaves
        nothing behind after a kill. Where there is no such namespace every rank reports, and the daemon keeps one.
        """
        if self._host is not None:
            return
        try:
            self._claim = socket.socket(socket.AF_UNIX)
            self._claim.bind(f"\0rankcast-{self._seat}")
        except OSError as error:
            self.release_host()
            if error.errno == errno.EADDRINUSE:
                return
        self._host = Host(self._folder)
        self._host.read()
        self._untold = {"environment": environment.describe(self._argv, self._gpus)}

    def release_host(self) -> None:
        if self._claim is not None:
            self._claim.close()

    def sample(self) -> dict[str, Any]:
        found = {"rank": _rounded(self._process.read() | self._gpus.of_process())}
        if self._host is not None:
            found["host"] = _rounded(self._host.read() | self._gpus.of_host())
        untold, self._untold = self._untold, {}
        return found | untold


def _rounded(figures: Figures) -> Figures:
    return {name: round(value, 1 if value < 1000 else None) for name, value in figures.items()}
