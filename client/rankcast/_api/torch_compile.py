"""Keeping `torch.compile` out of log calls.

`torch.compiler.disable` would do it, but it takes seconds to import and wraps every call. So this sets the two marks
that Dynamo itself goes by: one breaks the graph at the call, the other keeps the call's frames from being compiled.
"""

import contextlib
import functools
import inspect
import sys
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)
_classes: list[type] = []


def outside_graphs(calls: _Class) -> _Class:
    """Marks a class's public methods. The second mark needs torch, so `look_for_torch` may have to add it later."""
    _classes.append(calls)
    _mark(calls, None)
    look_for_torch()
    return calls


def look_for_torch() -> Any:
    """`torch.Tensor`, or None while torch is not imported."""
    if tensor := getattr(sys.modules.get("torch"), "Tensor", None):
        for calls in _classes:
            _mark(calls, sys.modules["torch"])
    return tensor


@functools.cache
def _mark(calls: type, torch: Any) -> None:
    for name, method in inspect.getmembers(calls, inspect.isfunction):
        if not name.startswith("_"):
            method._torchdynamo_disable = True  # type: ignore[attr-defined]
            with contextlib.suppress(AttributeError):  # no torch, or one whose Dynamo goes by the first mark alone
                frames = torch._C._dynamo.eval_frame
                skip = frames._FrameAction.SKIP
                frames.set_code_exec_strategy(method.__code__, frames._FrameExecStrategy(skip, skip))
