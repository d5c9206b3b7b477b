"""How the daemon's own processes are started: render workers and exporters."""

import os
import sys
from subprocess import PIPE, Popen
from typing import Any

# glibc would give each picture's buffers back to the kernel, and fault them in again for the next.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(24 << 20)}


class ChildProcess:
    """Runs a module's `main`. Reading `replies` never waits: it gives None if there is nothing yet."""

    def __init__(self, module: str, *arguments: str, **options: Any) -> None:
        # Not `-m`, which would put the working directory, with a user's `wandb/` or `tensorboard.py`, on the path.
        boot = f"import sys; sys.path[:] = filter(None, sys.path); from {module} import main; main()"
        command = [sys.executable, "-c", boot, *arguments]
        env = _KEEP_MEMORY | os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        self.process = Popen(command, stdin=PIPE, stdout=PIPE, bufsize=0, env=env, **options)
        assert self.process.stdin and self.process.stdout
        self.orders, self.replies = self.process.stdin, self.process.stdout
        os.set_blocking(self.replies.fileno(), False)
