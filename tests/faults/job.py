"""One job: how it trains, what is done to it, and which verdict is right."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    name: str
    seed: int
    world_size: int
    step_seconds: float

    # How it trains and logs
    wrap: str = "ddp"
    """Or "fully_shard", "pipeline" or "none"."""
    batch_norm: bool = False
    loader_workers: int = 0
    batch_size: int = 32
    log_every: int = 1
    logs_norm: bool = False
    """It clips its gradients, and logs their norm and the learning rate."""
    habits: tuple[str, ...] = ()
    """Harmless things that `train.py` also does."""
    pause: float = 0
    """The seconds that a checkpoint, an evaluation or a compilation takes."""
    steps: int = 10**6
    writer: bool = False
    """It logs through `SummaryWriter`."""
    remote: bool = False
    """It logs over TCP, to a daemon that cannot see its rings."""
    cold: bool = False
    """torchrun and each rank start as new interpreters."""
    stall_timeout: float | None = None
    collective_timeout: float = 600

    # The fault
    fault: str | None = None
    """A function in `inject.py`."""
    place: str = "loader"
    """Or "forward", "backward" or "update"."""
    culprits: tuple[int, ...] = ()
    step: int = 0
    size: float = 0
    terminate_after: float | None = None
    """Seconds from the fault to a SIGTERM for torchrun."""

    # The verdict
    kinds: tuple[str, ...] = ()
    """The first alert must be of one of these. If there are none, a fault need not raise any."""
    target: str | None = None
    """Its row in `score.TARGETS`."""
    is_traceable: bool = True
    """Whether the logs can show who the culprits are."""
    infos: int = 0
    """How many alerts of level "info" a healthy job may raise."""

    @property
    def to_blame(self):
        """When every rank does the same, none stands out."""
        return [] if len(self.culprits) == self.world_size else sorted(self.culprits)

    @property
    def is_ended_by_launcher(self):
        return self.terminate_after is not None or self.collective_timeout < Job.collective_timeout
