"""Locks, whole-file writes, retries and msgpack. It knows nothing of runs."""
