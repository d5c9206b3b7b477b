"""Whether a process that was noted earlier is still running, and how it ended. Only Linux says enough for that."""

import contextlib
import fcntl
import functools
import os
import select
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

Owner = TypeVar("Owner")
_PIDFD_GET_INFO, _PIDFD_EXIT, _PIDFD_INFO = 0xC040FF0B, 1 << 3, struct.Struct("=Q52xi")


def _stat(process: int | str) -> list[bytes]:
    """Its fields from the state on."""
    descriptor = os.open(f"/proc/{process}/stat", os.O_RDONLY)
    try:
        return os.read(descriptor, 4096).rpartition(b")")[2].split()
    finally:
        os.close(descriptor)


def fingerprint(pid: int) -> str:
    """`<boot and pid namespace>/<start time>`, which a later process with this id cannot have. Empty if it is gone."""
    with contextlib.suppress(OSError):
        state, *fields = _stat(pid)
        if state != b"Z":
            boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:13]
            return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}/{int(fields[18])}"
    return ""


@functools.cache
def _here() -> str:
    return fingerprint(os.getpid()).partition("/")[0]


class Handles(Generic[Owner]):
    """Processes whose end is awaited, each under whatever the caller knows it by."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._open: dict[int, tuple[int, Owner]] = {}

    def __len__(self) -> int:
        return len(self._open)

    def add(self, pid: int, noted: str, owner: Owner) -> None:
        """Does nothing if the process is not running here, or before Linux 5.3."""
        with contextlib.suppress(OSError, AttributeError):
            if is_running(pid, noted):
                self._open[handle := os.pidfd_open(pid)] = pid, owner
                self._poll.register(handle, select.POLLIN)

    def ended(self, seconds: float = 0) -> Iterator[tuple[Owner, int | None]]:
        """Sleep, unless one ends. Gives each that has, once, with its exit status."""
        for handle, _ in self._poll.poll(seconds * 1000) if self._open or seconds else ():
            pid, owner = self._open.pop(handle)
            status = _exit_status(pid, handle)
            self._poll.unregister(handle)
            os.close(handle)
            yield owner, status

    def close(self) -> None:
        while self._open:
            with contextlib.suppress(OSError):
                os.close(self._open.popitem()[0])


def _exit_status(pid: int, handle: int) -> int | None:
    """Of a process that has ended: the exit code, or minus the signal's number.

    `/proc` has it until the parent collects it. From then on the handle has, but only since Linux 6.15.
    """
    with contextlib.suppress(OSError, LookupError, ValueError):
        if (fields := _stat(pid))[0] == b"Z":
            return os.waitstatus_to_exitcode(int(fields[49]))
    with contextlib.suppress(OSError, ValueError):
        known, status = _PIDFD_INFO.unpack(fcntl.ioctl(handle, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_EXIT, 0)))
        return os.waitstatus_to_exitcode(status) if known & _PIDFD_EXIT else None
    return None


def is_computing(thread: int) -> bool:
    """Whether a thread of this process has a CPU or waits for one."""
    with contextlib.suppress(OSError):
        return _stat(f"self/task/{thread}")[0] == b"R"
    return False


def is_running(pid: int, noted: str) -> bool | None:
    """None if that cannot be seen from here, as on another host, or where `/proc` hides other users' processes."""
    if not _here() or noted.partition("/")[0] != _here():
        return None
    if found := fingerprint(pid):
        return found == noted
    return False if os.path.exists("/proc/1") else None
