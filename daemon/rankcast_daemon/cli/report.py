"""Write a run's gallery again from its events, and print where it is.

    rankcast report runs/unet

It also builds the index that makes `rankcast.read` quick. Every run has both already, so use this on an older folder.
It is safe while the run is live. The page opens from disk, with no server and no network.
"""

import argparse
from pathlib import Path

from rankcast_core.runfolder import layout
from rankcast_core.runfolder.cuts import FolderCuts
from rankcast_daemon.cli.progress import progress
from rankcast_daemon.sinks.gallery import feed, page, status_feed
from rankcast_daemon.sinks.gallery.indexer import Indexer

HELP = "write a run's gallery, index.html"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_dir", metavar="RUN_DIR", type=Path, help="the run folder: live, finished or copied")


def run(args: argparse.Namespace) -> int:
    run_dir: Path = args.run_dir.expanduser().absolute()
    layout.require_run(run_dir)
    status_feed.refresh_health(run_dir)  # First, because it refuses a folder of a newer version.
    index = page.install(run_dir)
    feed.write_cuts(run_dir, FolderCuts(run_dir).table())
    feed.reset(run_dir)
    log = run_dir / layout.EVENTS
    with progress("Writing the gallery", log.stat().st_size if log.exists() else 0) as update:
        feed.catch_up(run_dir, indexer := Indexer(run_dir), update)
        indexer.finish()
    print(f"Open {index}")
    return 0
