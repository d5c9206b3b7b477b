"""Finding the column that says when each row was logged."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone
from functools import partial

from rankcast_daemon.importing.cells import is_blank, read_number
from rankcast_daemon.importing.table import Row, find, plain

_DATE_NAMES = ("timestamp", "datetime", "date")
_NAMES = (*_DATE_NAMES, "walltime", "time")
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
_CLOCKS = (" %H:%M:%S", " %H:%M:%S.%f", " %H:%M:%S,%f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_SPREADSHEET_1970 = 25569


def read_times(rows: Sequence[Row], names: Sequence[str]) -> tuple[str | None, dict[int, float]]:
    """The column's name, and Unix times by row index. A "time" of some seconds is a duration, and stays a curve.

    A date without a zone is read as UTC, so that a file gives the same run on every machine.
    """
    for name in filter(None, (find(names, [wanted]) for wanted in _NAMES)):
        cells = {index: row.cells[name] for index, row in enumerate(rows) if not is_blank(row.cells.get(name))}
        for reader in (_unix, _iso, _spreadsheet_days) if plain(name) in _DATE_NAMES else (_unix, _iso):
            if times := _read_all(cells, reader):
                return name, times
        readings = [times for day in _DAYS if (times := _read_all(cells, partial(_spelled, day=day)))]
        for index in cells if readings else ():
            if any(times[index] != readings[0][index] for times in readings):
                found = f"{rows[index].where} has {cells[index]!r} under {name!r}"
                cure = f"write dates as 2024-12-31, or pass --skip {name!r}"
                raise ValueError(f"{found}, where the day or the month may come first; {cure}")
        if readings:
            return name, readings[0]
    return None, {}


def _read_all(cells: Mapping[int, object], reader: Callable[[object], float]) -> dict[int, float]:
    try:
        return {index: reader(cell) for index, cell in cells.items()}
    except (ValueError, OverflowError):
        return {}


def _within(cell: object, low: float, high: float, scales: Sequence[float] = (1,)) -> float:
    number = read_number(cell)
    for value in (number.point, number.comma) if number else ():
        for scale in scales:
            if value is not None and low <= value / scale < high:
                return value / scale
    raise ValueError(cell)


def _unix(cell: object) -> float:
    return _within(cell, 1e9, 1e10, (1, 1e3, 1e6, 1e9))  # In seconds, milliseconds, microseconds or nanoseconds.


def _spreadsheet_days(cell: object) -> float:
    return round((_within(cell, 36_526, 73_051) - _SPREADSHEET_1970) * 86_400, 3)  # The years 2000 to 2099.


def _iso(cell: object) -> float:
    if not (isinstance(cell, str) and re.match(r"\d{4}-", cell)):
        raise ValueError(cell)
    # Python 3.10 reads only what `isoformat` writes: 3 or 6 digits of a second, and a zone as +HH:MM.
    text = re.sub(r"(?<=:\d\d)[.,](\d+)", lambda fraction: f".{fraction[1]:0<6.6}", cell.replace("Z", "+00:00"))
    text = re.sub(r"(:[\d.]+[-+]\d\d)(\d\d)?$", lambda zone: f"{zone[1]}:{zone[2] or '00'}", text)
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def _spelled(cell: object, day: str) -> float:
    for clock in _CLOCKS:
        with contextlib.suppress(ValueError):
            return datetime.strptime(str(cell), day + clock).replace(tzinfo=timezone.utc).timestamp()
    raise ValueError(cell)
