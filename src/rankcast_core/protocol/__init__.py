"""The bytes between a rank and the daemon."""
