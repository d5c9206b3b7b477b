"""DLBio's `log.json`: `epoch`, `sec` and `lr` have an entry per phase, and the metrics one per epoch."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from rankcast_daemon.importing.cells import read_number
from rankcast_daemon.importing.table import Row, find, plain

_PER_PHASE = ("epoch", "sec", "lr")
_LATER_PHASES = ("val_", "test_")


def is_per_phase(lists: Mapping[str, Sequence[object]], column: str) -> bool:
    if plain(column) != "epoch":
        return False
    epochs = len(list(groupby(lists[column])))
    rate = find(lists, ["lr"])
    if rate is not None and any(map(_is_no_rate, lists[rate])):
        return True
    return epochs < len(lists[column]) and any(len(values) == epochs for values in lists.values())


def rows(lists: Mapping[str, Sequence[object]], column: str) -> list[Row]:
    """One row per epoch. The later phases' `sec` becomes `val_sec` and `test_sec`, as their metrics are named."""
    epochs: list[Row] = []
    slots: list[tuple[Row, int]] = []  # each entry's row, and its phase within that epoch
    for epoch, entries in groupby(lists[column]):
        epochs.append(Row(f"epoch entry {len(slots) + 1}", {column: epoch}))
        slots += [(epochs[-1], phase) for phase, _ in enumerate(entries)]
    prefixes = ["", *([p for p in _LATER_PHASES if any(name.startswith(p) for name in lists)] or _LATER_PHASES)]

    for name, values in lists.items():
        if name == column:
            continue
        if len(values) <= len(slots) and (plain(name) in _PER_PHASE or len(values) == len(slots) > len(epochs)):
            for (row, phase), value in zip(slots, values, strict=False):
                if not (plain(name) == "lr" and _is_no_rate(value)):
                    row.cells[(prefixes[phase] if phase < len(prefixes) else f"phase{phase + 1}_") + name] = value
            continue
        # Validation may not have run in every epoch.
        own_phase = max(phase for phase, prefix in enumerate(prefixes) if name.startswith(prefix))
        homes = [row for row, phase in slots if phase == own_phase]
        homes = homes if len(values) <= len(homes) else epochs
        if len(values) > len(homes):
            found = f"{name!r} has {len(values)} values for {len(epochs)} epochs of {len(slots)} phases"
            raise ValueError(f"{found}, so their epochs are unknown; remove it, or pass --by-position")
        for row, value in zip(homes, values, strict=False):
            row.cells[name] = value
    return epochs


def _is_no_rate(cell: object) -> bool:
    number = read_number(cell)
    return number is not None and number.point == -1
