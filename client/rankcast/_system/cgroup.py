"""The memory limit of this process's container or batch job, at which the kernel kills it. psutil does not know it."""

import contextlib
from pathlib import Path, PurePosixPath

from rankcast_core.schema.figures import Figures

_NO_LIMIT = 1 << 62
_VERSION_1 = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
_VERSION_2 = "", "memory.max", "memory.current", "inactive_file"


def memory(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> Figures:
    """The lowest limit among the groups that hold this process, and that group's use. Empty if there is no limit."""
    groups = dict(line.split(":", 2)[1:] for line in membership.read_text().splitlines())
    controller, limit_file, use_file, cache = _VERSION_1 if "memory" in groups else _VERSION_2
    own, limits = PurePosixPath(groups[controller].lstrip("/")), []
    for group in (own, *own.parents):
        folder = root / controller / group
        with contextlib.suppress(OSError, ValueError):  # a container sees only some groups, and "max" is no limit
            limits.append((int((folder / limit_file).read_text()), folder))
    limit, folder = min(limits, default=(_NO_LIMIT, root))
    if limit >= _NO_LIMIT:
        return {}
    stats = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    used = int((folder / use_file).read_text()) - int(stats.get(cache, 0))  # the kernel drops that cache first
    return {"cgroup/memory_bytes": max(used, 0), "cgroup/memory_limit_bytes": limit}
