"""The TensorBoard sink: `sink` decides what to write, `summaries` encodes it, and `files` stores it."""

from rankcast_daemon.sinks.tensorboard.sink import TensorBoardSink

__all__ = ["TensorBoardSink"]
