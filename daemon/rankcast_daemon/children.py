"""How the daemon's own processes are started: render workers and exporters."""

from __future__ import annotations

import os
import sys


def command(module: str) -> list[str]:
    """Not `-m`, which would put the working directory, with a user's `wandb/` or `tensorboard.py`, on the path."""
    boot = f"import sys; sys.path[:] = filter(None, sys.path); from {module} import main; main()"
    return [sys.executable, "-c", boot]


def environment() -> dict[str, str]:
    # glibc would give each picture's buffers back to the kernel, and fault them in again for the next.
    keeps_memory = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(24 << 20)}
    return keeps_memory | dict(os.environ) | {"OPENBLAS_NUM_THREADS": "1"}
