"""The `rankcast` command."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from rankcast_core import __version__
from rankcast_daemon.base import garbage

_COMMANDS = (
    "daemon",
    "keygen",
    "status",
    "diagnose",
    "stacks",
    "drain",
    "export",
    "import",
    "compare",
    "report",
    "view",
    "clean",
)
"""Each is a module here with `HELP`, `configure(parser)` and `run(args)`. Its docstring is its --help."""


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="rankcast", description="Serve, inspect and convert rankcast runs.")
    parser.add_argument("--version", action="version", version=f"rankcast {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    argv = sys.argv[1:] if argv is None else argv
    # Only the command that is asked for is imported, so that it starts quickly.
    for name in argv[:1] if argv and argv[0] in _COMMANDS else _COMMANDS:
        module = importlib.import_module(f"{__name__}.{'import_log' if name == 'import' else name}")
        command = commands.add_parser(
            name, help=module.HELP, description=module.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        module.configure(command)
        command.set_defaults(handler=module.run)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # keys and folders may have letters that a terminal lacks
    garbage.collect_rarely()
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
