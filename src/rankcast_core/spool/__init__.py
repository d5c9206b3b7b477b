"""This host's files for records in flight."""

from rankcast_core.spool.folders import Spool  # noqa: F401  (older pickles name it here)
