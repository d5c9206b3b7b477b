"""The options of one launch's W&B run, and whether it may be uploaded.

From the strongest: the exporter's options, as from `rankcast export`; the sink's in the launch; the job's W&B settings;
the exporter's. Only the first can turn "offline" or "disabled" into an upload.
"""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rankcast_core.schema import wandb_settings
from rankcast_core.schema.sink_specs import BUILT_IN, WANDB
from rankcast_core.schema.wandb_settings import OFFLINE, ONLINE, SERVER
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.sinks import choices
from rankcast_daemon.sinks.choices import Choice


class LaunchOptions:
    def __init__(self, run_dir: Path, explicit: Mapping[str, Any]) -> None:
        self._run_dir, self._explicit = run_dir, explicit
        self._own = wandb_settings.read()
        self._lenders: dict[int, Choice] = {}
        self.server: str = self._own.pop(SERVER)

    def of(self, launch: int) -> dict[str, Any]:
        """Always with a `mode`, and with `SERVER` if the job meant another than the exporter's."""
        choice = choices.load(self._run_dir, launch) or Choice({})
        layers = self._layers(choice)
        if WANDB not in choice.sinks:
            lender = self._lenders[launch] = self._lenders.get(launch) or self._lender(launch)
            is_decided = "mode" in layers[0]
            layers += [{k: v for k, v in it.items() if k != "mode" or not is_decided} for it in self._layers(lender)]
        if choice.job is None or wandb_settings.OF_A_JOB not in os.environ:
            checks = BUILT_IN[WANDB].options
            own = {name: value for name, value in self._own.items() if name == "mode" or checks[name][1](value)}
            if (choice.sinks.get(WANDB) or {}).get("mode") in (ONLINE, OFFLINE):
                own.pop("mode", None)
            layers.insert(0, own)
        options = {name: value for layer in layers for name, value in layer.items()}
        options["mode"] = wandb_settings.strictest(*(layer.get("mode") for layer in layers))
        if options.get(SERVER) == self.server or "mode" in self._explicit:
            options.pop(SERVER, None)
        return options | dict(self._explicit)

    def await_ranks(self, launch: int) -> None:
        """A rank that is about to join may be the one that has the options, or that says "offline"."""
        deadline = time.monotonic() + TIMEOUTS.first_point
        while (choice := choices.load(self._run_dir, launch)) and choice.lacks_ranks and time.monotonic() < deadline:
            if time.time() - choices.path(self._run_dir, launch).stat().st_mtime > TIMEOUTS.first_point:
                return
            time.sleep(TIMEOUTS.offer)

    def _layers(self, choice: Choice) -> list[dict[str, Any]]:
        return [choice.job or {}, choice.sinks.get(WANDB) or {}]

    def _lender(self, launch: int) -> Choice:
        """A launch without the sink is exported because another has it, and goes that one's way. Later ones first."""
        for other in sorted(choices.launches(self._run_dir), key=lambda other: (other < launch, abs(other - launch))):
            if (choice := choices.load(self._run_dir, other)) and WANDB in choice.sinks:
                return choice
        return Choice({})
