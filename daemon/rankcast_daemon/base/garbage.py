"""Python's garbage collector, set for a process that handles scalars in bulk."""

import gc


def collect_rarely() -> None:
    """A batch makes tens of thousands of short-lived lists and tuples, and none of them is in a cycle."""
    gc.set_threshold(100_000)
