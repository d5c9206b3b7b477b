"""A stand-in for the driver's libnvidia-ml, under the real pynvml. So names and structures are the real ones.

GPU 0 is idle and has no ECC. GPU 1 is hot, and this process holds memory on it. GPU 2 has fallen off the bus.
"""

import os
from ctypes import c_void_p, memmove, sizeof

import pynvml

GIB = 1 << 30


def _index(handle):
    return c_void_p.from_buffer(handle).value - 1


def _gives(*by_gpu):
    def call(self, handle, *arguments):
        if (value := by_gpu[_index(handle)]) is None:
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        value = value(*(it.value for it in arguments[:-1])) if callable(value) else value
        for name, number in (value if isinstance(value, dict) else {"value": value}).items():
            setattr(arguments[-1]._obj, name, number)
        return pynvml.NVML_SUCCESS

    return call


class Driver:
    """An older one, which has only the deprecated calls for temperature and throttling."""

    def nvmlInitWithFlags(self, flags):
        return 0

    def nvmlSystemGetDriverVersion(self, text, size):
        text.value = b"535.104.05"
        return 0

    def nvmlDeviceGetCount_v2(self, count):
        count._obj.value = 3
        return 0

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        memmove(handle, bytes(c_void_p(index.value + 1)), sizeof(c_void_p))
        return pynvml.NVML_ERROR_GPU_IS_LOST if index.value == 2 else 0

    def nvmlDeviceGetName(self, handle, text, size):
        text.value = b"NVIDIA H100"
        return 0

    def nvmlDeviceGetComputeRunningProcesses_v3(self, handle, count, users):
        held = [(1, GIB), (os.getpid(), 70 * GIB)][: _index(handle) + 1]
        count._obj.value = len(held)
        for user, (pid, size) in zip(users or (), held, strict=False):
            user.pid, user.usedGpuMemory = pid, size
        return 0 if users else pynvml.NVML_ERROR_INSUFFICIENT_SIZE

    nvmlDeviceGetUtilizationRates = _gives({"gpu": 0, "memory": 0}, {"gpu": 97, "memory": 40})
    nvmlDeviceGetMemoryInfo = _gives({"used": GIB, "total": 80 * GIB}, {"used": 71 * GIB, "total": 80 * GIB})
    nvmlDeviceGetPowerUsage = _gives(70_000, 650_500)
    nvmlDeviceGetEnforcedPowerLimit = _gives(700_000, 700_000)
    nvmlDeviceGetTemperature = _gives(30, 88)
    nvmlDeviceGetClockInfo = _gives(345, {pynvml.NVML_CLOCK_SM: 1200, pynvml.NVML_CLOCK_MEM: 2619}.get)
    nvmlDeviceGetMaxClockInfo = _gives(1980, 1980)
    nvmlDeviceGetCurrentClocksThrottleReasons = _gives(
        pynvml.nvmlClocksEventReasonGpuIdle,
        pynvml.nvmlClocksEventReasonSwThermalSlowdown | pynvml.nvmlClocksEventReasonSwPowerCap,
    )
    nvmlDeviceGetTotalEccErrors = _gives(
        None, lambda kind, _: 2 if kind == pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED else 9
    )


class NewDriver(Driver):
    """It has only the calls that replace those."""

    nvmlDeviceGetTemperature = nvmlDeviceGetCurrentClocksThrottleReasons = _gives(None, None)
    nvmlDeviceGetTemperatureV = _gives({"temperature": 30}, {"temperature": 88})
    nvmlDeviceGetCurrentClocksEventReasons = Driver.nvmlDeviceGetCurrentClocksThrottleReasons


def install(monkeypatch, driver=Driver):
    monkeypatch.setattr(pynvml, "nvmlLib", driver())
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
