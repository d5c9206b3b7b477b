"""The real wandb package, for `Api` and `login`.

Under `python -m rankcast.wandb` its name is taken. So it is then loaded under another, and its own import statements,
many of which run long after it is loaded, are pointed there.
"""

import builtins
import contextlib
import functools
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from rankcast.wandb import errors

_OTHER_NAME = "wandb_real"


def find() -> ModuleSpec | None:
    """A `wandb/` folder of old runs is found too, as a namespace package with no origin."""
    with contextlib.suppress(ImportError):
        for finder in sys.meta_path if sys.modules.get("wandb", True) else ():
            spec: ModuleSpec | None = getattr(finder, "find_spec", lambda *_: None)("wandb", None)
            if spec is not None and spec.origin:
                return spec
    return None


def is_whole() -> bool:
    """Whether the W&B sink can use it. A project may have a `wandb.py` of its own."""
    return (spec := find()) is not None and Path(str(spec.origin)).with_name("sdk").is_dir()


def load(wanted: str) -> Any:
    """Raises `UnsupportedError` if it is not installed."""
    if (spec := find()) is None:
        raise errors.UnsupportedError(f"wandb.{wanted} needs the real wandb package; run: pip install wandb")
    return _load(str(spec.origin), is_taken=sys.modules.get("wandb") is sys.modules[__package__])


@functools.cache
def _load(origin: str, *, is_taken: bool) -> ModuleType:
    if is_taken:
        sys.meta_path.insert(0, _Finder(origin))
    real = importlib.import_module(_OTHER_NAME if is_taken else "wandb")
    for name in ("CommError", "AuthenticationError", "UsageError"):  # so that the script's `except` catches them
        with contextlib.suppress(AttributeError, TypeError):
            getattr(real.errors, name).__bases__ += (getattr(errors, name),)
    return real


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
    if not level and name.partition(".")[0] == "wandb":
        name = _OTHER_NAME + name.removeprefix("wandb")
    return __import__(name, globals, locals, fromlist, level)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
        super().exec_module(module)


class _Finder:
    def __init__(self, origin: str) -> None:
        self._origin = origin

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name == _OTHER_NAME:
            return importlib.util.spec_from_file_location(name, self._origin, loader=_Loader(name, self._origin))
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{_OTHER_NAME}.") else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec
