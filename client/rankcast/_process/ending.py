"""How this process is ending, as far as Python shows it. No signal handler is installed.

An uncaught exception is in `sys.last_value` by the time that exit hooks run. An exit code is nowhere, so `sys.exit`,
`exit` and `quit` are wrapped. `raise SystemExit(1)` and `sys.exit(main())` get past that, and are seen only by a `with`
block or a `finally`.
"""

import builtins
import dis
import functools
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from rankcast_core.runfolder.outcomes import FAILED, INTERRUPTED

_ERROR_CHARACTERS, _TRACEBACK_CHARACTERS = 1000, 16_000
_last_exit: list[tuple[SystemExit, FrameType]] = []
"""With the frame that asked for it. That keeps the run from being freed, and so closed, before exit hooks run."""
_spawn_call: list[tuple[FrameType, int]] = []
"""The frame from which `torch.multiprocessing.spawn` called the user's function, and the line of that call."""


@functools.cache
def watch_exit() -> None:
    sys.exit = _watched(sys.exit)
    for name in ("exit", "quit"):
        if hasattr(builtins, name) and not hasattr(sys, "ps1"):  # at a prompt, their repr tells how to leave
            setattr(builtins, name, _watched(getattr(builtins, name)))


def watch_spawn() -> None:
    for frame, line in traceback.walk_stack(None):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("torch.multiprocessing.spawn", "_wrap"):
            _spawn_call[:] = [(frame, line)]
            break


def _watched(original: Callable[[Any], NoReturn]) -> Callable[..., NoReturn]:
    @functools.wraps(original)
    def exit(code: Any = None) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            if code in (None, 0):
                _last_exit.clear()
            elif sys.exc_info()[1] or not _last_exit:  # multiprocessing catches the first, and exits again
                _last_exit[:] = [(SystemExit(code), sys._getframe(1))]
                _last_exit[0][0].__context__ = sys.exc_info()[1]
        original(code)

    return exit


def forget() -> None:
    _last_exit.clear()
    _spawn_call.clear()


def _instruction(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def uncaught() -> BaseException | None:
    """What ended the main thread. Call it from an exit hook."""
    if _last_exit:
        error, frame = _last_exit[0]
        while frame.f_back is not None:
            frame = frame.f_back
        # If the program caught the SystemExit and went on, its outermost frame ended by returning.
        is_caught = _instruction(frame).startswith("RETURN")
        if not is_caught and getattr(sys, "last_value", None) is None:
            return error
    # A prompt and pytest leave errors there that they have dealt with. Theirs do not reach down from the top frame.
    top = getattr(sys, "last_traceback", None)
    return sys.last_value if top and top.tb_frame.f_back is None and not hasattr(sys, "ps1") else None


def unwinding() -> BaseException | None:
    """What is ending a process of multiprocessing, which runs its exit hooks in a `finally`.

    A forked one inherits whatever its parent was handling, but that has not passed through `_bootstrap`.
    """
    _, error, top = sys.exc_info()
    return error if top and top.tb_frame.f_code.co_name == "_bootstrap" else None


def swallowed() -> BaseException | None:
    """The Ctrl-C that `torch.multiprocessing.spawn` catches, after which its process exits with 0.

    That is the only `except` block that its frame leaves without raising.
    """
    for frame, line in _spawn_call:
        if frame.f_lineno != line and _instruction(frame).startswith(("POP_EXCEPT", "RETURN")):
            return KeyboardInterrupt()
    return None


def describe(error: BaseException | None) -> dict[str, Any] | None:
    """The facts of an ending through this exception, or None if it means no trouble."""
    if isinstance(error, SystemExit):
        if error.code in (None, 0):
            return None
        code = f"exit code {error.code}" if isinstance(error.code, int) else f"exit: {error.code}"
        return describe(error.__context__) or {"outcome": FAILED, "error": code[:_ERROR_CHARACTERS]}
    if error is None or isinstance(error, StopIteration | GeneratorExit):
        return None
    return {
        "outcome": INTERRUPTED if isinstance(error, KeyboardInterrupt) else FAILED,
        "error": "".join(traceback.format_exception_only(error)).strip()[:_ERROR_CHARACTERS],
        "traceback": "".join(traceback.format_exception(error))[-_TRACEBACK_CHARACTERS:],
    }
