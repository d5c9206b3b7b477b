"""Alerts as chat messages. `sink` decides what to say, and `hook` alone knows where it goes."""
