"""This process's ring, and the thread that sends it."""
