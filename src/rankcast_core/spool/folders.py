"""This host's folders: rings in shared memory; overflow files and inboxes on local disk."""

import contextlib
import errno
import functools
import hashlib
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from rankcast_core import env
from rankcast_core.io.locks import Lock
from rankcast_core.spool import inbox_folder

_MEMORY = frozenset({"tmpfs", "ramfs"})
_NETWORK = frozenset({"nfs", "nfs4", "lustre", "gpfs", "cifs", "smb3", "beegfs", "ceph", "wekafs", "panfs"})
_LONGEST_SOCKET_PATH = 100
_RING = re.compile(r"[0-9a-f]{32}\.ring")


def run_tag(run: str, address: str | None = None) -> str:
    """Sixteen hex digits that stand for a run in file names. They begin the id of each of its streams."""
    return hashlib.sha256(os.fsencode(f"{address or ''}\0{run}")).hexdigest()[:16]


@dataclass(frozen=True)
class Spool:
    memory: Path
    disk: Path

    @classmethod
    def find(cls) -> "Spool":
        """From `RANKCAST_SPOOL` and `RANKCAST_STATE`, else private folders of this user. Creates them."""
        memory, disk = _named(env.SPOOL), _named(env.STATE)
        if disk is None and memory is not None:
            disk = memory
            if _file_system(memory) in _MEMORY | _NETWORK:
                disk = _private(_local_disk()) / f"spool-{run_tag(str(memory))}"
                disk.mkdir(exist_ok=True)
        disk = disk or _private(_local_disk())
        if memory is None:
            memory = _private(Path("/dev/shm")) if os.access("/dev/shm", os.W_OK) else disk
        return cls(memory, disk)

    @property
    def folders(self) -> tuple[Path, ...]:
        """Where rings may be. One goes to disk when shared memory is short."""
        return (self.memory,) if self.memory == self.disk else (self.memory, self.disk)

    def rings(self, tag: str = "") -> list[Path]:
        found: list[Path] = []
        for folder in self.folders:
            with contextlib.suppress(OSError):
                found += [folder / n for n in os.listdir(folder) if n.startswith(tag) and _RING.fullmatch(n)]
        return found

    def inbox_dir(self, run_dir: Path) -> Path:
        return self.disk / f"run-{run_tag(str(run_dir))}"

    def lock_inbox(self, run_dir: Path) -> Lock | None:
        """Become the run's one writer on this host, or return None if there is one."""
        return inbox_folder.lock(self.inbox_dir(run_dir), run_dir)

    def is_served(self, run_dir: Path) -> bool:
        """Whether a process on this host is writing the run."""
        return self.inbox_dir(run_dir).exists() and not Lock.is_free(self.inbox_dir(run_dir))

    def inbox_dirs(self) -> dict[Path, Path]:
        """Each with its run folder. A folder is rankcast's only if it is named after the run that it says it serves."""
        found = {path: inbox_folder.run_of(path) for path in sorted(self.disk.glob("run-" + "[0-9a-f]" * 16))}
        return {path: run_dir for path, run_dir in found.items() if run_dir and path == self.inbox_dir(run_dir)}

    def socket(self, run_dir: Path) -> Path:
        """Where a run's self-started daemon listens."""
        path = self.inbox_dir(run_dir) / "socket"
        if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
            return path
        return _private(Path("/tmp")) / f"{run_tag(str(path))}.socket"

    def environment(self) -> dict[str, str]:
        return {env.SPOOL.name: str(self.memory), env.STATE.name: str(self.disk)}


def check_room(folder: Path, size: int, *, spare: int, share: float) -> None:
    """Raise `OSError` unless `size` more bytes leave `spare` bytes free, or on a small disk that `share` of it."""
    usage = os.statvfs(folder)
    total, free = usage.f_blocks * usage.f_frsize, usage.f_bavail * usage.f_frsize
    if total and free < size + min(spare, total * share):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def _named(variable: env.Variable) -> Path | None:
    if (given := variable.path()) is None:
        return None
    path = Path(os.path.realpath(given))
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        message = f"{variable.name}={given} cannot be used ({error.strerror}); name another"
        raise OSError(error.errno, message) from error
    return path


def _private(parent: Path) -> Path:
    path = parent / f"rankcast-{os.getuid()}"
    path.mkdir(0o700, exist_ok=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise PermissionError(f"{path} belongs to someone else; set RANKCAST_SPOOL to a folder of your own")
    return path


def _local_disk() -> Path:
    """SQLite's WAL does not work over a network, and gigabytes of overflow do not belong in memory."""
    names = (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm")
    usable = [Path(os.path.realpath(name)) for name in names if name and os.access(name, os.W_OK)]
    if not usable:
        raise PermissionError("no temporary folder can be written; set RANKCAST_STATE to a folder on local disk")
    return min(usable, key=lambda path: (_file_system(path) in _NETWORK, _file_system(path) in _MEMORY))


@functools.lru_cache(maxsize=32)
def _file_system(path: Path) -> str:
    """The type of the file system under `path`, or "" where the system does not say."""
    try:
        with open("/proc/self/mounts", errors="replace") as file:
            mounts = {fields[1]: fields[2] for fields in map(str.split, file)}
    except (OSError, IndexError):
        return ""
    return next((mounts[str(p)] for p in (path, *path.parents) if str(p) in mounts), "")
