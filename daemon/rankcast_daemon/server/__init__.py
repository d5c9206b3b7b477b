"""The loop, and the life of each open run."""
