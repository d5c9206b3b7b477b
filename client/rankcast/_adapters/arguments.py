"""What frameworks hand to a logger, as log calls."""

from collections.abc import Mapping
from time import time
from typing import Any

from rankcast._api.recorder import CLOCK, REPORTED
from rankcast._api.run import Run

_ROLES = {"pred": "prediction", "output": "prediction", "truth": "target", "target": "target", "label": "target"}


def missing(module: str, error: ImportError) -> ImportError:
    """The error of an adapter whose framework does not import. Adapters and extras have the same names."""
    return ImportError(f"rankcast.{module} cannot import its framework ({error}); pip install 'rankcast[{module}]'")


class Steps:
    """Steps for callers that give none. Each value gets its key's next, so that they make a curve."""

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

    def log(self, run: Run, values: Mapping[Any, Any], step: Any, /, **options: Any) -> None:
        """As `log_values`, with each value at the step that `of` gives it."""
        steps = {key: self.of(key, step) for key in values}
        if step is not None and steps:
            log_values(run, values, next(iter(steps.values())), **options)
        else:
            for at in dict.fromkeys(steps.values()):
                log_values(run, {key: values[key] for key in steps if steps[key] == at}, at, **options)


def log_values(run: Run, values: Mapping[Any, Any], step: Any, **options: Any) -> None:
    """Finished figures, among which frameworks allow text. `options` are those of `Run.scalars`.

    A key's second figure at a step is a second point, unless the options say how to fold them.
    """
    if "reduce" not in options and "weight" not in options:
        options["reduce"] = REPORTED
    numbers = {}
    for key, value in values.items():
        if isinstance(value, str):
            run.text(key, value, step)
        else:
            numbers[key] = value
    if numbers:
        run.scalars(numbers, step, **options)


def log_number(run: Run, key: Any, value: Any, step: Any) -> None:
    """One finished figure, by `Run`'s quick path if it is its key's first at the step."""
    recorder = run._recorder
    is_single = type(value) is float or (type(value) is recorder.tensor_type and not value.ndim)
    is_first = type(key) is str and type(step) is int and recorder.reported.get(key) != step
    if not (is_single and is_first and CLOCK.get() is time):
        run.scalar(key, value, step, reduce=REPORTED)
    elif run.scalar(key, value, step):
        recorder.reported[key] = step


def log_images(run: Run, key: str, images: Any, step: Any, masks: Any, class_names: Any, /, **options: Any) -> None:
    """Images, perhaps with masks by name. A prediction and a target share one picture; any other gets `key/name`."""
    if not masks:
        run.images(key, images, step, **options)
        return
    roles: dict[str, Any] = {}
    for name, mask in masks.items():
        role = next((role for word, role in _ROLES.items() if word in str(name).lower()), None)
        if (role is None and len(masks) > 1) or role in roles:
            run.segmentation(f"{key}/{name}", images, step, prediction=mask, class_names=class_names, **options)
        else:
            roles[role or "prediction"] = mask
    if roles:
        run.segmentation(key, images, step, class_names=class_names, **roles, **options)
