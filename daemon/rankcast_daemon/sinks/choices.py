"""Which sinks each launch chose, and how. It is in the run folder before the launch's events are.

So whoever exports them, on whatever host and however much later, knows that a launch said "offline".
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rankcast_core.io.atomic_write import replace_file
from rankcast_core.runfolder import layout
from rankcast_core.schema import sink_specs
from rankcast_core.schema.sink_specs import JOB
from rankcast_core.schema.wandb_settings import OFFLINE, SERVER


class Choice(NamedTuple):
    sinks: dict[str, dict[str, Any] | None]
    """Their options. None stands for a plug-in's, which may hold secrets."""
    job: dict[str, Any] | None = None
    """The job's W&B settings. None if its client is too old to tell."""
    lacks_ranks: bool = False

    @classmethod
    def of(cls, sinks: Mapping[str, dict[str, Any]], *, lacks_ranks: bool) -> Choice:
        kept = {name: it if name in sink_specs.BUILT_IN or not it else None for name, it in sinks.items()}
        kept.pop(JOB, None)
        return cls(kept, sinks.get(JOB), lacks_ranks)


def path(run_dir: Path, launch: int) -> Path:
    return run_dir / layout.PRIVATE / f"launch-{launch}.json"


def launches(run_dir: Path) -> list[int]:
    numbers = (file.stem.removeprefix("launch-") for file in (run_dir / layout.PRIVATE).glob("launch-*.json"))
    return sorted(int(number) for number in numbers if number.isdecimal())


def load(run_dir: Path, launch: int) -> Choice | None:
    """None if the launch was imported, or is older than this file. A damaged one may have said "offline"."""
    try:
        fields = json.loads(path(run_dir, launch).read_bytes())
        choice = Choice(*(fields[name] for name in Choice._fields))
        job = {option: value for option, value in (choice.job or {}).items() if option not in ("mode", SERVER)}
        for sinks in (choice.sinks, {sink_specs.WANDB: job}):
            sink_specs.check({name: options or {} for name, options in sinks.items()}, installed=False)
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return Choice({}, {"mode": OFFLINE})
    return choice


class ChoiceWriter:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._written: dict[int, Choice] = {}

    def write(self, choices: Mapping[int, Choice]) -> None:
        """Those that have changed, or have been deleted. Call it before any of their launches' events are added."""
        for launch, choice in choices.items():
            file = path(self._run_dir, launch)
            if not file.exists() or (self._written.get(launch) or load(self._run_dir, launch)) != choice:
                layout.refuse_link(self._run_dir)
                file.parent.mkdir(parents=True, exist_ok=True)
                replace_file(file, json.dumps(choice._asdict()).encode())
            self._written[launch] = choice
