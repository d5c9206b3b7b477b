"""Running a user's loader or model without changing the random numbers that training draws afterwards."""

import contextlib
import random
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rankcast._process import device


@contextlib.contextmanager
def preserved(generators: Iterable[Any] = (), gpus: Iterable[int] = ()) -> Iterator[None]:
    """Restore Python's, numpy's and torch's global state, that of these torch `generators`, and that of these GPUs."""
    with contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            for generator in (torch.default_generator, *generators):
                if isinstance(generator, torch.Generator):
                    undo.callback(generator.set_state, generator.get_state())
            for restore in device.random_states(gpus):
                undo.callback(restore)
        yield
