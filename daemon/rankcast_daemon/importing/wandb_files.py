"""The text files in a W&B run. They say where it ran, and are all that there is of a run with no `.wandb` log."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rankcast_core import limits
from rankcast_core.runfolder import layout
from rankcast_core.schema.secrets import mask_arguments
from rankcast_daemon.importing.report import Report

HISTORY, SUMMARY, METADATA, CONFIG = "wandb-history.jsonl", "wandb-summary.json", "wandb-metadata.json", "config.yaml"
_FILE_BYTES = 64 << 20


def load(folder: Path, path: Path, report: Report) -> dict[str, Any]:
    """The mapping in a JSON or YAML file of the run in `folder`. It is empty if there is no such file."""
    try:
        if not path.is_file():
            return {}
        if layout.inside(folder, path).stat().st_size > _FILE_BYTES:
            raise ValueError("it is too large")
        if path.suffix == ".json":
            return dict(json.loads(path.read_bytes()))
        import yaml  # type: ignore[import-untyped,unused-ignore]

        return dict(yaml.safe_load(path.read_bytes()) or {})
    except ImportError:
        report.notes.append(f"left out {path}, which needs pip install 'rankcast[wandb]'")
    except Exception as error:  # each parser has errors of its own
        report.notes.append(f"left out {path}, which cannot be read: {' '.join(str(error).split()):.100}")
    return {}


def config(stored: Mapping[Any, Any]) -> dict[str, Any]:
    """In `config.yaml`, each setting is under `value`."""
    return {str(name): it["value"] for name, it in stored.items() if isinstance(it, dict) and "value" in it}


def environment(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """As `History.environment`, from the fields of `wandb-metadata.json`."""

    def text(*names: str) -> str | None:
        found: Any = metadata
        for name in names:
            found = found.get(name) if isinstance(found, dict) else None
        return found if isinstance(found, str) and found else None

    arguments, count = metadata.get("args"), metadata.get("gpu_count")
    words = [text("executable"), text("program"), *(arguments if isinstance(arguments, list) else ())]
    command = shlex.join(mask_arguments([str(word)[: limits.COMMAND_CHARACTERS] for word in words if word is not None]))
    versions = dict.fromkeys(("python", "rankcast", "torch", "cuda", "nvidia_driver"))
    return {
        "command": command[: limits.COMMAND_CHARACTERS] or None,
        "versions": versions | {"python": (text("python") or "").removeprefix("CPython ") or None},
        "gpus": [gpu] * (min(count, 64) if type(count) is int else 1) if (gpu := text("gpu")) else [],
        "git_commit": text("git", "commit"),
        "git_dirty": None,
    }
