"""Keeping `torch.compile` out of log calls.

`torch.compiler.disable` would do it, but it takes seconds to import and wraps every call. So this sets the two marks
that Dynamo itself goes by: one breaks the graph at the call, the other keeps the call's frames from being compiled.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from typing import Any


@functools.cache
def keep_out_of_graphs(calls: type, torch: Any) -> None:
    """Mark the public methods of `calls`. `torch` is the module, or None while it is not imported."""
    for name, method in inspect.getmembers(calls, inspect.isfunction):
        if not name.startswith("_"):
            method._torchdynamo_disable = True  # type: ignore[attr-defined]
            with contextlib.suppress(AttributeError):  # no torch, or one whose Dynamo goes by the first mark alone
                frames = torch._C._dynamo.eval_frame
                skip = frames._FrameAction.SKIP
                frames.set_code_exec_strategy(method.__code__, frames._FrameExecStrategy(skip, skip))
