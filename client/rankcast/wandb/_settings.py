"""What `init` is told, from its arguments, its `settings`, the `WANDB_*` variables and wandb's settings files."""

import contextlib
import os
import re
import secrets
import string
import sys
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from rankcast.wandb.errors import UsageError
from rankcast_core.schema import wandb_settings
from rankcast_core.schema.wandb_settings import DISABLED, OFFLINE, ONLINE

_SDK_NAMES = wandb_settings.SDK_NAMES | {"id": "run_id", "dir": "root_dir"}
_VARIABLES = {"id": "RUN_ID"} | {
    name: name.upper() for name in ("dir", "resume", "resume_from", "fork_from", "reinit", "sync_tensorboard")
}
_MODES = {"run": ONLINE, "shared": ONLINE, "dryrun": OFFLINE} | {mode: mode for mode in (ONLINE, OFFLINE, DISABLED)}
_RESUMES = {"true": "auto", "false": None} | {word: word for word in ("allow", "auto", "must", "never")}
_LONGEST = {"project": 128, "entity": 128, "name": 256, "group": 128, "job_type": 64, "notes": 16_000}


class Settings(SimpleNamespace):
    """Takes any of wandb's settings. Those that are also arguments of `init` count."""


class Moment(NamedTuple):
    """Of `resume_from` or `fork_from`: a run, and the last step to keep."""

    id: str
    step: int


def generate_id(length: int = 8) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))


def gather(arguments: Mapping[str, Any], settings: Any) -> dict[str, Any]:
    """By the names of `init`'s arguments, without those that nobody gave. Raises `UsageError`."""
    given = dict(settings) if isinstance(settings, Mapping) else vars(settings or Settings())
    found = {name: value for name, value in wandb_settings.read().items() if name in wandb_settings.SDK_NAMES}
    for layer in (
        {name: os.environ.get(f"WANDB_{variable}") for name, variable in _VARIABLES.items()},
        {name: given.get(_SDK_NAMES.get(name, name)) for name in arguments},
        arguments,
    ):
        found |= {name: value for name, value in layer.items() if not (value is None or str(value) == "")}
    found.setdefault("project", _project_of_repository())
    found |= {name: str(found[name])[:longest] for name, longest in _LONGEST.items() if name in found}
    found["project"] = re.sub(r"[/\\#?%:]", "_", found["project"])
    if "tags" in found:
        tags = found["tags"].split(",") if isinstance(found["tags"], str) else found["tags"]
        found["tags"] = list(dict.fromkeys(str(tag)[:64] for tag in tags if tag not in (None, "")))[:100]
    for name, known in (("mode", _MODES), ("resume", _RESUMES)):
        if name in found and (word := str(found[name]).lower()) not in known:
            raise UsageError(
                f"{name} is {found[name]!r}; use one of {', '.join(sorted(set(filter(None, known.values()))))}"
            )
        found[name] = known[word] if name in found else None
    for name in found.keys() & {"resume_from", "fork_from"}:
        found[name] = _moment(name, found[name])
    if rewind := found.get("resume_from"):
        found["id"], found["resume"] = rewind.id, "must"
    if "id" in found:
        found["id"] = str(found["id"])
    found["sync_tensorboard"] = str(found.get("sync_tensorboard")).lower() in ("true", "1")
    return found


def _moment(name: str, value: Any) -> Moment:
    run, _, query = str(value).partition("?")
    with contextlib.suppress(KeyError, ValueError):
        if run and (step := float(urllib.parse.parse_qs(query)["_step"][0])) >= 0:
            return Moment(run, int(step))
    raise UsageError(f"{name} is {value!r:.80}; give it as '<id>?_step=<step>'")


def _project_of_repository() -> str:
    """As wandb names it: the git repository, and the script's folder within that."""
    here = Path.cwd()
    if (root := next((it for it in (here, *here.parents) if os.path.exists(it / ".git")), None)) is None:
        return "uncategorized"
    script = Path(getattr(sys.modules.get("__main__"), "__file__", None) or root / "prompt").absolute().parent
    within = "_".join(script.relative_to(root).parts) if script.is_relative_to(root) else ""
    return (f"{root.name}-{within}" if within else root.name) or "uncategorized"
