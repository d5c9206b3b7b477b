"""What the W&B SDK would decide in this process and folder, found without importing it.

Variables win over the folder's settings file, and that over the user's.
"""

import contextlib
import os
import re
from typing import Any

ONLINE, OFFLINE, DISABLED = "online", "offline", "disabled"
SERVER = "server"
"""Beside the sink's options. It never chooses the server: it only keeps a launch from going to another."""
OF_A_JOB = "_WANDB_SETTINGS_OF_A_JOB"
"""Set for a daemon that a rank started. Its variables are then one launch's, and say nothing of the next."""

SDK_NAMES = {
    "project": "project",
    "entity": "entity",
    "name": "run_name",
    "group": "run_group",
    "job_type": "run_job_type",
    "notes": "run_notes",
    "tags": "run_tags",
}
"""The sink's options, with the SDK's names for them."""
_NAMES = (*SDK_NAMES.values(), "mode", "base_url", "api_key")
_VARIABLES = {f"WANDB_{name.upper()}": name for name in _NAMES}
_VARIABLES |= {f"WANDB_{option.upper()}": SDK_NAMES[option] for option in ("name", "job_type", "notes", "tags")}
OF_A_RUN = [variable for variable, name in _VARIABLES.items() if name not in ("base_url", "api_key")]
"""The variables that `read` stands for."""
_PATHS = ("WANDB_DIR", "WANDB_CONFIG_DIR", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_CREDENTIALS_FILE", "NETRC")
_LONGEST = 1 << 14


def read() -> dict[str, Any]:
    """As options of the sink, with `SERVER`, and with `mode` only if it forbids uploading. Never the key."""
    found = _find()
    settings: dict[str, Any] = {option: found[name] for option, name in SDK_NAMES.items() if name in found}
    if "tags" in settings:
        settings["tags"] = [tag for tag in settings["tags"].split(",") if tag]
    # The SDK refuses a mode that it does not know, so that must not upload either.
    if (mode := found.get("mode", ONLINE)) not in (ONLINE, "run", "shared"):
        settings["mode"] = DISABLED if mode == DISABLED else OFFLINE
    server = found.get("base_url", "https://api.wandb.ai").rstrip("/")
    return settings | {SERVER: re.sub("://[^/]*@", "://", server)}


def strictest(*modes: Any) -> str:
    return DISABLED if DISABLED in modes else OFFLINE if OFFLINE in modes else ONLINE


def environment() -> dict[str, str]:
    """The variables under which a process in another folder decides the same."""
    paths = {name: os.path.abspath(os.path.expanduser(path)) for name in _PATHS if (path := os.environ.get(name))}
    return paths | {f"WANDB_{name.upper()}": value for name, value in _find().items() if not name.startswith("run_")}


def _find() -> dict[str, str]:
    found = _file(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb") | _folder(".")
    # With WANDB_DIR set, `wandb offline` writes there. The SDK does not read it back, but the user has said it.
    if (root := os.environ.get("WANDB_DIR")) and (mode := _folder(root).get("mode")) in (OFFLINE, DISABLED):
        found["mode"] = mode
    found |= {name: value for variable, name in _VARIABLES.items() if (value := os.environ.get(variable))}
    texts = {name: found[name][:_LONGEST] for name in _NAMES if found.get(name)}
    return {name: text.encode(errors="replace").decode().replace("\0", "") for name, text in texts.items()}


def _folder(root: str) -> dict[str, str]:
    hidden = os.path.join(os.path.expanduser(root), ".wandb")
    return _file(hidden if os.path.exists(hidden) else os.path.join(root, "wandb"))


def _file(folder: str) -> dict[str, str]:
    path = os.path.join(os.path.expanduser(folder), "settings")
    if not os.path.isfile(path):
        return {}
    import configparser

    parser = configparser.ConfigParser(strict=False, interpolation=None)
    # After an error, the lines that made sense still count.
    with contextlib.suppress(configparser.Error, OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        parser.read_file(file)
    return dict(parser["default"]) if parser.has_section("default") else {}
