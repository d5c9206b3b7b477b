"""System figures under the names and units of W&B's System tab, each labelled with its host or rank."""

import re

from rankcast_core.runfolder import system
from rankcast_core.runfolder.events import Event
from rankcast_core.schema.figures import Figures

_MOST_RANKS = 64
"""Each rank's figures are further columns of the run, and W&B slows down with many."""
_GPU = re.compile(r"gpu/(\d+)/")
_NAMES = {
    "process/memory_bytes": ("proc.memory.rssMB", 2**-20),
    "process/threads": ("proc.cpu.threads", 1),
    "gpu/use_percent": ("gpu.{}.gpu", 1),
    "gpu/memory_use_percent": ("gpu.{}.memory", 1),
    "gpu/memory_bytes": ("gpu.{}.memoryAllocatedBytes", 1),
    "gpu/power_watts": ("gpu.{}.powerWatts", 1),
    "gpu/power_limit_watts": ("gpu.{}.enforcedPowerLimitWatts", 1),
    "gpu/temperature_celsius": ("gpu.{}.temp", 1),
    "gpu/clock_mhz": ("gpu.{}.smClock", 1),
    "gpu/memory_clock_mhz": ("gpu.{}.memoryClock", 1),
    "gpu/ecc_corrected": ("gpu.{}.correctedMemoryErrors", 1),
    "gpu/ecc_uncorrected": ("gpu.{}.uncorrectedMemoryErrors", 1),
}
_SHARES = {
    "process/cpu_percent": ("cpu", "process/cores", 1),
    "memory/used_bytes": ("memory_percent", "memory/total_bytes", 100),
    "gpu/memory_bytes": ("gpu.{}.memoryAllocated", "gpu/{}/memory_total_bytes", 100),
    "gpu/power_watts": ("gpu.{}.powerPercent", "gpu/{}/power_limit_watts", 100),
}
"""W&B's percentages: their name, the figure to divide by, and a factor."""


def stats(event: Event) -> Figures:
    """A figure for which W&B has no name keeps ours, with dots. `/l:` is how W&B itself labels a job's nodes."""
    if (sample := system.of_event(event)) is None:
        return {}
    (host, rank), figures = sample
    if rank is not None and rank >= _MOST_RANKS:
        return {}
    found = {}
    for name, value in figures.items():
        index, general = (gpu[1], f"gpu/{name[gpu.end() :]}") if (gpu := _GPU.match(name)) else ("", name)
        theirs, factor = _NAMES.get(general, ("", 1))
        found[theirs.format(index) or name.replace("/", ".")] = value * factor
        if (share := _SHARES.get(general)) and (total := figures.get(share[1].format(index))):
            found[share[0].format(index)] = share[2] * value / total
    return {f"{name}/l:{host if rank is None else f'rank-{rank}'}": value for name, value in found.items()}
