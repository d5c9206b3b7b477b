"""Getting a parcel's bytes into the inbox: straight from the rank's files on this host, else on credit over the wire.

"This host" means only that a file named after the stream is in our own spool. No path is taken from the wire.
"""

import contextlib
import io
import os
import stat
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from rankcast_core.errors import FormatError
from rankcast_core.faults import fault_point
from rankcast_core.protocol import wire
from rankcast_core.spool import ring_reader
from rankcast_core.spool.folders import Spool, check_room
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.store.reusable_files import ReusableFiles

_LOCAL_BYTES = 32 << 20
"""One offer copies about this much at most, and for `TIMEOUTS.local_copy`, so that it does not hold up other runs."""
_PIECE_BYTES = 1 << 20
_MOST_WANTED = 256
_SPARE_DISK = 32 << 20


class ParcelFetcher:
    """The parcels of one offer. A file that is half there is continued by the next."""

    def __init__(self, spool: Spool, reusable: ReusableFiles, offer: wire.Offer, frames: Sequence[bytes]) -> None:
        self.wanted: list[list[int]] = []
        self._spool, self._reusable, self._folder, self._stream = spool, reusable, reusable.folder, offer.stream
        self._local_left, self._credit = _LOCAL_BYTES, wire.CREDIT_BYTES
        self._seconds_left = TIMEOUTS.local_copy
        self._chunks: dict[tuple[int, ...], bytes] = {}
        with contextlib.suppress(TypeError):
            self._chunks = dict(zip(map(tuple, offer.chunks), frames, strict=False))

    @property
    def is_spent(self) -> bool:
        return min(self._credit, self._local_left, self._seconds_left) <= 0 or len(self.wanted) >= _MOST_WANTED

    @fault_point("fetch a parcel")
    def fetch(self, offset: int, number: int, position: int, size: int) -> str | None:
        """The name of the record's file once it is whole. Raises `OSError`, or `FormatError` if it never can be."""
        name = f"{self._stream}-{offset}"
        target = f"{self._folder}/{name}"
        try:
            have = os.stat(target).st_size
        except FileNotFoundError:
            have = 0
        if have < size and not self.is_spent:
            source = self._open(number)
            if source is None:
                have = self._over_the_wire(target, have, offset, number, position, size)
            else:
                try:
                    have = self._from_file(source, target, have, number, position, size)
                finally:
                    os.close(source)
        return name if have >= size else None

    def _open(self, number: int) -> int | None:
        name = ring_reader.parcel_name(self._stream, number) if number else f"{self._stream}.ring"
        for folder in self._spool.folders:
            with contextlib.suppress(OSError):
                fd = os.open(f"{folder}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                if stat.S_ISREG(os.fstat(fd).st_mode):
                    return fd
                os.close(fd)
        return None

    def _from_file(self, source: int, target: str, have: int, number: int, position: int, size: int) -> int:
        found = os.fstat(source)
        if found.st_size < position + size:
            raise FormatError("its file in the spool is cut short")
        if number and not have and not position and found.st_size == size:
            with contextlib.suppress(OSError):
                os.link(self._spool.disk / ring_reader.parcel_name(self._stream, number), target, follow_symlinks=False)
                return size
        end = min(size, have + _LOCAL_BYTES)
        self._local_left -= end - have
        spare = self._reusable.take(size) if not have and end == size else None
        if spare is None:
            self._check_room(end - have)
        began = time.monotonic()
        with open(os.open(spare or target, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file:
            file.seek(have)
            while have < end:
                have += _copy(source, file, position + have, end - have if spare else min(end - have, _PIECE_BYTES))
                # A new file may fill ten times slower than usual, so the next offer goes on with it.
                # A reused file always fills quickly, and must be finished now: it gets its name only when whole.
                if spare is None and time.monotonic() - began > self._seconds_left:
                    break
        self._seconds_left -= time.monotonic() - began
        if spare is not None:
            os.rename(spare, target)  # only now, since a parcel of the right size counts as whole
        return have

    def _over_the_wire(self, target: str, have: int, offset: int, number: int, position: int, size: int) -> int:
        chunk = self._chunks.get((offset, have))
        if chunk is not None:
            if not chunk:
                raise FormatError("its file in the rank's spool is lost")
            self._check_room(len(chunk))
            with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as file:
                have += file.write(chunk[: size - have])
        if have < size:
            asked = min(size - have, self._credit)
            self._credit -= asked
            self.wanted.append([offset, have, number, position + have, asked])
        return have

    def _check_room(self, size: int) -> None:
        """Leave room for the database and for rendered files, without which the inbox could never empty."""
        try:
            check_room(Path(self._folder), size, spare=_SPARE_DISK, share=1 / 4)
        except OSError:
            self._reusable.clear()
            raise


def _copy(source: int, target: io.FileIO, position: int, size: int) -> int:
    if sys.platform == "linux":
        copied = os.sendfile(target.fileno(), source, position, size)
    else:
        copied = target.write(os.pread(source, size, position))
    if not copied:
        raise FormatError("its file in the spool is cut short")
    return copied
