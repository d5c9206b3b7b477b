"""Write a run's gallery again from its events, and print where it is.

    rankcast report runs/unet

Every run has a gallery already. Use this on a folder that was copied without it, or to get a newer rankcast's page.
It is safe while the run is live. The page opens from disk, with no server and no network.
"""

from __future__ import annotations

import argparse
from pathlib import Path

HELP = "write a run's gallery, index.html"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_dir", metavar="RUN_DIR", type=Path, help="the run folder: live, finished or copied")


def run(args: argparse.Namespace) -> int:
    from rankcast_core import runfolder
    from rankcast_core.locate import require_run
    from rankcast_daemon.gallery import feed, page
    from rankcast_daemon.gallery.health import refresh_health
    from rankcast_daemon.progress import progress

    run_dir: Path = args.run_dir.expanduser().absolute()
    require_run(run_dir)
    refresh_health(run_dir)  # First, because it refuses a folder of a newer version.
    index = page.install(run_dir)
    feed.reset(run_dir)
    log = run_dir / runfolder.EVENTS
    with progress("Writing the gallery", log.stat().st_size if log.exists() else 0) as update:
        feed.catch_up(run_dir, update)
    print(f"Open {index}")
    return 0
