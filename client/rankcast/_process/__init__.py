"""Sharing the user's process without disturbing it: its terminal, and its random numbers."""
