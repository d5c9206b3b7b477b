"""What an operator decides about the collector."""

from dataclasses import dataclass, field
from typing import Any

from rankcast_core.schema import sink_specs
from rankcast_core.schema.sink_specs import JOB, WANDB
from rankcast_core.schema.wandb_settings import DISABLED, OFFLINE, SERVER


@dataclass(frozen=True)
class Settings:
    workers: int | None = None
    """Render processes at most. None is one per core, up to 16."""
    inbox_bytes: int = 2 << 30
    """Per run. Past it, records wait in the ranks' rings."""
    max_runs: int = 256
    idle_seconds: float = float("inf")
    """A run that logs nothing for this long has its sinks' processes closed until it logs again."""
    allowed_sinks: frozenset[str] | None = None
    """What clients may ask for. None allows every installed sink."""
    allowed_options: dict[str, frozenset[str]] = field(default_factory=dict)
    """By sink, the options that clients may set. They may set any of a sink that is not named."""
    fixed_options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By sink, options that win over the client's in the runs that have that sink."""
    sinks: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Sinks that every run gets. Their options win over all others, except a job's "offline"."""

    def sinks_for(self, asked: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """What a run gets when it asks for these. Raises `ValueError` if it may not have them."""
        asked = sink_specs.parse(asked)
        if self.allowed_sinks is not None:
            allowed = self.allowed_sinks | {sink_specs.FILES, *self.sinks}
            for name in sorted(asked.keys() - allowed):
                raise ValueError(
                    f"sink {name!r:.80} is not allowed on this daemon; choose from {', '.join(sorted(allowed))}, "
                    "or ask its operator to add it to allowed_sinks"
                )
        is_offline = asked.get(WANDB, {}).get("mode") == OFFLINE
        for name, options in self.allowed_options.items():
            always = {"mode"} if name == WANDB and is_offline else set()
            for option in sorted(asked.get(name, {}).keys() - options - always):
                raise ValueError(
                    f"option {option!r:.80} of sink {name!r} is not allowed on this daemon; leave it out, "
                    "or ask its operator to add it to allowed_options"
                )
        sink_specs.check(asked, installed=True)
        sinks = {
            name: asked.get(name, {}) | self.fixed_options.get(name, {}) | self.sinks.get(name, {})
            for name in asked | self.sinks
        }
        if is_offline:
            sinks[WANDB]["mode"] = OFFLINE
        return sinks

    def sinks_for_job(
        self, asked: dict[str, dict[str, Any]], wandb: dict[str, Any] | None
    ) -> tuple[dict[str, dict[str, Any]], str]:
        """`sinks_for` with the job's W&B settings under `JOB`, and a notice if some of those are left out.

        The job did not ask for them by name, so they are never a reason to refuse it.
        """
        sinks = self.sinks_for(asked)
        if wandb is None:
            return sinks, ""
        checks = sink_specs.BUILT_IN[WANDB].options
        kept: dict[str, Any] = {}
        left_out = []
        for option, value in wandb.items():
            if option == "mode":
                kept[option] = DISABLED if value == DISABLED else OFFLINE
            elif option == SERVER:
                kept[option] = str(value)
            elif option not in checks or option in sinks.get(WANDB, {}):
                continue
            elif option not in self.allowed_options.get(WANDB, checks):
                left_out.append(f"{option} (ask the daemon's operator to add it to allowed_options)")
            elif not checks[option][1](value):
                left_out.append(f"{option} (give {checks[option][0]})")
            else:
                kept[option] = value
        notice = f"these W&B settings of the job are left out: {', '.join(left_out)}."
        return sinks | {JOB: kept}, notice if left_out and WANDB in sinks else ""
