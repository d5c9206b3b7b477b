"""The names that pickles of earlier releases hold, since a user's checkpoint may contain a run, a logger or a point.

An old module is made when it is first imported. The table is here because a pickled point names only the core.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from typing import Any

_TODAY = {
    # Modules
    "rankcast._adapting": "rankcast._adapters.arguments",
    "rankcast._channel": "rankcast._stream.stream",
    "rankcast._init": "rankcast._api.init",
    "rankcast._late": "rankcast._adapters.lazy_run",
    "rankcast._read": "rankcast._api.read",
    "rankcast._run": "rankcast._api.run",
    "rankcast._schedule": "rankcast._api.schedule",
    "rankcast._warnings": "rankcast._process.warn",
    "rankcast.lightning._follower": "rankcast.lightning._trainer_hooks",
    "rankcast_core.events": "rankcast_core.runfolder.events",
    "rankcast_core.history": "rankcast_core.runfolder.points",
    "rankcast_core.records": "rankcast_core.protocol.records",
    # Classes
    "Channel": "Stream",
    "Follower": "TrainerHooks",
    "LateRun": "LazyRun",
    # Attributes
    "_first_step": "given_step",
    "_follower": "_hooks",
    "_place": "framework_ranks",
}


def set_state(self: object, state: dict[str, Any]) -> None:
    """The `__setstate__` of a class whose attributes have been renamed."""
    vars(self).update({_TODAY.get(name, name): value for name, value in state.items()})


class _OldModules:
    """An import hook. Python asks it last, so only about modules that have no file."""

    def find_spec(self: Any, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if "." in name and name in _TODAY else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        today = importlib.import_module(_TODAY[module.__name__])
        module.__getattr__ = lambda name: getattr(today, _TODAY.get(name) or name)


sys.meta_path.append(_OldModules())
