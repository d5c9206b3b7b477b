"""The factor by which torch's `GradScaler` has multiplied the loss, and so every gradient of the backward pass.

Nothing in a pass points to the scaler. So while a model is watched, its class notes which one is between `scale`
and `update`.
"""

import functools
import sys
import weakref
from typing import Any

_originals: dict[tuple[type, str], Any] = {}
_in_use: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_followers: weakref.WeakSet[Any] = weakref.WeakSet()


def follow(follower: Any) -> None:
    _followers.add(follower)
    classes = [sys.modules["torch"].amp.GradScaler]
    for kind in classes:
        classes += kind.__subclasses__()
        for name in vars(kind).keys() & {"scale", "update"}:
            if (kind, name) not in _originals:
                _originals[kind, name] = vars(kind)[name]
                setattr(kind, name, _noting(vars(kind)[name], "now" if name == "scale" else "before"))


def leave(follower: Any) -> None:
    _followers.discard(follower)
    if not _followers:
        for (kind, name), original in _originals.items():
            if getattr(vars(kind)[name], "__wrapped__", None) is original:  # or someone else has wrapped ours since
                setattr(kind, name, original)
        _originals.clear()
        _in_use.clear()


def _noting(method: Any, when: str) -> Any:
    def note(scaler: Any) -> None:
        if scaler.is_enabled():
            _in_use.pop("now", None)
            _in_use[when] = scaler

    note._torchdynamo_disable = True  # type: ignore[attr-defined]

    @functools.wraps(method)
    def noting(scaler: Any, *args: Any, **options: Any) -> Any:
        note(scaler)
        return method(scaler, *args, **options)

    return noting


def is_used() -> bool:
    return bool(_in_use)


def factor() -> Any:
    """A tensor on the scaler's device, or None. It holds for gradients only at the end of their backward pass."""
    return getattr(_in_use.get("now"), "_scale", None)
