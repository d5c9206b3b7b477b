"""Tables in the forms that frameworks hand to a logger."""

from collections.abc import Sequence
from typing import Any

from rankcast._api.run import Run
from rankcast._encode.table import Rows, encode_table
from rankcast_core.errors import InvalidRecord
from rankcast_core.schema.kinds import KINDS

_WANDB_COLUMNS = ("Input", "Output", "Expected")


def table_of(columns: Sequence[Any] | None, data: Any, dataframe: Any) -> Any:
    """What `Run.table` takes, from the arguments of `wandb.Table`."""
    if dataframe is not None or hasattr(data, "columns"):
        return data if dataframe is None else dataframe
    rows = [] if data is None else data if hasattr(data, "__len__") else list(data)
    if columns is None:
        width = len(rows[0]) if len(rows) else len(_WANDB_COLUMNS)
        return Rows(_WANDB_COLUMNS if width == len(_WANDB_COLUMNS) else range(width), rows)
    return Rows(columns, rows)


def log_with_text(run: Run, key: str, columns: Sequence[str], rows: Sequence[Sequence[Any]], step: Any) -> None:
    """Composer's table, for which `History.texts` has always given this Markdown.

    What cannot be a table, because its rows are ragged or the daemon is older, is logged as that text alone.
    """
    rows = [list(row) for row in rows]
    lines = [" | ".join(map(_cell, row)) for row in (columns, ["---"] * len(columns), *rows)]
    text, recorder = "\n".join(f"| {line} |" for line in lines), run._recorder
    if recorder.stream is None:
        return
    try:
        recorder.stream.require_version(KINDS["table"].since, "table")
        payload = encode_table(Rows(columns, rows, text))
    except InvalidRecord:
        run.text(key, text, step)
    else:
        recorder.parcel("table", key, step, 0, lambda _: payload)


def _cell(value: Any) -> str:
    return " ".join(str(value).replace("\\", "\\\\").replace("|", "\\|").splitlines())
