"""Asynchronous, rank-aware logging for distributed training.

    run = rankcast.init("runs/unet")          # on every rank
    run.scalar("train/loss", loss, step)      # the mean over ranks, with no collective
    run.images("train/input", batch, step)    # one copy here; rendered by the daemon
    run.close()

`Run` has the log calls, `Schedule` says when to make them, and `read` gives a run back, or `read_runs` many.
"""

from rankcast._api.init import init
from rankcast._api.read import read
from rankcast._api.run import Run
from rankcast._api.runs import read_runs
from rankcast._api.schedule import Schedule
from rankcast_core import __version__
from rankcast_core.errors import InvalidRecord

__all__ = ["InvalidRecord", "Run", "Schedule", "__version__", "init", "read", "read_runs"]
