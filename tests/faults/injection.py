"""Faults for every process of a job, with no hook in the product: they come in through `sitecustomize`.

    env = inject(tmp_path, '''
        @wrap("rankcast_daemon.collect.inbox:Inbox.commit")
        def _(original, *args):
            original(*args)
            die_once("after a commit")
    ''')

This file is that `sitecustomize`, with the test's source appended. So it imports only the standard library.
"""

import functools
import importlib.machinery
import os
import signal
import sys
import textwrap
from pathlib import Path

HERE = Path(__file__).parent
_wrappers = {}


def inject(folder, source):
    """The environment in which Python processes, and those that they start, have these faults."""
    site = Path(folder) / "faults"
    site.mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(Path(__file__).read_text() + textwrap.dedent(source))
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}


def fired(folder):
    """The names for which `once` has been true."""
    return {path.stem for path in (Path(folder) / "faults").glob("*.fired")}


def once(name):
    """True for one caller in the whole job."""
    try:
        (HERE / f"{name}.fired").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_once(name):
    if once(name):
        die()


def wrap(target):
    """Have `module:Class.function` call the decorated function, with the original first, once it is imported."""
    module, _, name = target.partition(":")
    if not _wrappers:
        sys.meta_path.insert(0, _Finder)
    return lambda wrapper: _wrappers.setdefault(module, []).append((name, wrapper))


class _Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _wrappers else None
        if spec is not None:
            spec.loader.exec_module = functools.partial(_load, spec.loader.exec_module)
        return spec


def _load(execute, module):
    execute(module)
    for name, wrapper in _wrappers[module.__name__]:
        *path, last = name.split(".")
        owner = functools.reduce(getattr, path, module)
        setattr(owner, last, _wrapped(wrapper, getattr(owner, last)))


def _wrapped(wrapper, original):
    return lambda *args, **options: wrapper(original, *args, **options)
