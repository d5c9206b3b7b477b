"""The `rankcast` command."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from rankcast_core import __version__

_COMMANDS = {
    "daemon": "daemon",
    "keygen": "keygen",
    "status": "status",
    "drain": "drain",
    "export": "export",
    "import": "import_log",
    "report": "report",
    "clean": "clean",
}
"""Each module in `commands` has `HELP`, `configure(parser)` and `run(args)`, and its docstring is its --help."""


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="rankcast", description="Serve, inspect and convert rankcast runs.")
    parser.add_argument("--version", action="version", version=f"rankcast {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for name, module_name in _COMMANDS.items():
        module = importlib.import_module(f"rankcast_daemon.commands.{module_name}")
        command = commands.add_parser(
            name, help=module.HELP, description=module.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        module.configure(command)
        command.set_defaults(handler=module.run)
    args = parser.parse_args(argv)
    try:
        return int(args.handler(args))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError) as error:
        plain = error.strerror if isinstance(error, OSError) and error.strerror and not error.filename else error
        print(f"rankcast {args.command}: {plain}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
