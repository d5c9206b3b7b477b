"""Hyperparameters on their way to and from torch's writer."""

import json
from typing import TYPE_CHECKING, Any

from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from rankcast._adapters.contained import contained

if TYPE_CHECKING:
    Base = Any
else:
    from torch.utils.tensorboard import FileWriter as Base


def as_cells(config: dict[str, Any]) -> dict[str, Any]:
    """The HParams tab has no lists or mappings, so those become text."""
    return {
        name: json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
        for name, value in config.items()
    }


class FileWriter(Base):  # type: ignore[misc]
    """A writer's `file_writer`. It is torch's, except that hyperparameters go to the run's config.

    TensorBoard looks for a row's metrics beside its hyperparameters, and the metrics are not in torch's event file.
    """

    def __init__(self, writer: Any) -> None:
        self._writer, self._run = writer, writer.run

    @property
    def event_writer(self) -> Any:
        return self._writer._torch_writer()._get_file_writer().event_writer

    def get_logdir(self) -> str:
        return str(self._writer._folder)

    @contained
    def add_summary(self, summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
        others = type(summary)()
        for value in summary.value:
            if value.metadata.plugin_data.plugin_name != "hparams":
                others.value.append(value)
            elif cells := HParamsPluginData.FromString(value.metadata.plugin_data.content).session_start_info.hparams:
                self._run.update_config({name: _from_cell(cells[name]) for name in sorted(cells)})
        if others.value:
            super().add_summary(others, global_step, walltime)

    def flush(self) -> None:
        self._writer.flush()


def _from_cell(cell: Any) -> Any:
    """A cell has only floats, so a batch size of 64 would come back as 64.0."""
    kind = cell.WhichOneof("kind")
    value = getattr(cell, kind) if kind in ("number_value", "string_value", "bool_value") else None
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
