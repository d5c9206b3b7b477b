"""The runs that are open in this process, and the one that `wandb.run`, `wandb.config` and `wandb.log` mean."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from rankcast.wandb.errors import Error

if TYPE_CHECKING:
    from rankcast.wandb._run import Run

runs: list[Run] = []
"""Those that this process began and has not finished, oldest first."""
os.register_at_fork(after_in_child=runs.clear)


class BeforeInit:
    """`wandb.config` or `wandb.summary` while there is no run."""

    def __init__(self, name: str) -> None:
        vars(self)["_name"] = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: Any) -> NoReturn:
        raise _too_early(self._name)

    __getitem__ = __setitem__ = __setattr__ = _refuse


def get() -> Run | None:
    run: Run | None = sys.modules[__package__].run
    return run


def require(call: str) -> Run:
    if (run := get()) is None:
        raise _too_early(f"{call}()")
    return run


def choose(run: Run | None) -> None:
    parts = {name: BeforeInit(name) if run is None else getattr(run, name) for name in ("config", "summary")}
    vars(sys.modules[__package__]).update(parts, run=run)


def _too_early(name: str) -> Error:
    return Error(f"You must call wandb.init() before wandb.{name}")
