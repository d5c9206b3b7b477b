"""Finding a daemon, and sending it a ring."""
