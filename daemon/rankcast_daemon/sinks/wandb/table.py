"""A table event as a `wandb.Table`, whose columns each hold one type."""

import json
from pathlib import Path
from typing import Any

import wandb

from rankcast_core.runfolder import tables
from rankcast_core.runfolder.events import Event


def of_event(event: Event) -> wandb.Table:
    """A column that mixes types becomes text. If it has pictures too, its other cells go in a column beside it."""
    if event.path is None:
        raise ValueError("its event names no file")
    names, rows = tables.with_ranks(tables.load(event.path, event.files))
    columns: dict[str, list[Any]] = {}
    for at, name in enumerate(names):
        cells = [row[at] for row in rows]
        others = [None if isinstance(cell, Path) else cell for cell in cells]
        if not any(isinstance(cell, Path) for cell in cells):
            columns[name] = _of_one_type(cells)
            continue
        columns[name] = [wandb.Image(str(cell)) if isinstance(cell, Path) else None for cell in cells]
        if any(cell is not None for cell in others):
            beside = f"{name} (other)"
            while beside in names:
                beside += "'"
            columns[beside] = _of_one_type(others)
    return wandb.Table(columns=list(columns), data=list(map(list, zip(*columns.values(), strict=True))))


def _of_one_type(cells: list[Any]) -> list[Any]:
    types = {float if type(cell) is int else type(cell) for cell in cells if cell is not None}
    if len(types) < 2:
        return cells
    return [cell if cell is None or type(cell) is str else json.dumps(cell) for cell in cells]
