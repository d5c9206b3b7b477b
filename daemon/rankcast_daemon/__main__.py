import sys

from rankcast_daemon.cli import main

sys.exit(main())
