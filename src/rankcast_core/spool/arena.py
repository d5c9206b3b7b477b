"""Where the next block goes, in memory whose blocks lie in a circle and are freed oldest first."""


def place(size: int, start: int, end: int, used: tuple[int, int] | None) -> int | None:
    """None if there is no room. `used` is where the oldest block starts and the newest ends, if there are any."""
    # Going back to the start whenever the arena is empty keeps the copy's target in the CPU's cache.
    at, limit = start, end
    if used:
        oldest, after_newest = used
        if after_newest <= oldest:
            at, limit = after_newest, oldest
        elif after_newest + size <= limit:
            at = after_newest
        else:
            limit = oldest
    return at if at + size <= limit else None
