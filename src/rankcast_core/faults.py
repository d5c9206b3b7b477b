"""Named places at which a test can inject a fault. Unless one has, marking a function changes nothing."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

decorators: dict[str, Callable[[Any], Any]] = {}
"""By name. `tests/support/injection.py` fills it as a process starts, before the marked modules are imported."""


def fault_point(name: str) -> Callable[[F], F]:
    return decorators.get(name, lambda function: function)
