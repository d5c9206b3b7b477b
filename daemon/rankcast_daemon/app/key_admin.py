"""The daemon's side of a keys folder: making keys, and following the allow-list. See `rankcast_core.transport.keys`."""

import logging
import os
import re
import threading
import time
from pathlib import Path

import zmq

from rankcast_core.timeouts import TIMEOUTS
from rankcast_core.transport import keys

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")

log = logging.getLogger("rankcast")


def create(folder: Path) -> bool:
    """Make the daemon's pair and a first client. False if the folder has them already. Raises `ValueError`."""
    if (folder / keys.SERVER_SECRET).exists():
        keys.load(folder / keys.SERVER_SECRET)
        return False
    first = folder / keys.ALLOWED / "client.key"
    _check_absent("name an empty folder", folder / keys.SERVER_PUBLIC, folder / keys.CLIENT_SECRET, first)
    _make_folders(folder, first.parent)
    server = zmq.curve_keypair()
    _write_client(folder, server[0], first)
    _write(folder / keys.SERVER_SECRET, *server)  # last, since it says that the folder is whole
    return True


def add_client(folder: Path, name: str) -> Path:
    """Make and allow another client. Returns the folder to hand over. Raises `ValueError`."""
    own, entry = folder / keys.CLIENTS / name, folder / keys.ALLOWED / f"{name}.key"
    _check_absent("choose another name", own, entry)
    server = keys.load(folder / keys.SERVER_SECRET)[0].encode()
    _make_folders(own.parent, own, entry.parent)
    _write_client(own, server, entry)
    return own


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r:.80} cannot name a client; use up to 64 letters, digits and . _ @ -")


def _check_absent(cure: str, *paths: Path) -> None:
    for path in filter(os.path.lexists, paths):
        raise ValueError(f"{path} exists, and keys are never overwritten; {cure}")


def _make_folders(*folders: Path) -> None:
    for folder in folders:
        folder.mkdir(0o700, parents=True, exist_ok=True)


def _write_client(folder: Path, server: bytes, entry: Path) -> None:
    public, secret = zmq.curve_keypair()
    _write(folder / keys.SERVER_PUBLIC, server)
    _write(folder / keys.CLIENT_SECRET, public, secret)
    _write(entry, public)


def _write(path: Path, public: bytes, secret: bytes = b"") -> None:
    # pyzmq's own writer overwrites, and leaves secrets readable by all.
    lines = [f"# A ZeroMQ CURVE certificate for rankcast. {'Keep it secret.' if secret else 'It is public.'}"]
    lines += ["metadata", "curve", f'    public-key = "{public.decode()}"']
    lines += [f'    secret-key = "{secret.decode()}"'] if secret else []
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write("\n".join(lines) + "\n")


class AllowList:
    """The public keys in `allowed/`. Raises `ValueError` if that cannot be listed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / keys.ALLOWED
        self._damaged: set[str] = set()
        try:
            self._names = self._read()
        except OSError as error:
            raise ValueError(f"{self._folder} cannot be read ({error.strerror}); `rankcast keygen` makes it") from None

    def __contains__(self, key: object) -> bool:
        return key in self._names

    def __len__(self) -> int:
        return len(self._names)

    def follow(self) -> None:
        """Take up changes from now on. A thread does it, since the folder may be on a file system that hangs."""
        threading.Thread(target=self._follow, name="rankcast-allow-list", daemon=True).start()

    def _follow(self) -> None:
        while True:
            time.sleep(TIMEOUTS.refresh)
            try:
                names = self._read()
            except FileNotFoundError:
                names = {}
            except OSError:
                continue
            if names != self._names:
                self._names = names
                log.info("the allow-list has changed", extra={"clients": sorted(names.values())})

    def _read(self) -> dict[str, str]:
        names, damaged = {}, set()
        for name in sorted(name for name in os.listdir(self._folder) if name.endswith(".key")):
            try:
                names[keys.load(self._folder / name)[0]] = name.removesuffix(".key")
            except ValueError as error:
                damaged.add(name)
                if name not in self._damaged:
                    log.warning("an entry of the allow-list is left out", extra={"error": str(error)})
        self._damaged = damaged
        return names
