"""The figures of this host, but for its GPUs."""

import psutil

from rankcast._system import cgroup
from rankcast._system.readings import Rates, gather
from rankcast_core.schema.figures import Figures

_LOOPBACK = ("lo", "lo0")


class Host:
    """It keeps its own totals, since psutil's are shared with the user's calls."""

    def __init__(self, folder: str) -> None:
        """The figures of disk space are those of `folder`."""
        self._folder, self._rates = folder, Rates()

    def read(self) -> Figures:
        return gather(self._cpu, self._memory, self._space, self._disk, self._network, cgroup.memory)

    def _cpu(self) -> Figures:
        times = psutil.cpu_times()._asdict()
        total = sum(seconds for name, seconds in times.items() if not name.startswith("guest"))  # `user` has those
        rates = self._rates.of({"total": total, "busy": total - times["idle"] - times.get("iowait", 0)})
        return {"cpu/percent": min(100 * rates["busy"] / rates["total"], 100)} if rates.get("total") else {}

    def _memory(self) -> Figures:
        memory = psutil.virtual_memory()
        return {"memory/used_bytes": memory.total - memory.available, "memory/total_bytes": memory.total}

    def _space(self) -> Figures:
        space = psutil.disk_usage(self._folder)
        return {"disk/used_bytes": space.used, "disk/free_bytes": space.free}

    def _disk(self) -> Figures:
        if (io := psutil.disk_io_counters(nowrap=False)) is None:
            return {}
        return self._rates.of(
            {"disk/read_bytes_per_second": io.read_bytes, "disk/written_bytes_per_second": io.write_bytes}
        )

    def _network(self) -> Figures:
        links = [it for name, it in psutil.net_io_counters(pernic=True, nowrap=False).items() if name not in _LOOPBACK]
        received, sent = sum(link.bytes_recv for link in links), sum(link.bytes_sent for link in links)
        return self._rates.of({"network/received_bytes_per_second": received, "network/sent_bytes_per_second": sent})
