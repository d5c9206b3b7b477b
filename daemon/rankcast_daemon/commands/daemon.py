"""Serve many runs, each in a folder under one root.

rankcast daemon --root runs --listen ipc:///tmp/rankcast.socket
"""

from __future__ import annotations

import argparse
from pathlib import Path

HELP = "serve many runs"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", type=Path, required=True, metavar="DIR", help="the folder that runs go under")
    parser.add_argument("--listen", required=True, metavar="ADDRESS", help="ipc:///path")


def run(args: argparse.Namespace) -> int:
    from rankcast_core.endpoint import check_address
    from rankcast_core.spool import Spool
    from rankcast_daemon import logs
    from rankcast_daemon.collect.server import Server
    from rankcast_daemon.settings import Settings
    from rankcast_daemon.shared import Root

    address = check_address(args.listen)
    if not address.startswith("ipc://"):
        raise ValueError("only ipc:// addresses are served")
    args.root.mkdir(parents=True, exist_ok=True)
    logs.configure()
    spool, root = Spool.find(), Root(args.root)
    server = Server(Settings(idle_seconds=600), spool, root)
    server.drain_on_signals()
    root.addresses.add(server.listen(address))
    root.recover(spool, server.collector)
    print(f"rankcast daemon ready at {address}", flush=True)
    server.serve()
    return 0
