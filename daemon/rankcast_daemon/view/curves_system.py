"""A run's system figures as lines, one for each host, rank or GPU."""

import os
import re
from array import array
from pathlib import Path
from typing import Any

import numpy as np

from rankcast_core.runfolder import events, layout, system
from rankcast_daemon.view.curves_lines import NO_STROKES, Line, Plot, thinned
from rankcast_daemon.view.curves_thinning import smoothed
from rankcast_daemon.view.runs import Runs

_GLANCE_BYTES = 256 << 10
_GPU = re.compile(r"^gpu/(\d{1,4})/")
Figures = dict[str, dict[system.Source, "array[float]"]]


def card_name(name: str) -> str:
    """All GPUs share a plot."""
    return _GPU.sub("gpu/", name)


def glance(run_dir: Path) -> list[str]:
    """The figures near the start and the end of the events, which is quick. A launch begins and ends with a sample."""
    names: set[str] = set()
    if (path := run_dir / layout.EVENTS).is_file():
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            for start in {0, max(size - _GLANCE_BYTES, 0)}:
                for rest in os.pread(file.fileno(), _GLANCE_BYTES, start).split(system.LINE_START)[1:]:
                    event = events.decode(system.LINE_START + rest.partition(b"\n")[0], run_dir)
                    if event and (sample := system.of_event(event)):
                        names.update(sample[1])
    return sorted(set(map(card_name, names)))


def _figures(runs: Runs, run: str) -> Figures:
    def build() -> Figures:
        path = (folder := runs.folder(run)) / layout.EVENTS
        return system.StoredFigures(folder, path.stat().st_size if path.is_file() else 0).by_name

    return runs.cached(
        run, "figures", build, lambda found: sum(200 + 8 * len(it) for each in found.values() for it in each.values())
    )


def listing(runs: Runs, run: str) -> dict[str, Any]:
    figures = _figures(runs, run)
    hosts = {host for sources in figures.values() for host, _ in sources}
    return {"figures": sorted(set(map(card_name, figures))), "hosts": sorted(hosts)}


def lines_of(runs: Runs, run: str, card: str, only_host: str | None, plot: Plot) -> list[Line]:
    """Their `x` is in seconds from the run's first sample."""
    figures, lines = _figures(runs, run), []
    began = min((samples[0] for sources in figures.values() for samples in sources.values()), default=0)
    for name in (name for name in figures if card_name(name) == card):
        gpu = int(found[1]) if (found := _GPU.match(name)) else None
        for (host, rank), samples in figures[name].items():
            if only_host in (None, host):
                times, values = np.array(samples).reshape(-1, 2).T
                columns = {"x": times - began, "y": values} | ({} if plot.columns else {"time": times})
                if plot.smoothing:
                    columns["smooth"] = smoothed(values, plot.smoothing, [])
                line = thinned(columns, NO_STROKES, plot) if len(values) > plot.columns else columns
                counts = {"points": len(values), "nonpositive": int(np.count_nonzero(values <= 0))}
                lines.append(line | counts | {"host": host, "rank": rank, "gpu": gpu})
    return lines
