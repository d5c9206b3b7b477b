"""What a job tells the daemon of its W&B settings. The daemon has another folder, and perhaps other variables."""

from contextvars import ContextVar
from typing import Any, NamedTuple

from rankcast._process.warn import say
from rankcast_core.schema import wandb_settings
from rankcast_core.schema.sink_specs import WANDB
from rankcast_core.schema.wandb_settings import OFFLINE, ONLINE


class WandbScript(NamedTuple):
    """What `wandb.init` has to say beyond the arguments of `rankcast.init`."""

    settings: dict[str, Any]
    """They join the job's, so that a shared daemon leaves out those that it does not allow, and refuses nobody."""
    join_window: float | None
    """As in `Identity`."""


SCRIPT: ContextVar[WandbScript | None] = ContextVar("rankcast.wandb_script", default=None)


def for_wandb(sinks: dict[str, dict[str, Any]], rank: int, *, is_shared: bool) -> dict[str, Any]:
    """They are sent without the sink too, since an operator or a later launch may add it. May change `sinks`."""
    settings = wandb_settings.read()
    if is_shared or WANDB not in sinks:
        del settings[wandb_settings.SERVER]
    if "mode" in settings and WANDB in sinks:
        asked = sinks[WANDB].get("mode")
        if asked == OFFLINE:
            settings["mode"] = OFFLINE
        elif asked == ONLINE and rank == 0:
            say(f"this job's W&B settings say {settings['mode']}, so nothing is uploaded although the sink says online")
        sinks[WANDB]["mode"] = OFFLINE  # all that an older daemon understands
    return settings
