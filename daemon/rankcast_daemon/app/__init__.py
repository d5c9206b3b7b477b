"""The two ways to be a daemon process: for one run, or for many."""
