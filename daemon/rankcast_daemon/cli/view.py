"""Serve every run under a folder, live or finished, and print the address to open.

    rankcast view runs

The address carries a token, without which every request is refused. The server only reads, and Ctrl-C stops it.
To see it from another machine, forward its port: ssh -L 6060:localhost:6060 HOST
"""

import argparse
import contextlib
import errno
import os
import threading
from pathlib import Path

from rankcast_daemon.view.address import Address

HELP = "compare runs and their ranks in a browser"
_PORTS = range(6060, 6080)
_M_ARENA_MAX = -8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOT", type=Path, help="a folder of runs, at any depth, or one run")
    parser.add_argument(
        "--port", type=int, metavar="N", help=f"0 picks any free one (default: the first free one from {_PORTS[0]})"
    )
    parser.add_argument(
        "--host", default="127.0.0.1", metavar="H", help="the address to listen on (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> int:
    root: Path = args.root.expanduser()
    if not root.is_dir():
        raise ValueError(f"there is no folder at {root}; name the folder that holds your runs")
    if args.port is not None and not 0 <= args.port <= 65535:
        raise ValueError(f"there is no port {args.port}; give one from 0 to 65535")
    address = _listen(args.host, args.port)
    with contextlib.suppress(KeyboardInterrupt):
        print(address.url, flush=True)
        _be_frugal()
        from rankcast_daemon.view.app import Viewer

        viewer = Viewer(root, address)
        threading.Thread(target=lambda: viewer.api.result().warm_up(), daemon=True).start()
        viewer.run()
    return 0


def _be_frugal() -> None:
    """Call it before numpy is imported, and before any thread starts."""
    import ctypes

    # Nothing here multiplies matrices, and a thread for each core of a login node is slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc gives each thread a heap of its own, and what one frees is of no use to the others. That doubles the memory.
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _listen(host: str, port: int | None) -> Address:
    for each in [*_PORTS, 0] if port is None else [port]:
        try:
            return Address(host, each)
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise ValueError(f"cannot listen on {host!r}, port {each}: {error}; check --host and --port") from error
    raise ValueError(f"port {port} is in use; choose another with --port, or any free one with --port 0")
