"""A logger and an image callback for Lightning, whether it is imported as `lightning` or `pytorch_lightning`."""

from rankcast.lightning._images import ImageLogger
from rankcast.lightning._logger import RankcastLogger

__all__ = ["ImageLogger", "RankcastLogger"]
