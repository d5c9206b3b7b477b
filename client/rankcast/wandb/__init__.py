"""wandb's interface, logging with rankcast. It needs neither the wandb package nor an account.

    import rankcast.wandb as wandb

    wandb.init(project="unet", config={"lr": 3e-4})
    wandb.log({"loss": loss}, step=step)
    wandb.finish()

`python -m rankcast.wandb train.py` runs a script unedited. `docs/wandb.md` lists what differs from wandb.
"""

import os
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from rankcast._process.warn import say
from rankcast.wandb import (
    _config,
    _current,
    _gym,
    _media,
    _modules,
    _real,
    _settings,
    _tensorboard,
    _unsupported,
    errors,
)
from rankcast.wandb._artifacts import Artifact
from rankcast.wandb._config import Config
from rankcast.wandb._init import init
from rankcast.wandb._media import Audio, Histogram, Html
from rankcast.wandb._pictures import Classes, Image, Video
from rankcast.wandb._run import AlertLevel, Run, RunDisabled
from rankcast.wandb._settings import Settings
from rankcast.wandb._summary import Summary
from rankcast.wandb._table import Table
from rankcast.wandb.errors import CommError, Error, UsageError

__all__ = [
    "AlertLevel", "Api", "Artifact", "Audio", "Classes", "CommError", "Config", "Error", "Histogram", "Html", "Image",
    "Run", "Settings", "Table", "UsageError", "Video", "alert", "config", "define_metric", "errors", "finish", "init",
    "log", "log_artifact", "log_model", "login", "run", "save", "summary", "unwatch", "watch",
]  # fmt: skip

__version__ = "0.32.0"
"""Of the wandb whose interface this is. Libraries compare it."""

run: Run | None = None
config: Any = _current.BeforeInit("config")
summary: Any = _current.BeforeInit("summary")


def log(data: Mapping[str, Any], step: Any = None, commit: bool | None = None, sync: Any = None) -> None:
    """As `Run.log`, on `wandb.run`."""
    (run or _current.require("log")).log(data, step, commit)


def _on_the_run(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(_current.require(name), name)(*args, **kwargs)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"As `Run.{name}`, on `wandb.run`."
    return call


alert, define_metric, watch, unwatch = map(_on_the_run, ("alert", "define_metric", "watch", "unwatch"))
save, log_artifact, log_model = map(_on_the_run, ("save", "log_artifact", "log_model"))
use_artifact, mark_preempting = map(_on_the_run, ("use_artifact", "mark_preempting"))


def finish(exit_code: int | None = None, quiet: bool | None = None) -> None:
    """End `wandb.run`, if there is one."""
    if run is not None:
        run.finish(exit_code)


join = finish


def teardown(exit_code: int | None = None) -> None:
    """End every run that is open."""
    for open_run in list(_current.runs):
        open_run.finish(exit_code)


def setup(settings: Any = None) -> None:
    """In wandb it starts a service. Here each run starts what it needs."""
    if settings is not None:
        say("wandb.setup() keeps no settings; pass them to wandb.init(), or set WANDB_* variables.")


def require(*_: Any, **__: Any) -> None:
    """In wandb it chooses among its own back ends."""


def login(*args: Any, **kwargs: Any) -> bool:
    """The real package's. With no such package or no key it is True, since scripts ask it whether they may log."""
    try:
        return bool(_real.load("login").login(*args, **kwargs))
    except UsageError as error:
        say(f"wandb.login() did not log in to W&B ({str(error).rstrip('.')}). Runs are still recorded in runs/.")
        return True


class Api:
    """The real package's, which reads from W&B. `rankcast.read` reads a run folder."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return _real.load("Api").Api(*args, **kwargs)


def termlog(string: str = "", *_: Any, **__: Any) -> None:
    say(string)


termwarn = termerror = termlog


def _attach(attach_id: Run) -> Run:
    """Lightning calls it in a process that it has spawned."""
    _current.choose(attach_id)
    return attach_id


def __getattr__(name: str) -> Any:
    if name in ("api", "ensure_configured"):  # older scripts ask these for a key before they log in
        api = SimpleNamespace(api_key=os.environ.get("WANDB_API_KEY"))
        return getattr(_real.load(name) if _real.find() else SimpleNamespace(api=api, ensure_configured=require), name)
    return globals()["sdk"] if name == "wandb_sdk" else _unsupported.attribute("wandb", name)


_modules.add_submodules(
    vars(errors)
    | {"generate_id": _settings.generate_id, "monitor": _gym.monitor, "RunDisabled": RunDisabled, "Summary": Summary}
    | {"Media": _media.Media, "WBValue": _media.Media, "json_dumps_safer": _config.as_json}
    | {"new_printer": lambda *_: SimpleNamespace(display=termlog)}
    | {"patch": _tensorboard.patch, "unpatch": _tensorboard.unpatch}
    | globals()
)
