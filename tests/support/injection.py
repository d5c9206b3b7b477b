"""Faults for every process of a job, at the points that the source marks with `@fault_point(name)`.

    env = inject(tmp_path, '''
        @wrap("commit")
        def _(original, *args):
            original(*args)
            die_once("after a commit")
    ''')

They come in through `sitecustomize`, which is this file with the test's source appended.
"""

import os
import signal
import sys  # noqa: F401  (for the tests' sources)
import textwrap
from pathlib import Path

from rankcast_core import faults
from rankcast_core.timeouts import TIMEOUTS

HERE = Path(__file__).parent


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


def shrink(**seconds):
    vars(TIMEOUTS).update({name: value for name, value in seconds.items() if getattr(TIMEOUTS, name)})


def wrap(point):
    """Have the function at this point call the decorated one, with the original as its first argument."""

    def register(wrapper):
        inner = faults.fault_point(point)
        faults.decorators[point] = lambda original: _wrapped(wrapper, inner(original))

    return register


def _wrapped(wrapper, original):
    return lambda *args, **options: wrapper(original, *args, **options)
