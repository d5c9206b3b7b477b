"""The figures of NVIDIA GPUs, through the driver's management library, which opens no CUDA context."""

import contextlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from rankcast._system.readings import gather
from rankcast_core.schema.figures import MOST_GPUS, Figures

# Older drivers lack the first of each pair, and the second is deprecated.
_TEMPERATURE = "nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature"
_THROTTLE_REASONS = "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"


class Gpus:
    """All that the driver shows, by `nvidia-smi`'s numbers. Without a driver there are none."""

    def __init__(self) -> None:
        self._devices: dict[int, Any] = {}
        self.names: list[str] = []
        self.driver: str | None = None
        with contextlib.suppress(Exception):
            import pynvml

            pynvml.nvmlInit()
            self._nvml = pynvml
            for index in range(min(pynvml.nvmlDeviceGetCount(), MOST_GPUS)):
                with contextlib.suppress(Exception):  # this job may not use it, or it has fallen off the bus
                    self._devices[index] = device = pynvml.nvmlDeviceGetHandleByIndex(index)
                    self.names.append(pynvml.nvmlDeviceGetName(device))
            self.driver = pynvml.nvmlSystemGetDriverVersion()

    def of_host(self) -> Figures:
        return {
            f"gpu/{index}/{name}": value
            for index, device in self._devices.items()
            for name, value in gather(*self._readers(device)).items()
        }

    def of_process(self) -> Figures:
        """Empty where the driver knows this process by another id, as in most containers."""
        held = gather(*(partial(self._held, index) for index in self._devices))
        if not held:
            return {}
        return {
            "process/gpu_memory_bytes": sum(held.values()),
            "process/gpu_index": int(max(held, key=held.__getitem__)),
        }

    def _held(self, index: int) -> Figures:
        users = self._nvml.nvmlDeviceGetComputeRunningProcesses(self._devices[index])
        return {str(index): user.usedGpuMemory for user in users if user.pid == os.getpid() and user.usedGpuMemory}

    def _readers(self, gpu: Any) -> list[Callable[[], Figures]]:
        nvml = self._nvml

        def use() -> Figures:
            rates = nvml.nvmlDeviceGetUtilizationRates(gpu)
            return {"use_percent": rates.gpu, "memory_use_percent": rates.memory}

        def memory() -> Figures:
            info = nvml.nvmlDeviceGetMemoryInfo(gpu)
            return {"memory_bytes": info.used, "memory_total_bytes": info.total}

        def ecc(kind: int) -> Any:
            return nvml.nvmlDeviceGetTotalEccErrors(gpu, kind, nvml.NVML_VOLATILE_ECC)

        return [
            use,
            memory,
            lambda: {"power_watts": nvml.nvmlDeviceGetPowerUsage(gpu) / 1000},
            lambda: {"power_limit_watts": nvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000},
            lambda: {"temperature_celsius": self._newer_or_older(_TEMPERATURE, gpu, nvml.NVML_TEMPERATURE_GPU)},
            lambda: {"clock_mhz": nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM)},
            lambda: {"clock_max_mhz": nvml.nvmlDeviceGetMaxClockInfo(gpu, nvml.NVML_CLOCK_SM)},
            lambda: {"memory_clock_mhz": nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM)},
            lambda: {"throttle_reasons": self._newer_or_older(_THROTTLE_REASONS, gpu)},
            lambda: {"ecc_corrected": ecc(nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED)},
            lambda: {"ecc_uncorrected": ecc(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED)},
        ]

    def _newer_or_older(self, calls: tuple[str, str], *arguments: Any) -> Any:
        try:
            return getattr(self._nvml, calls[0])(*arguments)
        except Exception:
            return getattr(self._nvml, calls[1])(*arguments)
