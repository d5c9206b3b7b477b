"""What each rank logs, and the journal in which it notes, outside rankcast, what was accepted.

Every value names its launch, rank and step, so a point shows exactly whose records are in it.
"""

import itertools
import os

import numpy as np

RANKS = 4
TOKENS = 4096
"""In a step. The key "tokens" counts in these."""
ASKED, ACCEPTED, REFUSED = b"?", b"y", b"n"


def calls(first_step):
    """The key and training step of a rank's log calls, in order and without end."""
    for step in itertools.count(first_step):
        yield "loss", step
        if step % 2:
            yield "tokens", step
        if step // 50 % 2:  # stretches of scalars alone, which the inbox stores in another way
            continue
        if step % 5 == 0:
            yield "tiles", step
        if step % 7 == 0:
            yield "note", step


def number(launch, rank, step):
    """No two sets of ranks of one size have the same mean, in float32 either."""
    return float(2**rank + 16 * ((step + 101 * launch) % 1000))


def tile(launch, rank, step):
    side = 40 if step % 20 == 0 else 8  # the large ones do not fit the ring
    return np.random.default_rng([launch, rank, step]).integers(0, 256, (side, side, 3), np.uint8)


def note(launch, rank, step):
    return f"launch {launch} rank {rank} step {step}"


class Journal:
    """A mark before each call and one after. A kill between them leaves that one record in doubt."""

    def __init__(self, path):
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def record(self, call, *args, **options):
        os.write(self._fd, ASKED)
        os.write(self._fd, ACCEPTED if call(*args, **options) else REFUSED)


def outcomes(path, first_step):
    """Each call's key and step with `ACCEPTED`, `REFUSED`, or `ASKED` if the rank was killed inside it."""
    marks = path.read_bytes() if path.exists() else b""
    results = [marks[at : at + 2][-1:] for at in range(0, len(marks), 2)]
    return [(*call, result) for result, call in zip(results, calls(first_step), strict=False)]
