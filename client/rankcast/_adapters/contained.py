"""Keeping an adapter's errors out of training."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from rankcast_core.errors import InvalidRecord

_Method = TypeVar("_Method", bound=Callable[..., None])


def contained(method: _Method) -> _Method:
    """An error in the method counts as a rejected call on its object's `_run`: a warning, unless that run is strict."""

    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> None:
        try:
            method(self, *args, **kwargs)
        except Exception as error:
            recorder = self._run._recorder
            if recorder.strict and isinstance(error, InvalidRecord):
                raise  # a log call has counted it
            recorder.reject(next((item for item in args[:1] if isinstance(item, str)), method.__name__), error)

    return cast(_Method, call)
