"""A tracker for Hugging Face Accelerate."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from rankcast._adapters import arguments, table_arguments
from rankcast._adapters.contained import contained
from rankcast._adapters.lazy_run import LazyRun
from rankcast._api.run import Run

try:
    from accelerate.tracking import GeneralTracker  # type: ignore[import-untyped]
except ImportError as error:
    raise arguments.missing("accelerate", error) from error

__all__ = ["RankcastTracker"]


class RankcastTracker(GeneralTracker):  # type: ignore[misc]
    """Sends `accelerator.log` to a run. Make it on every rank; `init_options` are those of `rankcast.init`.

        accelerator = Accelerator(log_with=RankcastTracker("runs/unet"))
        accelerator.init_trackers("unet", config={"lr": 3e-4})
        accelerator.log({"loss": loss}, step=step)

    Accelerate calls its trackers on the main process only. For a mean over ranks, use `.tracker` on each of them.
    """

    name = "rankcast"
    requires_logging_directory = False
    main_process_only = False

    def __init__(self, run_dir: str | os.PathLike[str], **init_options: Any) -> None:
        self._run = LazyRun(run_dir, init_options)
        self._run.open()  # here, because no other method is called on every rank
        self._steps = arguments.Steps()
        super().__init__()

    @property
    def tracker(self) -> Run:
        """The run: `tracker.tracker.histogram("weights", layer.weight, step)`."""
        return self._run

    def store_init_configuration(self, values: Any) -> None:
        """Add hyperparameters: `tracker.store_init_configuration({"lr": 3e-4})`."""
        self._run.update_config(values)

    @contained
    def log(self, values: Mapping[str, Any], step: int | None = None, **kwargs: Any) -> None:
        """Log numbers, nested mappings of them, and text. `kwargs` are the options of `Run.scalars`.

        Without a step, each key goes on from its last one. A key's second value at a step is a second point, unless
        `reduce` or `weight` is given.

            tracker.log({"loss": loss, "sample": "a red bus"}, step=10)
        """
        self._steps.log(self._run, values, step, **{"ranks": 0} | kwargs)

    @contained
    def log_images(self, values: Mapping[str, Any], step: int | None = None, **kwargs: Any) -> None:
        """Log a grid per key, from N,C,H,W or a list of images. `kwargs` are the options of `Run.images`.

        `dataformats`, which Accelerate's TensorBoard tracker takes, is read as `layout`.

            accelerator.get_tracker("rankcast").log_images({"samples": batch}, step=10, value_range=(-1, 1))
        """
        if "dataformats" in kwargs:
            kwargs["layout"] = kwargs.pop("dataformats")
        for key, batch in values.items():
            self._run.images(key, batch, self._steps.of(key, step), **kwargs)

    @contained
    def log_table(
        self,
        table_name: str,
        columns: Sequence[Any] | None = None,
        data: Any = None,
        dataframe: Any = None,
        step: int | None = None,
        **kwargs: Any,
    ) -> None:
        """Log `columns` and rows of `data`, or a `dataframe`, as the W&B tracker does. `kwargs` may have `ranks`.

        accelerator.get_tracker("rankcast").log_table("samples", ["prompt", "answer"], [["2+2", "4"]], step=10)
        """
        table = table_arguments.table_of(columns, data, dataframe)
        self._run.table(table_name, table, self._steps.of(table_name, step), ranks=kwargs.get("ranks", 0))

    def finish(self) -> None:
        """Close the run. `accelerator.end_training()` calls it."""
        self._run.close()
