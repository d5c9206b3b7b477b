"""`wandb.Table`."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rankcast._api.run import Run
from rankcast._api.types import Ranks
from rankcast._encode.table import Rows
from rankcast.wandb import _unsupported
from rankcast.wandb._media import Media, once
from rankcast.wandb._pictures import Image, Images
from rankcast_core.errors import InvalidRecord


def is_data_frame(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))


class Table(Media):
    """Rows under named columns. Each `log` records the rows that it has then, and a column may mix types."""

    adds_up = True
    MAX_ROWS, MAX_ARTIFACT_ROWS = 10_000, 200_000
    """wandb's limits, which scripts read and set. They have no effect here."""

    def __init__(
        self,
        columns: Any = None,
        data: Any = None,
        rows: Any = None,
        dataframe: Any = None,
        dtype: Any = None,
        optional: Any = True,
        allow_mixed_types: bool = False,
        log_mode: str | None = "IMMUTABLE",
    ) -> None:
        data = next((given for given in (dataframe, data, rows) if given is not None), ())
        if is_data_frame(data):
            columns, data = data.columns, data.itertuples(index=False, name=None)
        self.columns = ["Input", "Output", "Expected"] if columns is None else list(columns)
        self.data: list[list[Any]] = []
        for row in data:
            self.add_data(*row)

    def add_data(self, *data: Any) -> None:
        if len(data) != len(self.columns):
            raise ValueError(f"this table has {len(self.columns)} columns, {self.columns}, and the row has {len(data)}")
        self.data.append(list(data))

    add_row = add_data

    def add_column(self, name: str, data: Any, optional: bool = False) -> None:
        if name in self.columns or (self.columns and len(data) != len(self.data)):
            raise ValueError(f"column {name!r} needs a new name, and a cell for each of the {len(self.data)} rows")
        self.data = [[*row, cell] for row, cell in zip(self.data or [[]] * len(data), data, strict=True)]
        self.columns.append(name)

    def add_computed_columns(self, fn: Callable[[int, dict[str, Any]], Mapping[str, Any]]) -> None:
        computed = [fn(index, dict(zip(self.columns, row, strict=True))) for index, row in self.iterrows()]
        for name in computed[0] if computed else ():
            self.add_column(name, [row[name] for row in computed])

    def get_column(self, name: str, convert_to: str | None = None) -> Any:
        import numpy as np

        place = self.columns.index(name)
        return (np.array if convert_to else list)([row[place] for row in self.data])

    def get_dataframe(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.data, columns=self.columns)

    def iterrows(self) -> Iterator[tuple[int, list[Any]]]:
        return enumerate(self.data)

    def __getattr__(self, name: str) -> Any:
        return _unsupported.attribute("Table", name)

    def snapshot(self) -> "Table":
        return Table(self.columns, [list(map(_cell, row)) for row in self.data])

    def send(self, run: Run, key: str, step: int, ranks: Ranks) -> None:
        run.table(key, Rows(self.columns, self.data), step, ranks=ranks)


def _cell(cell: Any) -> Any:
    is_list = isinstance(cell, list | tuple)
    if not any(isinstance(it, Media) for it in (cell if is_list else [cell])):
        return cell
    try:
        if is_list and not all(isinstance(it, Image) for it in cell):
            raise InvalidRecord("of wandb's data types, a list in a cell can hold only images; give each a column")
        return (Images(list(cell)) if is_list else cell).snapshot().as_cell()
    except Exception as error:
        once.warn(kind := type(cell).__name__, str(error), f"a table's cell only says '{kind}': {error}.")
        return kind
