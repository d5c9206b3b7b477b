"""What was run, and with what: the command line, versions and git commit. Never an environment variable."""

import contextlib
import os
import platform
import shlex
import subprocess
import sys
from typing import Any

from rankcast._system.gpus import Gpus
from rankcast_core import __version__
from rankcast_core.limits import COMMAND_CHARACTERS
from rankcast_core.schema.secrets import mask_arguments
from rankcast_core.timeouts import TIMEOUTS


def describe(argv: list[str], gpus: Gpus) -> dict[str, Any]:
    """`argv` is `sys.argv` as `init` found it. What is not known is None."""
    main = sys.modules.get("__main__")
    module, script = getattr(getattr(main, "__spec__", None), "name", None), getattr(main, "__file__", None)
    program = ["-m", module.removesuffix(".__main__")] if module else argv[:1]
    torch = sys.modules.get("torch")
    return {
        "command": shlex.join(mask_arguments([sys.executable, *program, *map(str, argv[1:])]))[:COMMAND_CHARACTERS],
        "versions": {
            "python": platform.python_version(),
            "rankcast": __version__,
            "torch": str(getattr(torch, "__version__", "")) or _installed("torch"),
            "cuda": getattr(getattr(torch, "version", None), "cuda", None),
            "nvidia_driver": gpus.driver,
        },
        "gpus": gpus.names,
    } | ((script and _checkout(os.path.dirname(script) or ".")) or _checkout("."))


def _installed(package: str) -> str | None:
    from importlib import metadata  # not at the top, because it is slow to import and seldom needed

    with contextlib.suppress(Exception):
        return metadata.version(package)
    return None


def _checkout(folder: str) -> dict[str, Any]:
    if not (commit := _git(folder, "rev-parse", "--verify", "HEAD")):
        return {}
    changes = _git(folder, "status", "--porcelain", "--untracked-files=no", "--ignore-submodules")
    return {"git_commit": commit, "git_dirty": None if changes is None else bool(changes)}


def _git(folder: str, *arguments: str) -> str | None:
    """It leaves the index as it is, and starts no file monitor."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=", "-C", folder, *arguments]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        quiet = subprocess.DEVNULL
        output = subprocess.check_output(command, stdin=quiet, stderr=quiet, timeout=TIMEOUTS.git)
        return output.decode(errors="replace").strip()
    return None
