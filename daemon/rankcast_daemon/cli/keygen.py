"""Make the keys that guard a daemon on TCP. Nothing is ever overwritten.

    rankcast keygen keys                  the daemon's keys and a first client's
    rankcast keygen keys --client vision  one more client, in keys/clients/vision

The daemon and the ranks find a folder by --keys or RANKCAST_KEYS. A running daemon follows changes to allowed/:
delete a client's file there to shut it out.
"""

import argparse
import shlex
from pathlib import Path

from rankcast_daemon.app import key_admin

HELP = "make the keys for TCP"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="where the keys go")
    parser.add_argument("--client", metavar="NAME", help="add a client with a key of its own")


def run(args: argparse.Namespace) -> int:
    folder = args.folder.expanduser().absolute()
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file; name a folder")
    if args.client is not None:
        key_admin.check_name(args.client)
    if key_admin.create(folder):
        quoted = shlex.quote(str(folder))
        print(f"Made keys in {folder}.")
        print(f"  The daemon: rankcast daemon --keys {quoted} ...")
        print(f"  The ranks:  export RANKCAST_KEYS={quoted}   (they need only server.key and client.key_secret)")
    elif args.client is None:
        print(f"{folder} has keys already, and nothing was changed. Add a client with --client NAME.")
    if args.client is not None:
        own = key_admin.add_client(folder, args.client)
        print(f"Allowed {args.client}. Hand over {own}, to be named by RANKCAST_KEYS.")
    return 0
