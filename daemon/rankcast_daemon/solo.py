"""`python -m rankcast_daemon.solo RUN_DIR FD` is how a rank of any version starts its run's daemon."""

import sys
from pathlib import Path

from rankcast_daemon.app.single_run import main

main(Path(sys.argv[1]), int(sys.argv[2]))
