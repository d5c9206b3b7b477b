"""A rank's last system figures in words, as evidence for an alert."""

from collections.abc import Iterator

from rankcast_core.schema.figures import MOST_GPUS, THROTTLE_REASONS, Figures
from rankcast_daemon.aggregate.launches import Launch
from rankcast_daemon.aggregate.streams import StreamState


def describe_last(launch: Launch, stream: StreamState) -> str:
    """A line on memory and one on a GPU, as far as they are known. Empty if neither is."""
    figures = launch.host_figures.get(stream.process.get("host", ""), {}) | stream.figures
    memory, gpu = ", ".join(_memory(figures)), _gpu(figures)
    return "\n".join(filter(None, (memory and f"last memory: {memory}", gpu)))


def _memory(figures: Figures) -> Iterator[str]:
    for owner, used, total in (
        ("rank", "process/memory_bytes", ""),
        ("its workers", "workers/memory_bytes", ""),
        ("cgroup", "cgroup/memory_bytes", "cgroup/memory_limit_bytes"),
        ("host", "memory/used_bytes", "memory/total_bytes"),
        ("rank on GPUs", "process/gpu_memory_bytes", ""),
    ):
        if used in figures:
            yield f"{owner} {_share(figures[used], figures.get(total))}"


def _gpu(figures: Figures) -> str:
    """The rank's own. If that is not known, the host's fullest, and any other that is throttled."""
    gpus = {index: gpu for index in range(MOST_GPUS) if (gpu := _under(f"gpu/{index}/", figures))}
    if (own := int(figures.get("process/gpu_index", -1))) in gpus:
        return f"GPU {own}: {', '.join(_health(gpus[own]))}"
    if not gpus:
        return ""
    fullest = max(gpus, key=lambda index: gpus[index].get("memory_bytes", 0))
    others = [str(index) for index, gpu in gpus.items() if index != fullest and _reasons(gpu)]
    also = f"; also throttled: GPU {', '.join(others)}" if others else ""
    return f"the host's fullest GPU, {fullest}: {', '.join(_health(gpus[fullest]))}{also}"


def _under(prefix: str, figures: Figures) -> Figures:
    return {name.removeprefix(prefix): value for name, value in figures.items() if name.startswith(prefix)}


def _health(gpu: Figures) -> Iterator[str]:
    if "memory_bytes" in gpu:
        yield _share(gpu["memory_bytes"], gpu.get("memory_total_bytes"))
    if "clock_mhz" in gpu:
        yield f"{gpu['clock_mhz']:.0f}{f' of {most:.0f}' if (most := gpu.get('clock_max_mhz')) else ''} MHz"
    if reasons := _reasons(gpu):
        yield f"throttled by {reasons}"
    if errors := gpu.get("ecc_uncorrected"):
        yield f"{errors:.0f} uncorrected ECC error(s)"


def _reasons(gpu: Figures) -> str:
    bits = int(gpu.get("throttle_reasons", 0))
    return " and ".join(dict.fromkeys(words for bit, words in THROTTLE_REASONS.items() if bits & bit))


def _share(used: float, total: float | None) -> str:
    return f"{used / 2**30:.2f}{f' of {total / 2**30:.2f}' if total else ''} GiB"
