"""When parts become a point, and what that point is. No I/O and no clock: the time is an argument."""
