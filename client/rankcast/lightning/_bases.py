"""Lightning is published twice, with separate classes. Deriving from both suits a `Trainer` from either."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from rankcast._adapters import arguments

__all__ = ["Callback", "Logger"]

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger
else:
    _packages, _errors = [], []
    for _name in ("lightning.pytorch", "pytorch_lightning"):
        try:
            _packages.append(importlib.import_module(_name))
        except ImportError as error:
            _errors.append(error)
    if not _packages:
        raise arguments.missing("lightning", _errors[0]) from _errors[0]

    class Callback(*(package.Callback for package in _packages)):
        @property
        def state_key(self) -> str:
            # Stateful callbacks need distinct keys, and each package takes the other's `state_dict` for an override.
            return f"{type(self).__qualname__}-{id(self)}"

    class Logger(*(package.loggers.Logger for package in _packages)):
        pass
