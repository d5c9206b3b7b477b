"""Which rank this process is."""

import operator
import os
import sys
from collections.abc import Mapping

from rankcast_core import limits

# In order of precedence: torchrun and mpirun are often started inside srun, whose variables they inherit.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # a plain batch script has SLURM_PROCID and SLURM_NTASKS too
)


def settle(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The caller's values where given, else detected ones. Raises `ValueError`."""
    if rank is None or world_size is None:
        detected = _from_process_group() or from_environment(os.environ)
        rank = detected[0] if rank is None else rank
        world_size = detected[1] if world_size is None else world_size
    try:
        rank, world_size = operator.index(rank), operator.index(world_size)
    except TypeError:
        raise ValueError(f"rank and world_size must be integers, not {rank!r} and {world_size!r}") from None
    if not 0 <= rank < world_size <= limits.WORLD_SIZE:
        raise ValueError(
            f"rank {rank} does not fit world_size {world_size}; pass both, with "
            f"0 <= rank < world_size <= {limits.WORLD_SIZE}"
        )
    return rank, world_size


def _from_process_group() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def from_environment(environment: Mapping[str, str]) -> tuple[int, int]:
    for names in _VARIABLES:
        rank, size = (environment.get(name, "").strip() for name in names)
        if rank and size:
            if not (rank.removeprefix("-").isdecimal() and size.removeprefix("-").isdecimal()):
                raise ValueError(f"{names[0]}={rank!r} and {names[1]}={size!r} are not integers; correct or unset them")
            if int(rank) >= 0:  # some scripts write -1 for "not distributed"
                return int(rank), int(size)
    return 0, 1


def job(environment: Mapping[str, str], world_size: int) -> dict[str, str]:
    """What the launcher says of the job that this process is in. Ranks that disagree on any of it are not one launch.

    It leaves out whatever may differ within a job, such as the step when each host has an `srun` of its own.
    """

    def says(name: str) -> str:
        return label(environment.get(name, "").strip())

    def fits(size: str) -> bool:
        return says(size) in ("", str(world_size))

    found = {}
    if fits("WORLD_SIZE"):
        found["address"], found["port"] = says("MASTER_ADDR"), says("MASTER_PORT")
        found["rendezvous"] = "" if says("TORCHELASTIC_RUN_ID") == "none" else says("TORCHELASTIC_RUN_ID")
        found["attempt"] = says("TORCHELASTIC_RESTART_COUNT")
    if not says("RANK") and fits("OMPI_COMM_WORLD_SIZE") and fits("PMI_SIZE") and fits("SLURM_STEP_NUM_TASKS"):
        names = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME", "PMI_JOBID")
        found["mpi"] = next(filter(None, map(says, names)), "")
        found["step"] = "" if found["mpi"] else says("SLURM_STEP_ID")
    # An elastic job may span SLURM jobs, and so may the tasks of an array that are given their ranks by hand.
    is_by_hand = says("SLURM_ARRAY_TASK_ID") and not (found.get("port") or says("SLURM_STEP_NUM_TASKS"))
    if not (found.get("rendezvous") or says("SLURM_HET_SIZE") or is_by_hand):
        found["slurm"], found["requeue"] = says("SLURM_JOB_ID"), says("SLURM_RESTART_COUNT")
    return {name: value for name, value in found.items() if value}


def label(text: str) -> str:
    """Text from the system, as an identity may hold it."""
    return ascii(text)[1:-1][:256]
