"""What frameworks hand to a logger, as log calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rankcast._run import Run

_ROLES = {"pred": "prediction", "output": "prediction", "truth": "target", "target": "target", "label": "target"}


def missing(module: str, error: ImportError) -> ImportError:
    """The error of an adapter whose framework does not import. Adapters and extras have the same names."""
    return ImportError(f"rankcast.{module} cannot import its framework ({error}); pip install 'rankcast[{module}]'")


class Steps:
    """Steps for callers that give none. Values at one step would fold into one point, so each gets its key's next."""

    def __init__(self) -> None:
        self._next: dict[str, int] = {}

    def of(self, key: Any, step: Any) -> Any:
        """A fractional step is cut to a whole one. One that is no number is left for the log call to refuse."""
        name = str(key)
        try:
            whole = self._next.get(name, 0) if step is None else int(step)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            return step
        self._next[name] = whole + 1
        return whole

    def split(self, values: Mapping[Any, Any], step: Any) -> list[tuple[Any, Mapping[Any, Any]]]:
        """The values by the step that they are logged at."""
        if step is not None:
            return [(whole, values) for whole in [self.of(key, step) for key in values][:1]]
        groups: dict[int, dict[Any, Any]] = {}
        for key, value in values.items():
            groups.setdefault(self.of(key, None), {})[key] = value
        return list(groups.items())


def log_values(run: Run, values: Mapping[Any, Any], step: Any, **options: Any) -> None:
    """Metrics, among which frameworks allow text. `options` are those of `Run.scalars`."""
    numbers = {}
    for key, value in values.items():
        if isinstance(value, str):
            run.text(key, value, step)
        else:
            numbers[key] = value
    if numbers:
        run.scalars(numbers, step, **options)


def log_masks(run: Run, key: str, images: Any, step: Any, masks: Mapping[str, Any], **options: Any) -> None:
    """Masks under free names. A prediction and a target share one picture; any other gets `key/name`."""
    roles: dict[str, Any] = {}
    for name, mask in masks.items():
        role = next((role for word, role in _ROLES.items() if word in str(name).lower()), None)
        if (role is None and len(masks) > 1) or role in roles:
            run.segmentation(f"{key}/{name}", images, step, prediction=mask, **options)
        else:
            roles[role or "prediction"] = mask
    if roles:
        run.segmentation(key, images, step, **roles, **options)
