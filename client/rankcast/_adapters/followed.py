"""Where `rankcast.wandb` tells `rankcast.tensorboard` of `sync_tensorboard`."""

from rankcast._api.run import Run

run: Run | None = None
"""The run that new writers log to, in place of their folder's."""
