"""The names of the system figures. `docs/system.md` says what each means."""

OF_A_RANK = frozenset(
    {
        "process/cpu_percent",
        "process/memory_bytes",
        "process/threads",
        "process/cores",
        "process/read_bytes_per_second",
        "process/written_bytes_per_second",
        "process/gpu_memory_bytes",
        "process/gpu_index",
        "workers/count",
        "workers/cpu_percent",
        "workers/memory_bytes",
    }
)
OF_A_GPU = (
    "use_percent",
    "memory_use_percent",
    "memory_bytes",
    "memory_total_bytes",
    "power_watts",
    "power_limit_watts",
    "temperature_celsius",
    "clock_mhz",
    "clock_max_mhz",
    "memory_clock_mhz",
    "throttle_reasons",
    "ecc_corrected",
    "ecc_uncorrected",
)
MOST_GPUS = 64
OF_A_HOST = frozenset(
    {
        "cpu/percent",
        "memory/used_bytes",
        "memory/total_bytes",
        "cgroup/memory_bytes",
        "cgroup/memory_limit_bytes",
        "disk/used_bytes",
        "disk/free_bytes",
        "disk/read_bytes_per_second",
        "disk/written_bytes_per_second",
        "network/received_bytes_per_second",
        "network/sent_bytes_per_second",
    }
) | {f"gpu/{index}/{name}" for index in range(MOST_GPUS) for name in OF_A_GPU}

THROTTLE_REASONS = {
    0x04: "its power cap",
    0x08: "a hardware slowdown",
    0x10: "another GPU's clock",
    0x20: "heat",
    0x40: "heat",
    0x80: "the power supply",
}
"""The bits of `throttle_reasons` that slow a busy GPU. The others say that it is idle, or that its clock was set."""

Figures = dict[str, float]
