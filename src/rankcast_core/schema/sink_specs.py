"""Where each sink's class is. Built-in sinks' options are here too, so `init` can check them without the daemon."""

import importlib.util
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from rankcast_core import env
from rankcast_core.schema import wandb_settings

FILES = "files"
WANDB = "wandb"
WEBHOOK = "webhook"
JOB = "job's W&B settings"
"""Among a launch's sinks in the daemon, this entry is no sink. It holds what `wandb_settings.read` said in the job."""
DEFAULT = (FILES, "tensorboard")
ENTRY_POINTS = "rankcast.sinks"

Option = tuple[str, Callable[[Any], bool]]
"""What to give, in words, and a test of a value."""
OptionChecks = Mapping[str, Option]


class BuiltIn(NamedTuple):
    target: str
    """`module:class`. Empty for `files`, which the daemon writes itself."""
    options: OptionChecks
    install: str = ""
    """What to give `pip install`, if the sink needs the package that it is named after."""


def _are_texts(value: Any, fits: Callable[[str], bool] = lambda _: True) -> bool:
    return all(isinstance(text, str) and fits(text) for text in (value if isinstance(value, list) else [value]))


_TEXT: Option = ("a string", lambda value: isinstance(value, str))
_TEXTS: Option = ("a string or a list of strings", _are_texts)
_TAGS: Option = (f"{_TEXTS[0]}, each of 1 to 64 characters", lambda tags: _are_texts(tags, lambda t: 0 < len(t) <= 64))
_POSITIVE: Option = ("a whole number above 0", lambda value: type(value) is int and value > 0)
_PLACE: Option = (
    "a name of 1 to 128 characters with none of / \\ # ? % :",
    lambda value: isinstance(value, str) and 0 < len(value) <= 128 and set(value).isdisjoint("/\\#?%:"),
)
_ID: Option = (
    "1 to 128 letters, digits and any of _ - . + = @",
    lambda value: isinstance(value, str) and re.fullmatch(r"\w[\w.+=@-]{0,127}", value, re.ASCII) is not None,
)
_FLAG: Option = ("true or false", lambda value: type(value) is bool)
_MODE: Option = ('"online" or "offline"', lambda value: value in ("online", "offline"))

# A client of a shared daemon chooses these, so none may name a host, a credential or a path.
BUILT_IN: Mapping[str, BuiltIn] = {
    FILES: BuiltIn("", {}),
    "tensorboard": BuiltIn(
        "rankcast_daemon.sinks.tensorboard.sink:TensorBoardSink",
        {"file_bytes": _POSITIVE, "details": _FLAG},
        "tensorboard",
    ),
    WANDB: BuiltIn(
        "rankcast_daemon.sinks.wandb.sink:WandbSink",
        dict.fromkeys(("name", "group", "job_type", "notes"), _TEXT)
        | {"project": _PLACE, "entity": _PLACE, "id": _ID, "tags": _TAGS, "mode": _MODE, "details": _FLAG},
        "'rankcast[wandb]'",
    ),
    "console": BuiltIn("rankcast_daemon.sinks.console:ConsoleSink", {"keys": _TEXTS, "every": _POSITIVE}),
    WEBHOOK: BuiltIn("rankcast_daemon.sinks.webhook.sink:WebhookSink", {"details": _FLAG}),
    "gallery": BuiltIn("rankcast_daemon.sinks.gallery.sink:GallerySink", {}),
}


def parse(sinks: str | Iterable[str] | Mapping[str, Any] | None) -> dict[str, dict[str, Any]]:
    """Any form of `init`'s `sinks` as name -> JSON options, with `files` first. Raises `ValueError`."""
    if sinks is None:
        sinks = env.SINKS.text() or DEFAULT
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


def merged(
    sinks: Mapping[str, dict[str, Any]], more: Mapping[str, dict[str, Any]], *, wins: bool
) -> dict[str, dict[str, Any]]:
    """A launch's sinks with those of one more rank. Whichever wins, a rank that forbids uploading is obeyed."""
    both = {**sinks, **more} if wins else {**more, **sinks}
    for name in both.keys() & {WANDB, JOB}:
        mode = wandb_settings.strictest(sinks.get(name, {}).get("mode"), more.get(name, {}).get("mode"))
        if mode != wandb_settings.ONLINE:
            both[name] = both[name] | {"mode": mode}
    return both


def check(sinks: Mapping[str, Mapping[str, Any]], *, installed: bool) -> None:
    """Raise `ValueError` for a wrong option and, if `installed`, for a sink that cannot run in this Python."""
    for name, options in sinks.items():
        sink = BUILT_IN.get(name)
        if sink is None:
            if installed:
                target(name)
            continue
        check_options(name, options, sink.options)
        if installed and sink.install and not _is_installed(name):
            raise ValueError(f"sink {name!r} needs the {name} package; run: pip install {sink.install}")


def check_options(sink: str, options: Mapping[str, Any], checks: OptionChecks) -> None:
    for option, value in options.items():
        if option not in checks:
            known = f"its options are {', '.join(checks)}" if checks else "it takes none"
            raise ValueError(f"sink {sink!r} has no option {option!r}; {_guess(option, checks)}{known}")
        wanted, accepts = checks[option]
        if not accepts(value):
            raise ValueError(f"option {option!r} of sink {sink!r} is {value!r:.80}; give {wanted}")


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
