"""What can be logged, and where it can go."""
