"""What the client and the daemon share. Internal: import `rankcast` instead."""

from rankcast_core import old_names  # noqa: F401

__version__ = "0.1.0"
