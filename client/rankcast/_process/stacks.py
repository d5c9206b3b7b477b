"""Where a thread is, and whether it works or waits there. Only code is looked at, never a variable."""

import functools
import gc
import itertools
import linecache
import math
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType

from rankcast_core.protocol import pulse
from rankcast_core.protocol.pulse import COLLECTIVE, DEVICE, NO_GRAD, PIPELINE, WORK, Place

BACKWARD = "backward"

_PLUMBING, _LIBRARY, _USER = range(3)
_STANDARD = (sysconfig.get_path("stdlib"), "<frozen")
_INSTALLED = re.compile(r".*/(site|dist)-packages/")
_NEAREST = 5
"""A line of the user's stands for so many frames of libraries inside it. Further in, a trainer is running the loop."""
_OUTER_FRAMES, _DEEPEST = 8, 1000
_COMMUNICATES = re.compile(r"torch\.(distributed(?!\.(checkpoint|elastic))|nn\.parallel\.distributed)")
_TO_ONE_RANK = re.compile(r"(i?send|i?recv)(_object_list)?$|batch_isend_irecv|_wait_batch_p2p")
_TO_ALL_RANKS = re.compile(r"barrier|all_?reduce|all_?gather|reduce_scatter", re.IGNORECASE)
_READS_GPU = re.compile(r"\.(item|tolist|cpu|cuda|to|synchronize)\(|\b(float|int|bool)\(")

Frames = tuple[tuple[CodeType, int, str], ...]
"""Code, line and module, the innermost first."""


def frames_of(thread: int, *, is_whole: bool = True) -> Frames:
    """Empty if the thread has ended. Unless `is_whole`, only as many as `place_of` needs.

    No frame object leaves this call. Whoever holds one keeps its variables alive after it has returned, and would then
    free training's tensors, late and on the wrong thread.
    """
    # Before 3.11.12, a collection that begins inside `_current_frames` can deadlock the interpreter.
    if pauses := sys.version_info[:2] == (3, 11) and gc.isenabled():
        gc.disable()
    try:
        frames = _outwards(sys._current_frames().get(thread))
    finally:
        if pauses:
            gc.enable()
    return tuple(itertools.islice(frames, _DEEPEST) if is_whole else _nearest(frames))


def _outwards(frame: FrameType | None) -> Iterator[tuple[CodeType, int, str]]:
    while frame is not None:
        yield frame.f_code, frame.f_lineno or 0, str(frame.f_globals.get("__name__"))
        frame = frame.f_back


def _nearest(frames: Iterable[tuple[CodeType, int, str]]) -> Iterator[tuple[CodeType, int, str]]:
    """Out to the user's line."""
    others = 0
    for code, number, module in itertools.islice(frames, pulse.MOST_FRAMES):
        yield code, number, module
        origin = _origin(code.co_filename, module)
        if origin == _USER or (others := others + origin) >= _NEAREST:
            return


def place_of(frames: Frames) -> Place:
    return _place(tuple(_nearest(frames)), _uses_gpu())


def text_of(frames: Frames) -> str:
    lines = [_line(code.co_filename, number, code.co_name) for code, number, _ in frames]
    if (extra := len(lines) - pulse.MOST_FRAMES) > 1:
        lines[-_OUTER_FRAMES - extra : -_OUTER_FRAMES] = [f"and {extra} more frames"]
    return "\n".join(reversed(lines))


def _uses_gpu() -> bool:
    return bool(getattr(sys.modules.get("torch.cuda"), "_initialized", False))


@functools.lru_cache(4096)
def _origin(file: str, module: str) -> int:
    if module.partition(".")[0] in ("torch", "rankcast", "rankcast_core"):
        return _PLUMBING
    return _LIBRARY if _INSTALLED.match(file) else _PLUMBING if file.startswith(_STANDARD) else _USER


@functools.lru_cache(4096)
def _line(file: str, number: int, function: str) -> str:
    """Without the folders that differ between hosts."""
    short = _INSTALLED.sub("", file) if _INSTALLED.match(file) else os.path.basename(file)
    return _for_pulse(f"{short}:{number}" + ("" if function == "<module>" else f" ({function})"))


def _for_pulse(text: str) -> str:
    """A pulse holds only short, printable text. An escape could make it too long again."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[1 - pulse.LONGEST_TEXT :])


@functools.lru_cache(4096)
def _place(frames: Frames, uses_gpu: bool) -> Place:
    origins = [_origin(code.co_filename, module) for code, _, module in frames]
    inner = next((at for at, origin in enumerate(origins) if origin != _PLUMBING), len(frames))
    code, number, _ = frames[-1 if origins[-1] == _USER or inner == len(frames) else inner]
    activity, call = _activity(frames, inner, uses_gpu)
    return Place(activity, _line(code.co_filename, number, code.co_name), _for_pulse(call))


def _activity(frames: Frames, inner: int, uses_gpu: bool) -> tuple[int, str]:
    """The first `inner` frames are torch's, Python's or ours."""
    code, number, module = frames[0]
    names = [code.co_name for code, _, _ in frames[:inner]]
    if _COMMUNICATES.match(module):
        if one := next(filter(_TO_ONE_RANK.match, names), None):
            return PIPELINE, one
        if module.startswith("torch.nn."):
            return COLLECTIVE, "DistributedDataParallel"
        return (PIPELINE if ".pipelining" in module else COLLECTIVE), code.co_name
    if module.startswith("torch.autograd") and BACKWARD in code.co_name:
        return COLLECTIVE, BACKWARD
    if module.startswith("torch.") and code.co_name == "synchronize":
        return DEVICE, "synchronize"
    if module.startswith("rankcast.") and uses_gpu:
        return DEVICE, "a log call"
    if module in ("threading", "multiprocessing.synchronize") and "_wait" in names:
        return COLLECTIVE, "Barrier.wait"
    if inner < len(frames) and _TO_ALL_RANKS.search(name := frames[inner][0].co_name):
        return COLLECTIVE, name
    if inner:
        return WORK, f"{module}.{code.co_name}"
    # It is in a call into C, which has no frame. Only the line can say which.
    line = linecache.getline(code.co_filename, number).partition("#")[0]
    if ".wait()" in line:
        return (PIPELINE if any(map(_TO_ONE_RANK.match, code.co_names)) else COLLECTIVE), "wait"
    if uses_gpu and "sleep" not in line and (found := _READS_GPU.search(line)):
        return DEVICE, found[1] or found[2]
    return WORK, NO_GRAD if _is_without_gradients(code.co_filename, number) else ""


def _is_without_gradients(file: str, number: int) -> bool:
    """Whether one of the lines that open the blocks around this one says so."""
    depth = math.inf
    for line in reversed(linecache.getlines(file)[:number]):
        if (text := line.lstrip()) and not text.startswith("#") and len(line) - len(text) < depth:
            if "no_grad(" in text or "inference_mode(" in text:
                return True
            depth = len(line) - len(text)
    return False
