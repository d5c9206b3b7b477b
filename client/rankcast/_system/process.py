"""The figures of this process, and of the workers that it has started through multiprocessing, as a DataLoader does."""

import contextlib
import sys
import time

import psutil

from rankcast._system.readings import Rates, gather
from rankcast_core.schema.figures import Figures


class Process:
    def __init__(self) -> None:
        self._process, self._rates = psutil.Process(), Rates()
        self._workers: dict[int, tuple[psutil.Process, float]] = {}
        """By id, each with the CPU seconds that it had used at the last look."""
        self._worker_seconds = 0.0

    def read(self) -> Figures:
        return gather(self._cpu, self._cores, self._memory, self._disk, self._of_workers)

    def _cpu(self) -> Figures:
        return self._rates.of({"process/cpu_percent": 100 * time.process_time()})

    def _cores(self) -> Figures:
        return {"process/cores": len(self._process.cpu_affinity())}

    def _memory(self) -> Figures:
        return {"process/memory_bytes": self._process.memory_info().rss, "process/threads": self._process.num_threads()}

    def _disk(self) -> Figures:
        io = self._process.io_counters()
        return self._rates.of(
            {"process/read_bytes_per_second": io.read_bytes, "process/written_bytes_per_second": io.write_bytes}
        )

    def _of_workers(self) -> Figures:
        # psutil's `children` reads every process of the host, and `active_children` would reap the user's.
        children = list(getattr(sys.modules.get("multiprocessing.process"), "_children", ()))
        known, self._workers, memory = self._workers, {}, 0
        for child in children:
            with contextlib.suppress(psutil.Error, ValueError):  # it has ended
                worker, before = known.get(child.pid) or (psutil.Process(child.pid), 0.0)
                seconds = sum(worker.cpu_times()[:2])
                memory += worker.memory_info().rss
                self._workers[worker.pid] = worker, seconds
                self._worker_seconds += seconds - before
        cpu = self._rates.of({"workers/cpu_percent": 100 * self._worker_seconds})
        return cpu | {"workers/count": len(self._workers), "workers/memory_bytes": memory} if self._workers else {}
