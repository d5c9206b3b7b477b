"""A sink from another package. It records scalars exactly once, and misbehaves while files beside the run say so."""

import errno
import os
import subprocess
import time

from rankcast_daemon import Sink


class Recorder(Sink):
    def __init__(self, run_dir, options, state):
        super().__init__(run_dir, options, state)
        self.misbehave("start")
        self.file = open(run_dir.parent / "recorded", "ab", buffering=0)  # noqa: SIM115
        self.file.truncate(state or 0)
        if options.get("helper"):
            print(subprocess.Popen(["sleep", "300"]).pid)

    def misbehave(self, call):
        order = self.run_dir.parent / call
        while order.exists():
            what = order.read_text()
            if what == "ENOSPC":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if what == "hang":
                (self.run_dir.parent / "hanging").touch()
            elif what:
                raise RuntimeError(what)
            time.sleep(0.02)

    def write(self, events):
        for event in events:
            if event.kind == "scalar":
                self.misbehave("write")
                if event.key == "poison":
                    raise RuntimeError("cannot take this")
                self.file.write(f"{event.key} {event.step}\n".encode())
            elif event.kind == "text":
                raise KeyError("text")

    def flush(self):
        self.misbehave("flush")
        return os.fstat(self.file.fileno()).st_size

    def close(self):
        self.misbehave("close")
        self.file.close()
        (self.run_dir.parent / "closed").write_text(repr(dict(self.options)))
