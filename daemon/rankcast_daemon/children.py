"""The environment of the daemon's own processes: render workers and exporters."""

from __future__ import annotations

import os


def environment() -> dict[str, str]:
    # glibc would give each picture's buffers back to the kernel, and fault them in again for the next.
    keeps_memory = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(24 << 20)}
    return keeps_memory | dict(os.environ) | {"OPENBLAS_NUM_THREADS": "1"}
