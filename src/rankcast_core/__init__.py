"""What the client and the daemon share. Internal: import `rankcast` instead."""

__version__ = "0.1.0"
