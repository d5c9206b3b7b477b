"""wandb's submodules, and taking the name `wandb` in this process."""

import functools
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from rankcast.wandb import _real, _unsupported

_TYPES = "Audio Histogram Html Image Table Video"
_SUBMODULES = {
    "apis": "",
    "apis.public": "Api",
    "data_types": f"{_TYPES} Classes Media WBValue",
    "env": "",
    "errors.errors": "AuthenticationError CommError Error UnsupportedError UsageError",
    "errors.term": "termerror termlog termwarn",
    "gym": "monitor",
    "integration": "",
    "integration.gym": "monitor",
    "integration.sb3": "",
    "integration.tensorboard": "patch unpatch",
    "plot": "",
    "sdk": "Artifact Config Settings Summary finish init login require setup teardown",
    "sdk.artifacts": "",
    "sdk.artifacts.artifact": "Artifact",
    "sdk.data_types": "",
    "sdk.data_types.base_types": "",
    "sdk.data_types.base_types.media": "Media",
    "sdk.data_types.base_types.wb_value": "WBValue",
    **{f"sdk.data_types.{name.lower()}": name for name in _TYPES.split()},
    "sdk.lib": "RunDisabled",
    "sdk.lib.config_util": "ConfigError",
    "sdk.lib.disabled": "RunDisabled",
    "sdk.lib.printer": "new_printer",
    "sdk.lib.runid": "generate_id",
    "sdk.wandb_alerts": "AlertLevel",
    "sdk.wandb_config": "Config",
    "sdk.wandb_run": "Run",
    "sdk.wandb_settings": "Settings",
    "sdk.wandb_summary": "Summary",
    "tensorboard": "patch unpatch",
    "util": "generate_id json_dumps_safer",
    "wandb_run": "Run",
}
_VARIABLES = {"IGNORE": "IGNORE_GLOBS", "DISABLE_SSL": "INSECURE_DISABLE_SSL"}
"""The constants of `wandb.env` that are not named after their variable."""


def add_submodules(names: dict[str, Any]) -> None:
    """They only give other paths to the same few names."""
    for path, listed in _SUBMODULES.items():
        module = sys.modules[f"{__package__}.{path}"] = ModuleType(f"{__package__}.{path}")
        vars(module).update({name: names[name] for name in listed.split()}, __path__=[])
        vars(module).update(__spec__=ModuleSpec(module.__name__, None), __getattr__=functools.partial(_lacking, path))
        parent, _, own = module.__name__.rpartition(".")
        setattr(sys.modules[parent], own, module)
    vars(sys.modules[f"{__package__}.errors"])["__path__"] = []
    sys.meta_path.append(_Finder())


def _lacking(path: str, name: str) -> Any:
    if (path, name) == ("integration.sb3", "WandbCallback"):
        from rankcast.wandb._sb3 import WandbCallback  # not at the top, because it needs Stable-Baselines3

        return WandbCallback
    if path == "env" and name.isupper():
        return f"WANDB_{_VARIABLES.get(name, name)}"
    is_of_api = path == "apis.public" and name[:1].isupper()  # scripts annotate with these
    if is_of_api and _real.find():
        return getattr(_real.load(name).apis.public, name)
    if is_of_api or (path == "plot" and not name.startswith("_")):
        return _unsupported.stand_in(f"wandb.{path}.{name}")
    return _unsupported.attribute(f"wandb.{path}", name)


def take_the_name() -> None:
    """From here on, `import wandb` gives this package, also in the processes that multiprocessing spawns."""
    from multiprocessing import spawn

    if _has_the_name():
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == "wandb"]:
        del sys.modules[name]
    for path in ("", ".errors", *(f".{path}" for path in _SUBMODULES)):
        sys.modules[f"wandb{path}"] = sys.modules[f"{__package__}{path}"]
    prepare = spawn.get_preparation_data
    # A spawned process unpickles this before it imports the script.
    spawn.get_preparation_data = lambda name: prepare(name) | {"rankcast": _InChild()}


def _has_the_name() -> bool:
    return sys.modules.get("wandb") is sys.modules[__package__]


class _InChild:
    def __reduce__(self) -> tuple[Any, ...]:
        return take_the_name, ()


class _Finder:
    """The last one asked. It explains a missing submodule, and answers libraries that look for wandb's version."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name.startswith(f"{__package__}.") or (name.startswith("wandb.") and _has_the_name()):
            raise ModuleNotFoundError(_unsupported.message(name.removeprefix("rankcast.")), name=name)

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        from importlib.metadata import Distribution

        class Ours(Distribution):
            def read_text(self, filename: str) -> str | None:
                version = sys.modules[__package__].__version__
                return f"Metadata-Version: 2.1\nName: wandb\nVersion: {version}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return Path(__file__).parent / path

        if _has_the_name() and getattr(context, "name", None) == "wandb":
            yield Ours()
