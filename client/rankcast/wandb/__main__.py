"""`python -m rankcast.wandb train.py ARGS`: run a script in which every `import wandb` gives `rankcast.wandb`."""

import builtins
import functools
import os
import pkgutil
import runpy
import subprocess
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from rankcast.wandb._modules import take_the_name

_USAGE = """usage: python -m rankcast.wandb (SCRIPT | -m MODULE) [ARGS...]

Runs a script that was written for wandb, unedited, and logs with rankcast."""


def _follow_restarts(target: str, is_module: bool) -> None:
    """Lightning's launcher, among others, makes its other ranks by running Python on the same script again."""
    begin, path = subprocess.Popen.__init__, os.path.realpath(target)

    def is_this_script(rest: list[str], folder: Any) -> bool:
        if is_module:
            return rest[:2] in (["-m", target], ["-m", f"{target}.__main__"])
        return bool(rest) and os.path.realpath(os.path.join(os.fsdecode(folder or ""), rest[0])) == path

    @functools.wraps(begin)
    def hooked_begin(self: Any, args: Any, *more: Any, **options: Any) -> None:
        if isinstance(args, list | tuple) and args and args[0] == sys.executable:
            words = list(map(os.fsdecode, args))
            at = 2 if words[1:2] == ["-u"] else 1
            if is_this_script(words[at:], options.get("cwd")):
                args = [*words[:at], "-m", "rankcast.wandb", *words[at:]]
        begin(self, args, *more, **options)

    subprocess.Popen.__init__ = hooked_begin  # type: ignore[method-assign]


def main() -> None:
    arguments = sys.argv[1:]
    # Some launchers put this before the script's name.
    launcher = [arguments.pop(0)] if arguments and arguments[0].startswith(("--local-rank=", "--local_rank=")) else []
    if arguments[:1] in (["-h"], ["--help"]):
        return print(_USAGE)
    is_module = arguments[:1] == ["-m"]
    target, *rest = arguments[is_module:] or [""]
    if not target or not (is_module or os.path.exists(target)):
        print(f"rankcast: there is no script {target!r}\n{_USAGE}" if target else _USAGE, file=sys.stderr)
        sys.exit(2)
    take_the_name()
    _follow_restarts(target, is_module)
    sys.argv = [target, *launcher, *rest]
    # As under Python itself, the script stays `__main__` until the process ends: exit hooks and pickle look there.
    script = sys.modules["__main__"] = ModuleType("__main__")
    vars(script)["__builtins__"] = builtins
    if is_module:
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        return
    path = os.path.abspath(target)
    is_file = pkgutil.get_importer(path) is None
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(path)) if is_file else path
    if is_file:
        loader = SourceFileLoader("__main__", path)
        vars(script).update(__file__=path, __loader__=loader, __cached__=None)
        exec(loader.source_to_code(loader.get_data(path), path), vars(script))
    else:
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]


if __name__ == "__main__":
    try:
        main()
    except SystemExit as ended:
        # `sys.exit(main())` looks the function up before `init` has wrapped it, so the run has yet to see the code.
        sys.exit(ended.code)
