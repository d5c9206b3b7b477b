"""The scope of `rankcast daemon`: any number of runs, each a folder under one root."""

import contextlib
import os
import socket
import time
from pathlib import Path

from rankcast_core.protocol.records import Identity
from rankcast_core.runfolder import layout
from rankcast_core.schema import paths
from rankcast_core.spool.folders import Spool
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.server.router import Collector

_LONGEST_NAME = 1000


class RootScope:
    def __init__(self, root: Path) -> None:
        self.path = Path(os.path.realpath(root))
        self._addresses: set[str] = set()
        self._folders: dict[str, Path] = {}
        self._forget_at = 0.0

    def prepare(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path, os.W_OK | os.X_OK):
                raise PermissionError(13, "Permission denied")
        except OSError as error:
            message = f"the root {self.path} cannot be written by user {os.getuid()} ({error.strerror}); choose another"
            raise OSError(error.errno, message) from None

    def add_address(self, asked: str, bound: str) -> None:
        """Note where the daemon listens. A dead rank's ring on this host that names it is ours to deliver."""
        self._addresses |= {asked, bound}
        host, _, port = bound.removeprefix("tcp://").rpartition(":")
        names = ["127.0.0.1", "localhost"] if host in ("0.0.0.0", "127.0.0.1") else []
        names += ["[::1]", "localhost"] if host in ("[::]", "[::1]") else []
        names += [socket.gethostname()] if host in ("0.0.0.0", "[::]") else []
        self._addresses |= {f"tcp://{name}:{port}" for name in names}

    def folder(self, run: str) -> Path:
        # This runs on the loop and touches the root, so a thousand ranks that arrive together share one look.
        if time.monotonic() > self._forget_at:
            self._folders, self._forget_at = {}, time.monotonic() + TIMEOUTS.run_name
        if run not in self._folders:
            self._folders[run] = self._resolve(run)
        return self._folders[run]

    def _resolve(self, run: str) -> Path:
        name = paths.relative(run.lstrip("/"))
        if len(os.fsencode(run)) > _LONGEST_NAME or any(len(os.fsencode(part)) > 255 for part in name.parts):
            raise ValueError(f"the run name {run[:60]!r}... is too long; use a shorter one")
        if layout.PRIVATE in name.parts:
            raise ValueError(f"the run name {run!r} is inside another run's own files; use another")
        folder = layout.inside(self.path, self.path / name)
        if folder == self.path:
            raise ValueError(f"the run name {run!r} is the daemon's root itself; use a name under it")
        for own in sorted(paths.RESERVED):  # sinks write there without looking
            if (folder / own).is_symlink():
                layout.inside(self.path, folder / own)
        return folder

    def owns(self, identity: Identity) -> bool:
        return identity.address in self._addresses

    def on_leaving(self, keeps_inbox: bool) -> None:
        pass

    def recover(self, spool: Spool, collector: Collector) -> None:
        """Open the runs that an earlier daemon left unfinished under this root."""
        for run_dir in spool.inbox_dirs().values():
            if run_dir.is_relative_to(self.path):
                with contextlib.suppress(ValueError, OSError):
                    collector.open(run_dir)
