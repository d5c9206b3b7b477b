"""Importing one run of TensorBoard or W&B."""

from collections.abc import Callable
from pathlib import Path

from rankcast_daemon.importing import containers, wandb_files
from rankcast_daemon.importing.append import locked
from rankcast_daemon.importing.destination import Destination, LogFile
from rankcast_daemon.importing.from_tensorboard import TensorBoardReader
from rankcast_daemon.importing.from_wandb import WandbReader
from rankcast_daemon.importing.report import Report
from rankcast_daemon.importing.sources import Source
from rankcast_daemon.importing.table import Choices


def import_run(source: Source, run_dir: Path, choices: Choices, report: Report, update: Callable[[int], None]) -> None:
    """`update` gets how many of the source's bytes are done. Raises `ValueError` or `OSError`."""
    files = [_log_file(source, path, choices) for path in source.files]
    with locked(run_dir) as real:
        destination = Destination(real, files, choices, report, update)
        if destination.is_current:
            return
        if source.tool == "wandb":
            run = WandbReader(destination, source.folder)
            run.read(*files)
            destination.finish(run.facts)
        else:
            reader = TensorBoardReader(destination)
            for file in files:
                reader.read(file, source.files[file.path])
            if (source.folder / "projector_config.pbtxt").exists():
                report.notes.append("left out the embeddings that projector_config.pbtxt lists")
            destination.finish(reader.facts)


def _log_file(source: Source, path: Path, choices: Choices) -> LogFile:
    """A file's first record is much the same in every run, so the second is part of its identity."""
    if source.tool == "tensorboard":
        return LogFile.of(path, containers.tensorboard_records, choices)
    if path.name in (wandb_files.HISTORY, wandb_files.SUMMARY):
        return LogFile.of(path, containers.text_lines, choices, 1 if path.name == wandb_files.HISTORY else 100)
    return LogFile.of(path, containers.wandb_records, choices)
