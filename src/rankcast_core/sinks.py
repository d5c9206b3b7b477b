"""Which sinks there are and which options they take. The client checks against this, and the daemon loads from it."""

from __future__ import annotations

import importlib.util
import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

FILES = "files"
DEFAULT = (FILES, "tensorboard")
ENTRY_POINTS = "rankcast.sinks"


class Option(NamedTuple):
    wanted: str
    accepts: Callable[[Any], bool]


class BuiltIn(NamedTuple):
    target: str
    """`module:class`. Empty for `files`, which the daemon writes itself."""
    options: Mapping[str, Option]
    package: str = ""
    install: str = ""


_TEXT = Option("a string", lambda value: isinstance(value, str))
_TEXTS = Option(
    "a string or a list of strings",
    lambda value: isinstance(value, str) or (isinstance(value, list) and all(isinstance(v, str) for v in value)),
)
_POSITIVE = Option("a whole number above 0", lambda value: type(value) is int and value > 0)
_TAGS = Option(
    "a string or a list of strings, each of 1 to 64 characters",
    lambda value: _TEXTS.accepts(value) and all(0 < len(v) <= 64 for v in ([value] if type(value) is str else value)),
)
_PLACE = Option(
    "a name of 1 to 128 characters with none of / \\ # ? % :",
    lambda value: isinstance(value, str) and 0 < len(value) <= 128 and set(value).isdisjoint("/\\#?%:"),
)
_MODE = Option('"online" or "offline"', lambda value: value in ("online", "offline"))

# A client of a shared daemon chooses these, so none may name a host, a credential or a path.
BUILT_IN: Mapping[str, BuiltIn] = {
    FILES: BuiltIn("", {}),
    "tensorboard": BuiltIn(
        "rankcast_daemon.sinks.tensorboard.sink:TensorBoardSink",
        {"file_bytes": _POSITIVE},
        "tensorboard",
        "tensorboard",
    ),
    "wandb": BuiltIn(
        "rankcast_daemon.sinks.wandb.sink:WandbSink",
        dict.fromkeys(("name", "group", "job_type", "notes"), _TEXT)
        | {"project": _PLACE, "entity": _PLACE, "tags": _TAGS, "mode": _MODE},
        "wandb",
        "'rankcast[wandb]'",
    ),
    "console": BuiltIn("rankcast_daemon.sinks.console:ConsoleSink", {"keys": _TEXTS, "every": _POSITIVE}),
    "gallery": BuiltIn("rankcast_daemon.gallery.sink:GallerySink", {}),
}


def parse(sinks: str | Iterable[str] | Mapping[str, Any] | None) -> dict[str, dict[str, Any]]:
    """Any form of `init`'s `sinks` as name -> JSON options, with `files` first. Raises `ValueError`."""
    if sinks is None:
        sinks = os.environ.get("RANKCAST_SINKS", "").strip() or DEFAULT
    if isinstance(sinks, str):
        sinks = [name.strip() for name in sinks.split(",") if name.strip()]
    if not isinstance(sinks, Iterable):
        raise ValueError(f"sinks is {sinks!r}; give a list of names, such as ['tensorboard', 'wandb']")
    parsed: dict[str, dict[str, Any]] = {FILES: {}}
    for name in sinks:
        if not isinstance(name, str) or not name:
            raise ValueError(
                f"{name!r:.80} is not a sink's name; give names such as ['tensorboard'], "
                "or a mapping with options such as {'wandb': {'project': 'p'}}"
            )
        parsed[name] = _options(name, sinks[name]) if isinstance(sinks, Mapping) else {}
    return parsed


def _options(name: str, options: Any) -> dict[str, Any]:
    if options is None or options is True:
        return {}
    if not isinstance(options, Mapping):
        raise ValueError(
            f"the options of sink {name!r} are a {type(options).__name__}; give a mapping, or {{}} for none"
        )
    try:
        plain: dict[str, Any] = json.loads(json.dumps(options, allow_nan=False, default=_plain))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(
            f"the options of sink {name!r} cannot be sent to the daemon ({error}); use strings, numbers and lists"
        ) from None
    if name in BUILT_IN:
        return {option: value for option, value in plain.items() if value is not None}
    return plain


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def check(sinks: Mapping[str, Mapping[str, Any]], *, installed: bool) -> None:
    """Raise `ValueError` for a wrong option and, if `installed`, for a sink that cannot run in this Python."""
    for name, options in sinks.items():
        sink = BUILT_IN.get(name)
        if sink is None:
            if installed:
                target(name)
            continue
        for option, value in options.items():
            if option not in sink.options:
                known = f"its options are {', '.join(sink.options)}" if sink.options else "it takes none"
                raise ValueError(f"sink {name!r} has no option {option!r}; {_guess(option, sink.options)}{known}")
            if not sink.options[option].accepts(value):
                raise ValueError(
                    f"option {option!r} of sink {name!r} is {value!r:.80}; give {sink.options[option].wanted}"
                )
        if installed and sink.package and not _is_installed(sink.package):
            raise ValueError(f"sink {name!r} needs the {sink.package} package; run: pip install {sink.install}")


def target(name: str) -> str:
    """The `module:class` of a sink. Raises `ValueError` if there is none of that name."""
    if name in BUILT_IN:
        return BUILT_IN[name].target
    from importlib.metadata import entry_points

    plug_ins = {point.name: f"{point.module}:{point.attr}" for point in entry_points(group=ENTRY_POINTS)}
    if name not in plug_ins:
        known = [*(known for known in BUILT_IN if known != "gallery"), *sorted(plug_ins)]
        raise ValueError(
            f"there is no sink named {name!r}; {_guess(name, known)}choose from {', '.join(known)}, "
            "or install the package that provides it"
        )
    return plug_ins[name]


def _is_installed(package: str) -> bool:
    # A `wandb/` folder of old runs in the working directory is found too, as a namespace package with no origin.
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:
        return True
    return spec is not None and spec.origin is not None


def _guess(word: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f"did you mean {close[0]!r}? Otherwise " if close else ""
